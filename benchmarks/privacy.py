"""meld under an epsilon, with the noise added at four sites, beside a tree that is not private.

python -m benchmarks.privacy
"""

import logging
from collections.abc import Iterator

import pandas as pd
from sklearn.metrics import f1_score

import rulemeld
from benchmarks.references import score_references
from benchmarks.reporting import print_table, save_rows
from benchmarks.tables import MANY_CLASSES, TASKS, seeds
from rulemeld.data.partitions import load_datasets, name_sources, pool_sites
from rulemeld.settings.loading import load_settings

TABLES = [
    "heart",
    "cmc",
    "car",
    "MIMIC",
    "segment",
    "bank",
    "page_blocks",
    "mushroom",
    "nursery",
    "Adult",
]
SEEDS = seeds(5)


def measure() -> Iterator[dict[str, object]]:
    """The score is exact, on the test rows. `told` is the noisy one that the run reports."""
    for table in TABLES:
        task = (TASKS | MANY_CLASSES)[table]
        for seed in SEEDS:
            given, key = (
                task.arguments() | {"seed": seed, "sites": 4},
                {"table": table, "seed": seed},
            )
            settings = load_settings(**given, epsilon=1)
            test = pool_sites(load_datasets(name_sources(settings.data), settings), "").test
            for epsilon in (1, 2, 4):
                run = rulemeld.simulate(**given, epsilon=epsilon)
                truth = test.columns[task.label].cells()
                predicted = run.predict(test, check=False).prediction.astype(str)
                yield key | {
                    "method": f"epsilon {epsilon}",
                    "macro_f1": f1_score(truth, predicted, average="macro"),
                    "told": run.metrics["test"]["macro_f1"],
                    "literals": run.metrics["literals"],
                    "exchanges": run.metrics["exchanges"],
                }
            for row in score_references(task, seed, ("depth-4 tree", "majority class")):
                yield key | {name: row[name] for name in ("method", "macro_f1", "literals")}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    measured = pd.DataFrame(measure())
    save_rows("privacy", measured.to_dict("records"))
    scores = measured.pivot_table("macro_f1", "method", "table", sort=False)
    means = measured.groupby("method")[["macro_f1", "told", "literals", "exchanges"]].mean()
    table = scores.join(means).reset_index()
    print_table(list(table.columns), table.to_numpy().tolist())
