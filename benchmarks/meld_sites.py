"""meld with shuffled sites, with skewed sites, and on the four hospitals.

python -m benchmarks.meld_sites shuffled|dealt|hospitals
"""

import logging
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

import rulemeld
from benchmarks.reporting import print_table, save_rows
from benchmarks.tables import MANY_CLASSES, TASKS, seeds
from rulemeld.data.partitions import Partition, load_datasets, name_sources, partition, pool_sites
from rulemeld.settings.loading import load_settings
from rulemeld.simulations.comparison import compare
from rulemeld.simulations.engines import run_locally
from rulemeld.strategies.meld.strategy import MELD

SEEDS = seeds(5)
TABLES = ("V-Dem", "MIMIC", "breast cancer", "tic-tac-toe")
DEALINGS = {"one site": {"sites": 1}, "IID": {}, "Dirichlet 0.1": {"partition": "dirichlet:0.1"}}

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


def dealt() -> Rows:
    """One site has no other to differ from, so nothing is weighted or left out there."""
    for table, task in (TASKS | MANY_CLASSES).items():
        for seed in SEEDS[:3]:
            settings = load_settings(**task.arguments(), seed=seed, report=False)
            pooled = pool_sites(load_datasets(name_sources(settings.data), settings), "pooled")
            row: dict[str, object] = {"table": table, "seed": seed}
            for name, how in DEALINGS.items():
                sites = partition([pooled], settings.model_copy(update=how), 0)
                row[name] = run_locally(sites, settings, MELD, []).metrics.test.macro_f1
            yield row


def hospitals() -> Rows:
    """Accuracy at each hospital when it is left out, and on its own test rows."""
    from benchmarks.references import logistic_left_out

    for seed in SEEDS[:3]:
        settings = load_settings(**TASKS["heart"].arguments(), seed=seed, report=False)
        run = rulemeld.simulate(**TASKS["heart"].arguments(), seed=seed, leave_site_out=True)
        gains = compare(name_sources(settings.data), settings)["meld"].history.own_rows
        for (site, own), gain in zip(
            run.metrics["site_left_out"]["sites"].items(), gains, strict=False
        ):
            yield {
                "table": site,
                "seed": seed,
                "left out": own["accuracy"],
                "logistic regression": logistic_left_out(TASKS["heart"], site)["accuracy"],
                "its own majority": own["majority_accuracy"],
                "own test rows, shared rules": gain.shared.accuracy,
                "alone": gain.alone.accuracy,
            }


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {"shuffled": shuffled, "dealt": dealt, "hospitals": hospitals}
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
