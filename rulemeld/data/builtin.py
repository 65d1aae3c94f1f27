"""Data sets that need no download: they come with scikit-learn."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from rulemeld.data.image_folders import digits_parity
from rulemeld.logic.table import Column, Table

DEFAULT = "breast-cancer"


def _bundled(name: str, label: str) -> Table:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    columns = {
        re.sub(r"\W+", "_", heading).strip("_"): Column.of_numbers(values)
        for heading, values in zip(bunch.feature_names, bunch.data.T, strict=True)
    }
    classes = Column.of_text(str(bunch.target_names[target]) for target in bunch.target)
    return Table(name, {**columns, label: classes})


def _even_odd() -> Table:
    """LR-XFL's MNIST task with perfect concepts: which digit it is, one-hot, and its parity."""
    from sklearn.datasets import load_digits

    digits = load_digits().target
    columns = {f"digit_{digit}": Column.of_numbers(digits == digit) for digit in range(10)}
    parity = Column("text", (digits % 2).astype(np.int32), ("even", "odd"))
    return Table("even-odd", {**columns, "parity": parity})


# The label is each table's last column.
BUILT_IN: dict[str, Callable[[], Table]] = {
    "breast-cancer": partial(_bundled, "breast-cancer", "diagnosis"),
    "iris": partial(_bundled, "iris", "species"),
    "wine": partial(_bundled, "wine", "cultivar"),
    "digits": partial(_bundled, "digits", "digit"),
    "even-odd": _even_odd,
    "digits-parity": digits_parity,
}
