"""meld on a large table beside gradient boosting, and on 200 classes.

python -m benchmarks.meld_scale rows|classes
"""

import logging
import resource
import sys
import time

import numpy as np
import pandas as pd

import rulemeld
from benchmarks.reporting import cpu_time, print_table
from benchmarks.tables import cub_table


def large_table(rows: int) -> pd.DataFrame:
    """50 normal columns. Three clauses decide the label, and 5% of the labels are flipped."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, rows))
    y = ((x[0] > 0.5) & (x[1] < 0.3)) | ((x[2] > 1) & (x[3] > -0.4) & (x[4] < 1.2)) | (x[5] > 2.1)
    return pd.DataFrame(
        {f"x{i}": column for i, column in enumerate(x)} | {"y": y ^ (rng.random(rows) < 0.05)}
    )


def by_rows() -> None:
    from sklearn.ensemble import HistGradientBoostingClassifier

    results = []
    for rows in (100_000, 1_000_000):
        frame = large_table(rows)
        start = time.perf_counter()
        run, cpu = cpu_time(lambda frame=frame: rulemeld.simulate(frame, test_fraction=0))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        figures = run.metrics["train"]["accuracy"], run.metrics["literals"]
        results.append([f"meld, {rows:,} rows", time.perf_counter() - start, cpu, peak, *figures])
    x, y = frame.drop(columns="y"), frame["y"]
    start = time.perf_counter()
    model, cpu = cpu_time(lambda: HistGradientBoostingClassifier(random_state=0).fit(x, y))
    results.append(
        ["boosting, 1,000,000 rows", time.perf_counter() - start, cpu, "", model.score(x, y), ""]
    )
    print_table(
        ["", "seconds", "CPU seconds", "peak GiB", "training accuracy", "literals"], results
    )


def by_classes() -> None:
    run, cpu = cpu_time(lambda: rulemeld.simulate(cub_table()))
    metrics, test = run.metrics, run.metrics["test"]
    figures = (
        test["accuracy"],
        test["majority_accuracy"],
        metrics["literals"] / 200,
        metrics["exchanges"],
        cpu,
    )
    print_table(["accuracy", "majority", "literals a class", "exchanges", "CPU seconds"], [figures])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    {"rows": by_rows, "classes": by_classes}.get(sys.argv[-1], lambda: sys.exit(__doc__))()
