"""meld with shuffled sites, with skewed sites, and on the four hospitals.

python -m benchmarks.meld_sites shuffled|skewed|hospitals
"""

import logging
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

import rulemeld
from benchmarks.reporting import print_table, save_rows
from benchmarks.tables import TASKS
from rulemeld.data.partitions import Partition, load_datasets, name_sources, partition, pool_sites
from rulemeld.settings.loading import load_settings
from rulemeld.simulations.comparison import compare
from rulemeld.simulations.engines import run_locally
from rulemeld.strategies.meld.strategy import MELD

SEEDS = range(5)
TABLES = ("V-Dem", "MIMIC", "breast cancer", "tic-tac-toe")

Rows = Iterator[dict[str, object]]


def shuffled() -> Rows:
    """Six of ten sites have their labels shuffled. Both runs are tested on all test rows."""
    for table in TABLES:
        for seed in SEEDS:
            settings = load_settings(**TASKS[table].arguments(), seed=seed, report=False)
            datasets = load_datasets(name_sources(settings.data), settings)
            before = partition(datasets, settings, 0).sites
            after = partition(datasets, settings.model_copy(update={"noisy_sites": 0.6}), 0).sites
            clean = [
                site
                for site, noisy in zip(before, after, strict=True)
                if np.array_equal(*(s.train.columns[s.label].values for s in (site, noisy)))
            ]
            alone = replace(pool_sites(clean, "clean"), test=datasets[0].test)
            mixed = run_locally(Partition(after), settings, MELD, [])
            honest = len({site.name for site in clean} & set(mixed.history.set_aside))
            yield {
                "table": table,
                "seed": seed,
                "all sites": mixed.metrics.test.macro_f1,
                "clean sites alone": run_locally(
                    Partition((alone,)), settings, MELD, []
                ).metrics.test.macro_f1,
                "shuffled named, of 6": len(mixed.history.set_aside) - honest,
                "honest named, of 4": honest,
            }


def skewed() -> Rows:
    for table in TABLES:
        for seed in SEEDS:
            arguments = TASKS[table].arguments() | {"seed": seed}
            even, uneven = (
                rulemeld.simulate(**arguments, partition=how) for how in ("iid", "dirichlet:0.5")
            )
            yield {
                "table": table,
                "seed": seed,
                "IID": even.metrics["test"]["macro_f1"],
                "Dirichlet 0.5": uneven.metrics["test"]["macro_f1"],
                "named, of 10": len(uneven.history["set_aside"]),
            }


def hospitals() -> Rows:
    for seed in SEEDS:
        settings = load_settings(**TASKS["heart"].arguments(), seed=seed, report=False)
        lines = compare(name_sources(settings.data), settings)["meld"].history.comparison
        yield {"table": "accuracy", "seed": seed} | {line.name: line.accuracy for line in lines}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {"shuffled": shuffled, "skewed": skewed, "hospitals": hospitals}
    if sys.argv[-1] not in parts:
        sys.exit(__doc__)
    measured = list(parts[sys.argv[-1]]())
    save_rows(f"sites-{sys.argv[-1]}", measured)
    means = (
        pd.DataFrame(measured)
        .drop(columns="seed")
        .groupby("table", sort=False, as_index=False)
        .mean()
    )
    print_table(list(means.columns), means.to_numpy().tolist())
