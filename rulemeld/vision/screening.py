"""Find out, once for each file's content, whether it can be read as an image."""

from collections.abc import Sequence

from rulemeld.errors import InputError
from rulemeld.progress import advance
from rulemeld.vision.cache import Cache, content_key

_FILES_PER_STEP = 1000


def unreadable(paths: Sequence[str]) -> dict[str, str]:
    """Return a message for each file that is truncated, oversized or no image."""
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
