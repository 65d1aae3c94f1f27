"""What is kept on disk so that an image passes through a backbone only once."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

from rulemeld.errors import InputError
from rulemeld.progress import log
from rulemeld.vision.intensity import DeepFile

# Part of every path: raise it when the stored bytes, or how images are prepared, change.
_VERSION = "v2"
_CHECKSUM_BYTES = 32
# The last is what SQLite says of a header or a table that it does not recognise.
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_FAULTS = OSError, sqlite3.Error, UnicodeDecodeError  # SQLite's message may quote damaged bytes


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
    """Return the hash of a file's bytes, so that a moved or renamed image is still known.

    That of a deep image ends in the range in which it is read.
    """
    try:
        digest = _digest(path, file_stamp(path))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from None
    return f"{digest} {path.span}" if isinstance(path, DeepFile) else digest


@lru_cache(maxsize=200_000)
def _digest(path: str, _stamp: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Cache:
    """Bytes by key in one SQLite file, which processes may share. A fault only costs time.

    SQLite does not notice a changed value, so each is stored behind a checksum.
    """

    def __init__(self, name: str) -> None:
        self.file = cache_folder() / f"images-{_VERSION}" / f"{name}.sqlite"

    def get(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield those keys that are stored and sound, each with its value."""
        query, damaged = "SELECT CAST(value AS BLOB) FROM shelf WHERE key = ?", 0
        try:
            with self._connection() as database:
                for key in keys:
                    if row := database.execute(query, [key]).fetchone():
                        value = (row[0] or b"")[_CHECKSUM_BYTES:]
                        if row[0] == self._sealed(key, value):
                            yield key, value
                        else:
                            damaged += 1
        except _FAULTS as error:
            self._give_up(error)
        if damaged:
            log.warning("%d damaged value(s) in %s are being computed again.", damaged, self.file)

    def put(self, values: Mapping[str, bytes]) -> None:
        """Store all values in one transaction, replacing earlier ones."""
        rows = [(key, self._sealed(key, value)) for key, value in values.items()]
        try:
            with self._connection() as database, database:
                database.executemany("INSERT OR REPLACE INTO shelf VALUES (?, ?)", rows)
        except _FAULTS as error:
            self._give_up(error)

    def _sealed(self, key: str, value: bytes) -> bytes:
        """The checksum covers the place too, for a sound value is wrong under another key."""
        return hashlib.sha256(ascii((self.file.name, key)).encode() + value).digest() + value

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        # Features describe private images, so only their owner may enter.
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.file, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS shelf (key TEXT PRIMARY KEY, value BLOB)")
            yield database

    def _give_up(self, error: Exception) -> None:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(_DAMAGE) or isinstance(error, UnicodeDecodeError):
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
