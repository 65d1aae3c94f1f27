"""What is checked before any work on images: the libraries, the files, and what a run stored."""

import json
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from rulemeld.errors import InputError
from rulemeld.progress import advance
from rulemeld.vision.cache import Cache, content_key
from rulemeld.vision.intensity import Depth


def require_vision() -> None:
    """Say how to install what is missing, without the cost of importing what is there."""
    missing = [
        name for name in ("PIL", "torch", "torchvision", "timm", "pydicom") if not find_spec(name)
    ]
    if missing:
        raise InputError(
            f"Images need {', '.join(missing)}. Install the vision extra: "
            "pip install 'rulemeld[vision]'"
        )


_FILES_PER_STEP = 1000  # between writes to the cache, and reports of progress


def survey(paths: Sequence[str]) -> tuple[dict[str, str], dict[str, Depth]]:
    """Return a message for each file that cannot be read, and the depth of each deep one.

    Content that was read once is not decoded again.
    """
    cache = Cache("readable")
    problems: dict[str, str] = {}
    depths: dict[str, Depth] = {}
    for start in range(0, len(paths), _FILES_PER_STEP):
        keys = {}
        for path in paths[start : start + _FILES_PER_STEP]:
            try:
                keys[path] = content_key(path)
            except InputError as error:
                problems[path] = str(error)
        known = dict(cache.get(list(keys.values())))
        if new := [path for path, key in keys.items() if key not in known]:
            fresh = {keys[path]: facts for path, facts in _decode(new, problems).items()}
            cache.put(fresh)
            known |= fresh
            if len(paths) > _FILES_PER_STEP:
                advance("Checking images", min(start + _FILES_PER_STEP, len(paths)), len(paths))
        for path, key in keys.items():
            if known.get(key):
                tagged, *rest = json.loads(known[key])
                depths[path] = Depth(tagged and (float(tagged[0]), float(tagged[1])), *rest)
    return problems, depths


def _decode(paths: Sequence[str], problems: dict[str, str]) -> dict[str, bytes]:
    """Return what the cache keeps of each sound file, and add the others to `problems`."""
    from rulemeld.vision.images import UnreadableImage, measure_depth

    facts = {}
    for path in paths:
        try:
            depth = measure_depth(path)
            facts[path] = json.dumps(depth).encode() if depth else b""
        except UnreadableImage as error:
            problems[path] = str(error)
    return facts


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
