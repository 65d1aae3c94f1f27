"""Write files whole or not at all, and read them back with a clear error.

A file from a newer release is refused before anything else is made of it. Each format keeps its
own version beside the code that reads it; docs/formats.md lists them.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError

from rulemeld.errors import InputError, RunError

JSON_KEY = "format_version"
TOML_KEY = "format-version"
_MAX_BYTES = 2**28  # far above any run's file
_BYTES_PER_VALUE = 12  # in a file as long as its limit. Shorter values would fill the memory
_MOST_PROBLEMS = 10_000  # pydantic describes all of them, or none

Content = TypeVar("Content", bound=BaseModel)


class NewerFormat(InputError):
    """The file is not damaged, so it must not be replaced."""


def check_version(content: object, newest: int, source: object) -> None:
    """`content` is a file as parsed, and `source` its name. Without a version it has the first."""
    if not isinstance(content, Mapping):
        return
    for version in (content[key] for key in (JSON_KEY, TOML_KEY) if key in content):
        if type(version) is not int or version < 1:
            raise InputError(
                f"{source} gives {version!r} as its format version, which should be a whole "
                "number such as 1."
            )
        if version > newest:
            raise NewerFormat(
                f"{source} has format version {version}, and this rulemeld reads up to {newest}. "
                "Upgrade rulemeld."
            )


def without_version(content: Mapping[str, Any], newest: int, source: object) -> dict[str, Any]:
    """Check the version, and return the other keys."""
    check_version(content, newest, source)
    return {key: value for key, value in content.items() if key not in (JSON_KEY, TOML_KEY)}


def write_atomically(path: Path, content: str | bytes, *, secret: bool = False) -> None:
    """Replace a file in one step, or raise RunError. Only its owner can ever read a secret."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    # The draft is born with its mode: whoever opened it before a chmod could go on reading.
    opener = partial(os.open, mode=0o600 if secret else 0o666)
    try:
        with open(draft, "xb", opener=opener) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def has_mark(path: Path, mark: bytes) -> bool:
    """Whether a file has these bytes near its start, by which rulemeld knows what it wrote."""
    with suppress(OSError), path.open("rb") as file:
        return mark in file.read(2048)
    return False


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """Yield a private folder that becomes `path` only if the block succeeds, or raise OSError."""
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    draft = Path(mkdtemp(dir=path.resolve().parent, prefix=".rulemeld-"))
    try:
        yield draft
        if path.is_dir() and not any(path.iterdir()):  # it may be the working directory
            for entry in draft.iterdir():
                entry.rename(path / entry.name)
        else:
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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
    """Write a JSON file of the run folder, with its format version first."""
    values = content.model_dump(mode="json", by_alias=True, exclude={JSON_KEY})
    write_atomically(path, to_json({JSON_KEY: version} | values) + "\n")


def read_stored(
    path: Path, kind: type[Content], newest: int, most_bytes: int = _MAX_BYTES
) -> Content:
    """Read a JSON file of the run folder, and refuse one from a newer release."""
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path} is larger than {most_bytes >> 20} MiB.")
        stored = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if sum(map(stored.count, b",:[{")) > (most := most_bytes // _BYTES_PER_VALUE):
        raise InputError(f"{path} holds more than {most:,} keys and values.")
    try:
        text = stored.decode("utf-8-sig")
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    check_version(content, newest, path)
    if isinstance(content, dict) and JSON_KEY not in kind.model_fields:
        text = json.dumps(without_version(content, newest, path))
    del content, stored
    try:
        # From Python values, pydantic would turn the categories "01" and "02" into numbers.
        return kind.model_validate_json(text)
    except ValidationError as error:
        if error.error_count() > _MOST_PROBLEMS:
            raise InputError(f"{path} is damaged in {error.error_count():,} places.") from None
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "its top level"
        raise InputError(f"{path} is damaged at {place}: {problem['msg']}.") from None


class Stored(BaseModel):
    """Part of a stored JSON file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        """Stop each list at its first fault: a record of millions would fill the memory."""
        pending: list[Any] = [schema := handler(source)]
        seen = set()
        while pending:
            if id(part := pending.pop()) in seen:
                continue
            seen.add(id(part))
            if isinstance(part, list):
                pending += part
            elif isinstance(part, dict):
                pending += part.values()
                if part.get("type") in ("list", "tuple"):
                    part["fail_fast"] = True
                elif part.get("type") == "definition-ref":
                    with suppress(LookupError):  # it is still being defined
                        pending.append(handler.resolve_ref_schema(cast(Any, part)))
        return schema
