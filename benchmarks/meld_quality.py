"""meld on eight tables of two classes and six of more, beside models of the pooled rows.

    python -m benchmarks.meld_quality meld|ablation|references|table

The first three measure, and save their rows. `table` prints what has been saved.
"""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import rulemeld
from benchmarks.reporting import print_table, save_rows
from benchmarks.tables import MANY_CLASSES, TASKS, seeds

SEEDS = seeds(5)
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "meld": {"meld": {}},
    "ablation": {"meld, 5 rounds": {"rounds": 5}, "lr-xfl": {"strategy": "lr-xfl"}},
}


def measure(part: str) -> Iterator[dict[str, object]]:
    for table, task in (TASKS if part == "ablation" else TASKS | MANY_CLASSES).items():
        for seed in SEEDS:
            key = {"table": table, "seed": seed}
            if part == "references":
                from benchmarks.references import score_references

                yield from (key | row for row in score_references(task, seed))
                continue
            for method, settings in VARIANTS[part].items():
                metrics = rulemeld.simulate(**task.arguments(), seed=seed, **settings).metrics
                yield key | {
                    "method": method,
                    "macro_f1": metrics["test"]["macro_f1"],
                    "accuracy": metrics["test"]["accuracy"],
                    "literals": metrics["literals"],
                    "exchanges": metrics["exchanges"],
                }
        print(f"{table} is done", file=sys.stderr)


def show(names: list[str]) -> None:
    saved = sorted((Path(__file__).parent / "results").glob("quality-*.csv"))
    measured = pd.concat(map(pd.read_csv, saved))
    means = measured[measured.table.isin(names)].groupby(["method", "table"], sort=False).mean()

    def cell(figures: pd.Series) -> str:
        size = "" if pd.isna(figures.literals) else f" ({figures.literals:.1f})"
        return f"{figures.macro_f1:.3f}{size}"

    rows = [
        [method, *(cell(row) for _, row in tables.iterrows()), cell(tables.mean())]
        for method, tables in means.groupby("method", sort=False)
    ]
    print_table(["macro-F1 (literals)", *names, "mean"], rows)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    part = sys.argv[1] if len(sys.argv) == 2 else ""
    if part not in (*VARIANTS, "references", "table"):
        sys.exit(__doc__)
    if part != "table":
        save_rows(f"quality-{part}", list(measure(part)))
    show(list(TASKS))
    show(list(MANY_CLASSES))
