"""The files that a cell reads: how they are recognised, and how they reach another machine."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from rulemeld.data.image_folders import files_in
from rulemeld.errors import InputError
from rulemeld.vision.cache import content_key

_PARCEL_BYTES = 2**26

Parcel = list[tuple[str, bytes]]
"""Pieces of files, each with the path of its file. A large file's pieces come in order."""


@dataclass(frozen=True)
class Input:
    """A file or a folder, and the files beside it that belong to it."""

    path: str
    beside: tuple[str, ...]
    digest: str
    is_folder: bool

    @classmethod
    def at(cls, path: str, beside: tuple[str, ...] = ()) -> "Input":
        if not Path(path).exists():
            raise InputError(f"There is no file or folder {Path(path).absolute()}.")
        whole = Path(path).absolute()
        whole = whole.resolve() if whole.name == ".." else whole
        return cls(str(whole), beside, _digest(whole, beside), whole.is_dir())

    def parcels(self) -> Iterator[Parcel]:
        parcel: Parcel = []
        size = 0
        for name, file in _files(Path(self.path), self.beside):
            with file.open("rb") as stream:
                for piece in _pieces(stream.read):
                    parcel.append((name, piece))
                    if (size := size + len(piece)) >= _PARCEL_BYTES:
                        yield parcel
                        parcel, size = [], 0
        yield parcel

    def find(self, store: Path) -> Path | None:
        """Return where this machine has the same content: unpacked earlier, or at the same path."""
        unpacked = store / self.digest / Path(self.path).name
        if unpacked.exists():
            return unpacked
        return Path(self.path) if _is_here(self) else None

    def unpack(self, parcels: Iterable[Parcel], store: Path) -> Path:
        """Several workers of one machine may do this at once."""
        store.mkdir(mode=0o700, exist_ok=True)
        draft, own_name = Path(mkdtemp(dir=store)), Path(self.path).name
        try:
            for name, piece in (piece for parcel in parcels for piece in parcel):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with (draft / name).open("ab") as stream:
                    stream.write(piece)
            if _digest(draft / own_name, self.beside) != self.digest:
                raise InputError(f"{self.path} changed during the sweep. Start it again.")
            draft.rename(store / self.digest)
        except OSError:
            if not (store / self.digest).exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return store / self.digest / own_name


@cache
def _is_here(wanted: Input) -> bool:
    try:
        return Input.at(wanted.path, wanted.beside) == wanted
    except (InputError, OSError):
        return False


def _files(path: Path, beside: tuple[str, ...]) -> list[tuple[str, Path]]:
    files = [*(files_in(path) if path.is_dir() else [path]), *map(path.with_name, beside)]
    return [(f.relative_to(path.parent).as_posix(), f) for f in files if f.is_file()]


def _digest(path: Path, beside: tuple[str, ...]) -> str:
    listing = [(name, content_key(str(file))) for name, file in _files(path, beside)]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def _pieces(read: Callable[[int], bytes]) -> Iterator[bytes]:
    yield read(_PARCEL_BYTES)  # even an empty file has one
    yield from iter(lambda: read(_PARCEL_BYTES), b"")
