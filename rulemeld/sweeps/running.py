"""Run the cells of a sweep that have no result yet."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rulemeld.progress import advance, log
from rulemeld.sweeps.grid import Cell, Sweep
from rulemeld.sweeps.inputs import Input
from rulemeld.sweeps.jobs import Job
from rulemeld.sweeps.ray_cluster import joined
from rulemeld.sweeps.results import CellFolder, Result

_MOST_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class Workers:
    """Where cells run: in this process if `serial`, and else on Ray."""

    serial: bool = False
    address: str | None = None
    count: int | None = None


class SweepRun:
    """`results` holds what has ended so far, by key. Cells with equal keys share one run."""

    def __init__(self, sweep: Sweep, out: Path, *, overwrite: bool = False) -> None:
        self._folder = CellFolder(out)
        look_up = cache(Input.at)
        self._jobs: dict[str, Job] = {}
        self.cells: list[tuple[str, Cell]] = []
        for cell in sweep.cells:
            job = Job.of(cell.settings, look_up)
            self._jobs.setdefault(key := job.key, job)
            self.cells.append((key, cell))
        stored = {} if overwrite else {key: self._folder.load(key) for key in self._jobs}
        self.results = {k: r for k, r in stored.items() if r is not None and r.error is None}
        self._failures = 0

    def finish(self, workers: Workers) -> None:
        """Run what is left, seed by seed, so that an unfinished sweep has whole pairs."""
        left = {key: job for key, job in self._jobs.items() if key not in self.results}
        if self.results:
            log.info("%d of %d cells were finished before.", len(self.results), len(self._jobs))
        ready = [key for key, job in left.items() if job.problem is None]
        jobs = {key: left[key] for key in sorted(ready, key=lambda key: left[key].settings.seed)}
        with _running(jobs, workers) as ending:
            self._folder.create()
            for key, job in left.items():
                if job.problem is not None:
                    self._keep(key, job.failed(job.problem))
            for key, result in ending:
                self._keep(key, result)

    def _keep(self, key: str, result: Result) -> None:
        self._folder.save(key, result)
        self.results[key] = result
        if result.error is not None:
            self._failures += 1
            if self._failures <= _MOST_FAILURES_SHOWN:
                cell = next(cell for own, cell in self.cells if own == key)
                log.warning("A cell failed (%s): %s", cell, result.error)
        advance("Cells", len(self.results), len(self._jobs))


@contextmanager
def _running(jobs: Mapping[str, Job], workers: Workers) -> Iterator[Iterator[tuple[str, Result]]]:
    if jobs:
        log.info("Running %d cell(s) %s.", len(jobs), "one by one" if workers.serial else "on Ray")
    if workers.serial or not jobs:
        yield ((key, job.run()) for key, job in jobs.items())
        return
    with joined(workers.address, workers.count, len(jobs)):
        from rulemeld.sweeps.ray_tasks import run_on_ray

        with closing(run_on_ray(jobs, workers.count if workers.address else None)) as ending:
            yield ending
