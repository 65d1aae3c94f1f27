"""One cell as work that any machine can do, and the files that it needs there.

Files are known by their content, so a cell keeps its key wherever they lie.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rulemeld.data.image_folders import DIGITS_PARITY, files_in
from rulemeld.data.partitions import name_sources
from rulemeld.data.sources import is_built_in
from rulemeld.errors import InputError, RunError
from rulemeld.progress import unshown
from rulemeld.protocol.codec import release
from rulemeld.settings.run import Settings
from rulemeld.simulations.engines import simulate
from rulemeld.simulations.sweeps.code import backbone_hash, backbone_name, references, source_digest
from rulemeld.simulations.sweeps.results import Result, outcome_of
from rulemeld.storage import draft_folder
from rulemeld.vision.cache import content_key
from rulemeld.vision.features import CONFIG_FILES

_PARCEL_BYTES = 2**26  # so that no file has to be read in one piece
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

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
        """Hash what is at `path`. `beside` names files in the same folder, which may be absent."""
        if not Path(path).exists():
            raise InputError(f"There is no file or folder {Path(path).absolute()}.")
        whole = Path(path).absolute()
        whole = whole.resolve() if whole.name == ".." else whole
        return cls(str(whole), beside, _digest(whole, beside), whole.is_dir())

    def parcels(self) -> Iterator[Parcel]:
        """Yield the content in parts small enough to send."""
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
        """Rebuild it in `store`, and return its path. Several workers may do this at once."""
        store.mkdir(mode=0o700, exist_ok=True)
        own_name = Path(self.path).name
        try:
            with draft_folder(store / self.digest) as draft:
                for name, piece in (piece for parcel in parcels for piece in parcel):
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    with (draft / name).open("ab") as stream:
                        stream.write(piece)
                if _digest(draft / own_name, self.beside) != self.digest:
                    raise InputError(f"{self.path} changed during the sweep. Start it again.")
        except OSError:
            if not (store / self.digest).exists():
                raise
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


@dataclass(frozen=True)
class Job:
    """One cell's run. `sources` are by site name, and `inputs` by the path that the settings give.

    `weights` is the backbone's file, if it has one. `source` is the hash of the code that is to
    run, and `model` that of a backbone without a file. `problem` says why a file cannot be read.
    """

    settings: Settings
    sources: Mapping[str, str]
    inputs: Mapping[str, Input]
    weights: str | None = None
    problem: str | None = None
    source: str = ""
    model: str = ""

    @classmethod
    def of(
        cls,
        settings: Settings,
        look_up: Callable[[str, tuple[str, ...]], Input],
        hash_model: Callable[[str], str] = backbone_hash,
        hash_source: Callable[[tuple[str, ...]], str] = source_digest,
    ) -> "Job":
        """Find the files that the settings name. `look_up` is `Input.at`. All may be cached."""
        tables = filter(None, [*settings.data, settings.test_data])
        paths: dict[str, tuple[str, ...]] = {t: () for t in tables if not is_built_in(t)}
        if settings.edits:
            paths[settings.edits] = ()
        if weights := _weights_file(settings):
            paths[weights] = CONFIG_FILES
        try:
            sources = {name: str(source) for name, source in name_sources(settings.data).items()}
            inputs = {path: look_up(path, paths[path]) for path in paths}
            model = hash_model(name) if (name := backbone_name(settings)) and not weights else ""
            source = hash_source(references(settings))
            return cls(settings, sources, inputs, weights, source=source, model=model)
        except InputError as error:
            return cls(settings, {}, {}, problem=str(error))

    @property
    def key(self) -> str:
        """Equal for jobs that give equal results under equal code, wherever their files lie."""
        sources, settings = self._with_paths({p: i.digest for p, i in self.inputs.items()})
        given = settings.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        text = json.dumps([given, sources], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:20]

    @property
    def code(self) -> str:
        """The hash of all that is not in the key, and yet decides the result."""
        return hashlib.sha256(f"{self.source} {self.model}".encode()).hexdigest()[:12]

    @property
    def reads_images(self) -> bool:
        """Whether the data is images, for which a GPU is of use."""
        return any(
            self.inputs[path].is_folder if path in self.inputs else path == DIGITS_PARITY
            for path in self.settings.data
        )

    def run(self, places: Mapping[str, str] | None = None) -> Result:
        """Simulate, with the inputs at `places` if given. A failure is a result too."""
        start = time.process_time()
        # Cells share the cores, and sums on one thread come in the same order everywhere.
        for variable in _THREAD_VARIABLES:  # for libraries that are not loaded yet
            os.environ[variable] = "1"
        try:
            if source_digest(references(self.settings)) != self.source:
                raise InputError("Its code has changed since the sweep began, or differs here.")
            with threadpool_limits(1), unshown():
                record = simulate(*self._with_paths(places or {}))
        except (InputError, RunError) as error:
            return self.failed(str(error))
        except Exception as error:
            return self.failed(f"{type(error).__name__}: {error}")
        return self._result(**outcome_of(record, time.process_time() - start))

    def failed(self, reason: str) -> Result:
        """Return a result that has only the error."""
        return self._result(error=reason)

    def _result(self, **outcome: Any) -> Result:
        given = self.settings.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return Result(release=release(), code=self.code, settings=given, **outcome)

    def _with_paths(self, new: Mapping[str, str]) -> tuple[dict[str, str], Settings]:
        settings = self.settings
        update: dict[str, Any] = {"data": tuple(new.get(path, path) for path in settings.data)}
        for key in ("test_data", "edits"):
            update[key] = new.get(getattr(settings, key), getattr(settings, key))
        if settings.backbone and self.weights and self.weights in new:
            update["backbone"] = settings.backbone.removesuffix(self.weights) + new[self.weights]
        sources = {name: new.get(path, path) for name, path in self.sources.items()}
        return sources, settings.model_copy(update=update)


def _weights_file(settings: Settings) -> str | None:
    """The file in `resnet18@FILE`, or a backbone that is only a file."""
    name, at, file = (settings.backbone or "").partition("@")
    path = file if at else name
    return path if path and Path(path).is_file() else None
