"""Making, locking and filling a study's or a site's folder."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from rulemeld.errors import InputError
from rulemeld.storage import TOML_KEY, draft_folder, write_atomically


def write_versioned(path: Path, values: Mapping[str, Any], version: int, heading: str) -> None:
    """Write a TOML file in one of rulemeld's own formats, with `heading` as its comment."""
    comment = "".join(f"# {line}\n" for line in heading.splitlines())
    text = tomli_w.dumps({TOML_KEY: version, **values}, multiline_strings=True)
    write_atomically(path, comment + text)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft that becomes `path` only if the block succeeds."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists already, and may hold keys. Name a new folder.")
    try:
        with draft_folder(path) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}.") from None


@contextmanager
def locked(path: Path, if_taken: str) -> Iterator[None]:
    """Hold a lock that ends with the process, however that ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(if_taken) from None
        yield
