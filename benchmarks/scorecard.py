"""The scorecard beside meld and models of the pooled rows, and at a hospital left out.

pip install --no-deps fasterrisk==0.1.7 && python -m benchmarks.scorecard

Later versions of FasterRisk do not run on NumPy 2.3.
"""

import logging
import time
from collections.abc import Iterator

import pandas as pd

import rulemeld
from benchmarks.references import logistic_left_out, score_references
from benchmarks.reporting import print_table, save_rows
from benchmarks.tables import TASKS, seeds

TABLES = ("heart", "MIMIC", "V-Dem", "bank", "breast cancer", "Adult")
SEEDS = seeds(3)
PEERS = ("FasterRisk", "logistic regression", "gradient boosting", "majority class")
STRATEGIES = ("scorecard", "meld")


def measure() -> Iterator[dict[str, object]]:
    for table in TABLES:
        for seed in SEEDS:
            key = {"table": table, "seed": seed}
            for strategy in STRATEGIES:
                start = time.process_time()
                run = rulemeld.simulate(**TASKS[table].arguments(), seed=seed, strategy=strategy)
                metrics, test = run.metrics, run.metrics["test"]
                slope = test["classes"][test["event"]]["calibration_slope"]
                yield key | {
                    "method": strategy,
                    "auc": test["auc"]["value"],
                    "macro_f1": test["macro_f1"],
                    "slope": slope and slope["value"],
                    "literals": metrics["literals"],
                    "exchanges": metrics["exchanges"],
                    "seconds": time.process_time() - start,
                }
            for row in score_references(TASKS[table], seed, PEERS):
                yield key | {name: row[name] for name in ("method", "auc", "macro_f1", "literals")}


def left_out() -> Iterator[list[object]]:
    heart = TASKS["heart"]
    for strategy in STRATEGIES:
        given = heart.arguments() | {"strategy": strategy, "leave_site_out": True}
        runs = [rulemeld.simulate(**given, seed=seed).metrics["site_left_out"] for seed in SEEDS]
        found = pd.DataFrame([own["spread"]["auc"]["mean"], own["accuracy"]] for own in runs)
        yield [strategy, *found.mean()]
    found = pd.DataFrame(logistic_left_out(heart, site) for site in runs[0]["sites"])
    yield ["logistic regression", *found[["auc", "accuracy"]].mean()]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    measured = pd.DataFrame(measure())
    save_rows("scorecard", measured.to_dict("records"))
    means = measured.drop(columns=["table", "seed"]).groupby("method", sort=False).mean()
    table = measured.pivot_table("auc", "method", "table", sort=False).join(means).reset_index()
    print_table(list(table.columns), table.to_numpy().tolist())
    print_table(["left out", "AUC", "accuracy"], list(left_out()))
