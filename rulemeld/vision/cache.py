"""What is kept on disk so that an image passes through a backbone only once."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

from rulemeld.errors import InputError
from rulemeld.progress import log

# Part of every path: raise it when the stored bytes, or how images are prepared, change.
_VERSION = "v1"


def cache_folder() -> Path:
    """Return `RULEMELD_CACHE`, or else `rulemeld` in the user's cache folder."""
    if chosen := os.environ.get("RULEMELD_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rulemeld")


def file_stamp(path: str | Path) -> str:
    """Return text that changes whenever the file does."""
    status = Path(path).stat()
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def content_key(path: str) -> str:
    """Return the hash of a file's bytes, so that a moved or renamed image is still known."""
    try:
        return _digest(path, file_stamp(path))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from None


@lru_cache(maxsize=200_000)
def _digest(path: str, _stamp: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Cache:
    """Bytes by key in one SQLite file, which processes may share. A fault only costs time."""

    def __init__(self, name: str) -> None:
        self.file = cache_folder() / f"images-{_VERSION}" / f"{name}.sqlite"

    def get(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield those keys that are stored, each with its value."""
        remaining = iter(keys)
        try:
            with self._connection() as database:
                while batch := list(islice(remaining, 500)):
                    marks = ",".join("?" * len(batch))
                    query = f"SELECT key, value FROM shelf WHERE key IN ({marks})"
                    yield from database.execute(query, batch).fetchall()
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def put(self, values: Mapping[str, bytes]) -> None:
        """Store all values in one transaction, replacing earlier ones."""
        try:
            with self._connection() as database, database:
                database.executemany("INSERT OR REPLACE INTO shelf VALUES (?, ?)", values.items())
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        # Features describe private images, so only their owner may enter.
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.file, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS shelf (key TEXT PRIMARY KEY, value BLOB)")
            yield database

    def _give_up(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            with suppress(OSError):
                self.file.unlink()
            log.warning("The image cache %s was damaged, and is being rebuilt.", self.file)
        else:
            _warn_once(self.file.parent, str(error))


@cache
def _warn_once(folder: Path, reason: str) -> None:
    log.warning(
        "The image cache %s cannot be used (%s). Set RULEMELD_CACHE to a writable folder.",
        folder,
        reason,
    )
