"""One cell as work that any machine can do."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rulemeld.data.partitions import name_sources
from rulemeld.data.sources import is_built_in
from rulemeld.errors import InputError, RunError
from rulemeld.progress import unshown
from rulemeld.protocol.codec import release
from rulemeld.settings.run import Settings
from rulemeld.simulations.engines import simulate
from rulemeld.simulations.sweeps.inputs import Input
from rulemeld.simulations.sweeps.results import Result, outcome_of

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Job:
    """`sources` are by site name, and `inputs` by the path that the settings give.

    `weights` is the backbone's file, if it has one. If a file cannot be read, `problem` says why.
    """

    settings: Settings
    sources: Mapping[str, str]
    inputs: Mapping[str, Input]
    weights: str | None = None
    problem: str | None = None

    @classmethod
    def of(cls, settings: Settings, look_up: Callable[[str, tuple[str, ...]], Input]) -> "Job":
        tables = filter(None, [*settings.data, settings.test_data])
        paths: dict[str, tuple[str, ...]] = {t: () for t in tables if not is_built_in(t)}
        if settings.edits:
            paths[settings.edits] = ()
        if weights := _weights_file(settings):
            paths[weights] = ("config.json",)
        try:
            sources = {name: str(source) for name, source in name_sources(settings.data).items()}
            inputs = {path: look_up(path, paths[path]) for path in paths}
            return cls(settings, sources, inputs, weights)
        except InputError as error:
            return cls(settings, {}, {}, problem=str(error))

    @property
    def key(self) -> str:
        """Equal for jobs that must give equal results, wherever their files lie."""
        sources, settings = self._with_paths({p: i.digest for p, i in self.inputs.items()})
        given = settings.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        text = json.dumps([given, sources], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:20]

    def run(self, places: Mapping[str, str] | None = None) -> Result:
        """`places` says where this machine has the inputs. A failure is a result too."""
        start = time.process_time()
        # Cells share the cores, and sums on one thread come in the same order everywhere.
        for variable in _THREAD_VARIABLES:  # for libraries that are not loaded yet
            os.environ[variable] = "1"
        try:
            with threadpool_limits(1), unshown():
                record = simulate(*self._with_paths(places or {}))
        except (InputError, RunError) as error:
            return self.failed(str(error))
        except Exception as error:
            return self.failed(f"{type(error).__name__}: {error}")
        return self._result(**outcome_of(record, time.process_time() - start))

    def failed(self, reason: str) -> Result:
        return self._result(error=reason)

    def _result(self, **outcome: Any) -> Result:
        given = self.settings.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return Result(release=release(), code=code_digest(), settings=given, **outcome)

    def _with_paths(self, new: Mapping[str, str]) -> tuple[dict[str, str], Settings]:
        settings = self.settings
        update: dict[str, Any] = {"data": tuple(new.get(path, path) for path in settings.data)}
        for key in ("test_data", "edits"):
            update[key] = new.get(getattr(settings, key), getattr(settings, key))
        if settings.backbone and self.weights and self.weights in new:
            update["backbone"] = settings.backbone.removesuffix(self.weights) + new[self.weights]
        sources = {name: new.get(path, path) for name, path in self.sources.items()}
        return sources, settings.model_copy(update=update)


@cache
def code_digest() -> str:
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()[:12]


def _weights_file(settings: Settings) -> str | None:
    """The file in `resnet18@FILE`, or a backbone that is only a file."""
    name, at, file = (settings.backbone or "").partition("@")
    path = file if at else name
    return path if path and Path(path).is_file() else None
