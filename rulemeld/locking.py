"""Let one process at a time write to a folder. A lock ends with its process, however that ends."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from rulemeld.errors import InputError

if sys.platform != "win32":
    import fcntl

_holders: dict[Path, int] = {}  # each folder's thread, which may lock it again


@contextmanager
def locked(folder: Path, patience: float = 0.5) -> Iterator[None]:
    """Make the folder and lock it, within so many seconds. If new and left empty, it goes again."""
    place = folder.resolve()
    if _holders.get(place) == threading.get_ident():
        yield
        return
    with _naming_faults(folder):
        new, deadline = _missing(place), time.monotonic() + patience
        while (descriptor := _try_lock(place)) is None:
            if time.monotonic() > deadline:
                raise InputError(
                    f"Another run is writing to {folder}. Wait for it, or choose another --out."
                )
            time.sleep(0.05)
    _holders[place] = threading.get_ident()
    try:
        yield
    finally:
        del _holders[place]
        _remove_empty(new)
        os.close(descriptor)


@contextmanager
def numbered(folder: Path) -> Iterator[Path]:
    """Make the folder, or if it exists NAME-2, NAME-3 and so on. Left empty, it goes again."""
    with _naming_faults(folder):
        parents = _missing(folder.parent)
        for number in count(1):
            fresh = folder if number == 1 else folder.with_name(f"{folder.name}-{number}")
            with suppress(FileExistsError):
                fresh.mkdir(parents=True)
                break
    try:
        yield fresh
    finally:
        _remove_empty([fresh, *parents])


def _try_lock(folder: Path) -> int | None:
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":  # it cannot open a folder, but deletes this file with its process
        with suppress(FileExistsError):
            return os.open(folder / ".lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
    else:
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_nlink:  # else its last holder has just removed it
                return descriptor
        os.close(descriptor)
    return None


def _missing(folder: Path) -> list[Path]:
    """The folder and its parents, as far as they do not exist."""
    lineage = [folder, *folder.absolute().parents]
    missing = list(takewhile(lambda path: not os.path.lexists(path), lineage))
    if not (nearest := lineage[len(missing)]).is_dir():
        raise InputError(f"{nearest} is a file, not a folder. Choose another --out.")
    return missing


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _naming_faults(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
