"""What is checked before any work on images: the libraries, the files, and what a run stored."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from rulemeld.errors import InputError
from rulemeld.progress import advance
from rulemeld.vision.cache import Cache, content_key


def require_vision() -> None:
    """Say how to install what is missing, without the cost of importing what is there."""
    missing = [name for name in ("PIL", "torch", "torchvision", "timm") if not find_spec(name)]
    if missing:
        raise InputError(
            f"Images need {', '.join(missing)}. Install the vision extra: "
            "pip install 'rulemeld[vision]'"
        )


_FILES_PER_STEP = 1000  # between writes to the cache, and reports of progress


def unreadable(paths: Sequence[str]) -> dict[str, str]:
    """Return a message for each file that is truncated, oversized or no image.

    Content that was read once is not decoded again.
    """
    cache = Cache("readable")
    problems: dict[str, str] = {}
    for start in range(0, len(paths), _FILES_PER_STEP):
        keys = {}
        for path in paths[start : start + _FILES_PER_STEP]:
            try:
                keys[path] = content_key(path)
            except InputError as error:
                problems[path] = str(error)
        known = dict(cache.get(list(keys.values())))
        if new := [path for path, key in keys.items() if key not in known]:
            problems |= _decode(new)
            cache.put({keys[path]: b"" for path in new if path not in problems})
        if len(paths) > _FILES_PER_STEP:
            advance("Checking images", min(start + _FILES_PER_STEP, len(paths)), len(paths))
    return problems


def _decode(paths: Sequence[str]) -> dict[str, str]:
    from rulemeld.vision.images import UnreadableImage, read_image

    problems = {}
    for path in paths:
        try:
            read_image(path, at_least=1)
        except UnreadableImage as error:
            problems[path] = str(error)
    return problems


class Details(BaseModel):
    """A learner's part of the `details` that travel with every query and end in `model.json`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> Self:
        """Read the subclass's fields, naming the first that is damaged."""
        try:
            return cls.model_validate(details)
        except ValidationError as error:
            key = error.errors()[0]["loc"][0]
            raise InputError(f"The run's model.json is damaged at details.{key}.") from None


def pick(arrays: Mapping[str, Any], *names: str) -> list[Any]:
    """Return the named arrays of a run, which a `model.json` alone lacks."""
    if not all(name in arrays for name in names):
        raise InputError("Images need the whole run folder, with its weights.safetensors.")
    return [arrays[name] for name in names]
