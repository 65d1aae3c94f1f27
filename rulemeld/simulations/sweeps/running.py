"""Run the cells of a sweep that have no result yet: here, or on a Ray that is started or joined."""

import logging
import os
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rulemeld.errors import InputError
from rulemeld.progress import advance, log
from rulemeld.runtime.private_ray import confine_ray, local_resources
from rulemeld.runtime.processes import is_listening, short_scratch_folder
from rulemeld.simulations.sweeps.code import (
    PACKAGE,
    backbone_hash,
    own_files,
    references,
    source_digest,
)
from rulemeld.simulations.sweeps.jobs import Input, Job
from rulemeld.simulations.sweeps.plan import Sweep, SweepCell
from rulemeld.simulations.sweeps.results import CellFolder, Result

_QUIET_RAY: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_OBJECT_STORE_BYTES = 2**28  # on one machine only results pass through it


@dataclass(frozen=True)
class Workers:
    """Where cells run: in this process if `serial`, and else on Ray."""

    serial: bool = False
    address: str | None = None
    count: int | None = None


class SweepRun:
    """A sweep and its folder of results. Cells with equal keys share one run."""

    def __init__(self, sweep: Sweep, out: Path) -> None:
        self._folder = CellFolder(out)
        finders = cache(Input.at), cache(backbone_hash), cache(source_digest)
        codes = {}
        self._cells: list[tuple[str, SweepCell]] = []
        self._wanted: dict[str, Job] = {}
        for cell in sweep.cells:
            job = Job.of(cell.settings, *finders)
            self._cells.append((key := job.key, cell))
            codes[key] = job.code
            if cell.is_wanted:
                self._wanted.setdefault(key, job)
        stored = {key: result for key in codes if (result := self._folder.load(key))}
        self._results = {key: own for key, own in stored.items() if own.code == codes[key]}
        self._stale = {key for key in stored.keys() - self._results if not stored[key].error}
        self._reasons_shown: set[str] = set()

    @property
    def ended(self) -> list[tuple[str, SweepCell, Result]]:
        """Every cell of the grid that has a result, from now or from before."""
        return [
            (key, cell, self._results[key]) for key, cell in self._cells if key in self._results
        ]

    def finish(self, workers: Workers, *, overwrite: bool = False) -> None:
        """Run what is left, seed by seed, so that an unfinished sweep has whole pairs."""
        left = {
            key: job for key, job in self._wanted.items() if overwrite or not self._is_done(key)
        }
        self._tell_of_earlier(len(self._wanted) - len(left))
        if all(job.problem for job in self._wanted.values()):
            raise InputError(f"No cell can run. {next(iter(self._wanted.values())).problem}")
        ready = [key for key, job in left.items() if job.problem is None]
        jobs = {key: left[key] for key in sorted(ready, key=lambda key: left[key].settings.seed)}
        with _running(jobs, workers) as ending:
            self._folder.create()
            for key in left:  # else an interrupted sweep would mix old results with new ones
                self._folder.discard(key, keep=key in self._stale)
                self._results.pop(key, None)
            hopeless = [(key, job.failed(job.problem)) for key, job in left.items() if job.problem]
            before = len(self._wanted) - len(left)
            for done, (key, result) in enumerate(chain(hopeless, ending), start=before + 1):
                self._keep(key, result)
                advance("Cells", done, len(self._wanted))

    def _is_done(self, key: str) -> bool:
        return key in self._results and self._results[key].error is None

    def _tell_of_earlier(self, finished: int) -> None:
        if finished:
            log.info("%d of %d cells were finished before.", finished, len(self._wanted))
        if self._stale:
            log.info("%d cell(s) ran under other code, and no longer count.", len(self._stale))

    def _keep(self, key: str, result: Result) -> None:
        self._folder.save(key, result)
        self._results[key] = result
        if result.error is not None and result.error not in self._reasons_shown:
            self._reasons_shown.add(result.error)
            cell = next(cell for own, cell in self._cells if own == key)
            log.warning("A cell failed (%s): %s", cell, result.error)


@contextmanager
def _running(jobs: Mapping[str, Job], workers: Workers) -> Iterator[Iterator[tuple[str, Result]]]:
    if jobs:
        log.info("Running %d cell(s) %s.", len(jobs), "one by one" if workers.serial else "on Ray")
    if workers.serial or not jobs:
        yield ((key, job.run()) for key, job in jobs.items())
        return
    with _on_ray(workers.address, workers.count, list(jobs.values())):
        from rulemeld.simulations.sweeps.ray_tasks import run_on_ray

        with closing(run_on_ray(jobs, workers.count if workers.address else None)) as ending:
            yield ending


@contextmanager
def _on_ray(address: str | None, workers: int | None, jobs: Sequence[Job]) -> Iterator[None]:
    """Without an address, Ray runs for the length of the block, with a worker for each core."""
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")  # else Ray warns of a change
    confine_ray(is_local=address is None)
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if address is None:
            scratch = stack.enter_context(short_scratch_folder())
            stack.callback(ray.shutdown)
            ray.init(
                "local",
                num_cpus=min(workers or local_resources()[0], len(jobs)),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                _temp_dir=str(scratch / "ray"),  # Ray opens its own folder to every user
                **_QUIET_RAY,
            )
        else:
            _check_reachable(address)
            stack.callback(ray.shutdown)
            # The workers run this very code, so a strategy under development goes along.
            modules = [
                PACKAGE,
                *_gather_own_code(jobs, stack.enter_context(short_scratch_folder())),
            ]
            try:
                ray.init(address, runtime_env={"py_modules": list(map(str, modules))}, **_QUIET_RAY)
            except (ConnectionError, RuntimeError, ValueError, ImportError) as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
        signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler prints a stack trace
        yield


def _gather_own_code(jobs: Sequence[Job], folder: Path) -> list[Path]:
    """Copy only the modules that are imported, since data and keys may lie beside them."""
    for reference in {reference for job in jobs for reference in references(job.settings)}:
        for name, file in own_files(reference).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name)
    return sorted(folder.iterdir())


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(
            f"--ray-address takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}."
        )
    if not is_listening(port, host):
        raise InputError(f"No Ray cluster answers at {address}. Check it with `ray status`.")
