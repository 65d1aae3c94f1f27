"""The public tables that the benchmarks use, found through RULEMELD_DATA."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sweeps.prepare import cub_shaped


def seeds(count: int) -> range:
    """Seeds on which no constant was chosen. Tune on others."""
    return range(5000, 5000 + count)


class Task(NamedTuple):
    """A file pattern or a built-in name, its label, and the columns that leak the label."""

    pattern: str
    label: str
    drop: tuple[str, ...] = ()

    def arguments(self) -> dict[str, Any]:
        """Return keyword arguments for `rulemeld.simulate`."""
        files = sorted(map(str, data_folder().glob(self.pattern))) if "/" in self.pattern else None
        return {"data": files or [self.pattern], "label": self.label, "drop": self.drop}


TASKS = {
    "heart": Task("heart/*.csv", "disease"),
    "MIMIC": Task("mimic/mimic_paper90.csv", "died"),
    "V-Dem": Task("vdem/vdem_paper14.csv", "electoral_democracy"),
    "tic-tac-toe": Task("tables/tic-tac-toe.data", "c10"),
    "mushroom": Task("tables/agaricus-lepiota.data", "c1"),
    "bank": Task("tables/bank.csv", "y", ("duration",)),
    "Adult": Task("tables/adult.data", "c15"),
    "breast cancer": Task("breast-cancer", "diagnosis"),
}
MANY_CLASSES = {
    name: Task(f"tables/{name}.csv", "class")
    for name in ("vehicle", "segment", "car", "cmc", "page_blocks", "nursery")
}


def data_folder() -> Path:
    if not os.environ.get("RULEMELD_DATA"):
        sys.exit("Set RULEMELD_DATA to the folder that docs/data.md describes.")
    return Path(os.environ["RULEMELD_DATA"])


def cub_table() -> pd.DataFrame:
    return cub_shaped(pd.read_csv(data_folder() / "cub/cub108_per_class.csv"))
