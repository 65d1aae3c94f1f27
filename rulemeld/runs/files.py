"""Write files whole or not at all, and read them back with a clear error."""

import json
import os
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from rulemeld.errors import InputError, RunError
from rulemeld.formats import JSON_KEY, check_version, without_version

Content = TypeVar("Content", bound=BaseModel)

_MAX_BYTES = 2**28


def write_atomically(path: Path, content: str | bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def to_json(value: object, indent: str = "") -> str:
    """Indented JSON in which whatever is short, or holds only scalars, stays on one line."""
    flat = json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner = indent + "  "
    if isinstance(value, dict) and len(flat) > 90:
        lines = [f"{inner}{to_json(key)}: {to_json(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and len(flat) > 90 and isinstance(value[0], dict | list):
        return "[\n" + ",\n".join(inner + to_json(item, inner) for item in value) + f"\n{indent}]"
    return flat


def write_stored(path: Path, content: BaseModel, version: int) -> None:
    values = content.model_dump(mode="json", by_alias=True, exclude={JSON_KEY})
    write_atomically(path, to_json({JSON_KEY: version} | values) + "\n")


def read_stored(path: Path, kind: type[Content], newest: int) -> Content:
    """Read a JSON file of the run folder, and refuse one from a newer release."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than {_MAX_BYTES >> 20} MiB.")
        stored = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        text = stored.decode("utf-8-sig")
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    check_version(content, newest, path)
    if isinstance(content, dict) and JSON_KEY not in kind.model_fields:
        text = json.dumps(without_version(content, newest, path))
    try:
        # From Python values, pydantic would turn the categories "01" and "02" into numbers.
        return kind.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "its top level"
        raise InputError(f"{path} is damaged at {place}: {problem['msg']}.") from None
