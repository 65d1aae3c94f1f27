"""Writing and locking the small files of a study's or a site's folder."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w

from rulemeld.errors import InputError
from rulemeld.storage import TOML_KEY


def write(path: Path, text: str, secret: bool = False) -> None:
    """Replace a file in one step. Only its owner can ever read a secret."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        os.fchmod(descriptor, 0o600 if secret else 0o644)
    Path(draft).replace(path)


def write_toml(path: Path, values: Mapping[str, Any]) -> None:
    """Write a file for Flower."""
    write(path, tomli_w.dumps(values))


def write_versioned(path: Path, values: Mapping[str, Any], version: int, heading: str) -> None:
    """Write a TOML file in one of rulemeld's own formats."""
    comment = "".join(f"# {line}\n" for line in heading.splitlines())
    write(path, comment + tomli_w.dumps({TOML_KEY: version, **values}, multiline_strings=True))


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft that becomes `path` only if the block succeeds."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists already, and may hold keys. Name a new folder.")
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=path.resolve().parent, prefix=".rulemeld-"))
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}.") from None
    try:
        yield draft
        if path.exists():  # it may be the working directory, so it is filled and not replaced
            for entry in draft.iterdir():
                entry.rename(path / entry.name)
        else:
            draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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
