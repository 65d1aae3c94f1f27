"""Rules learned from 500 rows of each table, and how their stated precision holds on the others.

python -m benchmarks.probabilities
"""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

import rulemeld
from benchmarks.reporting import print_table, save_rows
from benchmarks.tables import MANY_CLASSES, TASKS, seeds
from rulemeld.data.sources import load_table
from rulemeld.settings.run import Settings

TABLES = ("MIMIC", "V-Dem", "bank", "Adult", "mushroom", "cmc", "page_blocks", "car")
ROWS = 500


def held_out_rules(names: Iterable[str], draws: Iterable[int], **settings: Any) -> pd.DataFrame:
    """A line for each rule, with its evidence and with how it does on the other rows."""
    lines = []
    for name in names:
        task = (TASKS | MANY_CLASSES)[name]
        table = load_table(task.arguments()["data"][0], Settings())
        for seed in draws:
            order = np.random.default_rng(seed).permutation(len(table))
            options = {"label": task.label, "drop": task.drop, "test_fraction": 0, "seed": seed}
            run = rulemeld.simulate(table.take(order[:ROWS]), **options, **settings)
            others = table.take(order[ROWS:])
            given = run.predict(others)
            is_right = given.prediction.astype(str) == others.columns[task.label].cells()
            for line, text in zip(run._model.lines, run.rules, strict=True):
                decided = given.rule == (
                    text[3:].rpartition(" then ")[0] if line.when else "otherwise"
                )
                if line.evidence.observed is not None and line.evidence.interval and decided.any():
                    low, high = line.evidence.interval
                    truth = is_right[decided].mean()
                    lines.append(
                        {
                            "table": name,
                            "seed": seed,
                            "class": line.then,
                            "rows": decided.sum(),
                            "probability": line.evidence.probability,
                            "observed": line.evidence.observed,
                            "truth": truth,
                            "held": low <= truth <= high,
                        }
                    )
    return pd.DataFrame(lines)


def summarise(rules: pd.DataFrame) -> tuple[float, float, float]:
    """How far the probability and the raw precision are too high, and how many intervals hold."""
    gaps = (
        np.average(rules[own] - rules.truth, weights=rules.rows)
        for own in ("probability", "observed")
    )
    return *map(float, gaps), float(rules.held.mean())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    measured = held_out_rules(TABLES, seeds(10))
    by_class = [
        [*key, len(own), *summarise(own)]
        for key, own in measured.groupby(["table", "class"], sort=False)
    ]
    headings = [
        "table",
        "class",
        "rules",
        "probability too high by",
        "training precision",
        "intervals that hold",
    ]
    save_rows("probabilities", [dict(zip(headings, line, strict=True)) for line in by_class])
    print_table(headings, [*by_class, ["all", "", len(measured), *summarise(measured)]])
