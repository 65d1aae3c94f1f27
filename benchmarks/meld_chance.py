"""meld where there is nothing or little to find, and where every site is honest.

python -m benchmarks.meld_chance [noise] [hospitals]
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import rulemeld
from benchmarks.reporting import print_table, run_parts
from benchmarks.tables import data_folder, seeds

SEEDS = seeds(20)
ROWS = 5000
LABELS: dict[str, Callable[[Any, Any], Any]] = {
    "noise, 0.5%": lambda x, luck: luck < 0.005,
    "noise, 50%": lambda x, luck: luck < 0.5,
    "x0 > 1.47 and x1 > 1.47, 0.5%": lambda x, luck: (x[0] > 1.47) & (x[1] > 1.47),
}


def _summary(name: str, runs: list[rulemeld.Run]) -> list[object]:
    return [
        name,
        sum(len(run.rules) > 1 for run in runs),
        sum(len(run.history["set_aside"]) for run in runs),
        np.mean([run.metrics["test"]["macro_f1"] for run in runs]),
    ]


def _print(rows: list[list[object]]) -> None:
    print_table(["", f"runs with rules, of {len(SEEDS)}", "sites set aside", "macro-F1"], rows)


def noise() -> None:
    """Ten normal columns and five of three categories, at ten sites."""

    def run(label: Callable[[Any, Any], Any], seed: int) -> rulemeld.Run:
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(10, ROWS)).round(2)
        words = {f"w{n}": rng.choice(list("abc"), ROWS) for n in range(5)}
        frame = pd.DataFrame(x.T).add_prefix("x").assign(**words, y=label(x, rng.random(ROWS)))
        return rulemeld.simulate(frame, seed=seed)

    _print([_summary(name, [run(y, seed) for seed in SEEDS]) for name, y in LABELS.items()])


def hospitals() -> None:
    """The original heart files, whose five grades of disease the hospitals use very differently."""
    files = sorted(data_folder().glob("heart/processed.*.data"))
    _print([_summary("five classes", [rulemeld.simulate(files, seed=seed) for seed in SEEDS])])


if __name__ == "__main__":
    run_parts(__doc__, noise, hospitals)
