"""From 100 to 1,000 sites of 100 rows each, and 100 nodes on Flower's own runtime.

python -m benchmarks.many_sites [growth] [flower]
"""

import json
import logging
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import rulemeld
from benchmarks.reporting import cpu_time, print_table, run_parts
from rulemeld.runtime.tuning import collect_garbage_rarely

ROWS_A_SITE = 100
STRATEGIES = {"lr-xfl": {"rounds": 3}, "fedavg-logic": {"rounds": 3}, "ddt": {}, "meld": {}}


def planted(sites: int) -> pd.DataFrame:
    """Twelve normal columns. Two rules decide the label, and 5% of the labels are flipped."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, sites * ROWS_A_SITE)).round(2)
    y = ((x[0] > 0.3) & (x[1] < 0.5)) | (x[2] > 1)
    return pd.DataFrame(x.T).add_prefix("x").assign(y=y ^ (rng.random(len(y)) < 0.05))


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def _measure(strategy: str, sites: int) -> tuple[float, float]:
    """Return CPU seconds without imports, and the process's peak memory."""
    logging.disable(logging.WARNING)
    collect_garbage_rarely()
    table, settings = planted(sites), {"strategy": strategy, **STRATEGIES[strategy]}
    rulemeld.simulate(table[:50], sites=1, **settings)
    return cpu_time(lambda: rulemeld.simulate(table, sites=sites, **settings))[1], _peak_mib()


def growth() -> None:
    rows = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for strategy in STRATEGIES:
            few, many = (fresh.submit(_measure, strategy, n).result() for n in (100, 1000))
            times, sizes = ((few[i], many[i], many[i] / few[i]) for i in (0, 1))
            rows.append([strategy, *times, round(sizes[0]), round(sizes[1]), sizes[2]])
    print_table(["", "s, 100", "s, 1,000", "ratio", "MiB, 100", "MiB, 1,000", "ratio"], rows)


def flower() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        data = Path(name, "rows.csv")
        planted(100).to_csv(data, index=False)
        for strategy in ("lr-xfl", "meld"):
            walls, models = [], []
            for engine in ("local", "flower"):
                out, start = Path(name, strategy, engine), time.perf_counter()
                settings = {"strategy": strategy, "engine": engine, **STRATEGIES[strategy]}
                rulemeld.simulate(data, sites=100, out=out, **settings)
                walls.append(time.perf_counter() - start)
                models.append(json.loads((out / "model.json").read_text()))
            rows.append([strategy, *walls, "identical" if models[0] == models[1] else "different"])
    print_table(["", "local, wall s", "flower, wall s", "model.json"], rows)


if __name__ == "__main__":
    run_parts(__doc__, growth, flower)
