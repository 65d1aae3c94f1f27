"""Run the cells of a sweep that have no result yet."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

from rulemeld.errors import InputError
from rulemeld.progress import advance, log
from rulemeld.simulations.sweeps.grid import Cell, Sweep
from rulemeld.simulations.sweeps.inputs import Input
from rulemeld.simulations.sweeps.jobs import Job, code_digest
from rulemeld.simulations.sweeps.ray_cluster import joined
from rulemeld.simulations.sweeps.results import CellFolder, Result


@dataclass(frozen=True)
class Workers:
    """Where cells run: in this process if `serial`, and else on Ray."""

    serial: bool = False
    address: str | None = None
    count: int | None = None


class SweepRun:
    """Cells with equal keys share one run."""

    def __init__(self, sweep: Sweep, out: Path) -> None:
        self._folder = CellFolder(out)
        look_up = cache(Input.at)
        self._cells: list[tuple[str, Cell]] = []
        self._wanted: dict[str, Job] = {}
        for cell in sweep.cells:
            job = Job.of(cell.settings, look_up)
            self._cells.append((key := job.key, cell))
            if cell.is_wanted:
                self._wanted.setdefault(key, job)
        stored = {key: self._folder.load(key) for key in dict(self._cells)}
        self._results = {key: result for key, result in stored.items() if result is not None}
        self._reasons_shown: set[str] = set()

    @property
    def ended(self) -> list[tuple[str, Cell, Result]]:
        """Every cell of the grid that has a result, from now or from before."""
        return [
            (key, cell, self._results[key]) for key, cell in self._cells if key in self._results
        ]

    def finish(self, workers: Workers, *, overwrite: bool = False) -> None:
        """Run what is left, seed by seed, so that an unfinished sweep has whole pairs."""
        left = {
            key: job for key, job in self._wanted.items() if overwrite or not self._is_done(key)
        }
        self._tell_of_earlier([self._results[key] for key in self._wanted if key not in left])
        if all(job.problem for job in self._wanted.values()):
            raise InputError(f"No cell can run. {next(iter(self._wanted.values())).problem}")
        ready = [key for key, job in left.items() if job.problem is None]
        jobs = {key: left[key] for key in sorted(ready, key=lambda key: left[key].settings.seed)}
        with _running(jobs, workers) as ending:
            self._folder.create()
            for key in left:  # else an interrupted sweep would mix old results with new ones
                self._folder.discard(key)
                self._results.pop(key, None)
            hopeless = [(key, job.failed(job.problem)) for key, job in left.items() if job.problem]
            before = len(self._wanted) - len(left)
            for done, (key, result) in enumerate(chain(hopeless, ending), start=before + 1):
                self._keep(key, result)
                advance("Cells", done, len(self._wanted))

    def _is_done(self, key: str) -> bool:
        return key in self._results and self._results[key].error is None

    def _tell_of_earlier(self, earlier: list[Result]) -> None:
        if earlier:
            log.info("%d of %d cells were finished before.", len(earlier), len(self._wanted))
        if stale := sum(result.code != code_digest() for result in earlier):
            log.warning("%d of those ran under other code. --overwrite runs them again.", stale)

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
    with joined(workers.address, workers.count, len(jobs)):
        from rulemeld.simulations.sweeps.ray_tasks import run_on_ray

        with closing(run_on_ray(jobs, workers.count if workers.address else None)) as ending:
            yield ending
