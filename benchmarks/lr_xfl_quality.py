"""LR-XFL and its baselines on the paper's two tables, with clean and with shuffled sites.

python -m benchmarks.lr_xfl_quality
"""

import logging

import pandas as pd

import rulemeld
from benchmarks.reporting import print_table, save_rows
from benchmarks.tables import TASKS

SEEDS = range(10)
FIGURES = (
    "model_accuracy",
    "rule_accuracy",
    "rule_fidelity",
    "accuracy",
    "macro_f1",
    "majority_accuracy",
)
RUNS = [
    *(
        (table, strategy, 0)
        for table in ("V-Dem", "MIMIC")
        for strategy in ("lr-xfl", "fedavg-logic", "ddt", "centralised")
    ),
    ("V-Dem", "lr-xfl", 0.8),
    ("V-Dem", "fedavg-logic", 0.8),
]


def main() -> None:
    logging.disable(logging.WARNING)
    rows = []
    for table, strategy, noisy in RUNS:
        for seed in SEEDS:
            settings = {"strategy": strategy, "noisy_sites": noisy, "seed": seed}
            metrics = rulemeld.simulate(**TASKS[table].arguments(), **settings).metrics
            figures = {name: metrics["test"][name] for name in FIGURES}
            rows.append({"table": table, **settings, **figures, "literals": metrics["literals"]})
    save_rows("lr-xfl", rows)
    keys = ["table", "strategy", "noisy_sites"]
    means = pd.DataFrame(rows).drop(columns="seed").groupby(keys, sort=False, as_index=False).mean()
    print_table(list(means.columns), means.to_numpy().tolist())


if __name__ == "__main__":
    main()
