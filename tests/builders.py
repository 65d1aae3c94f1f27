"""Small tables, vocabularies and federations for tests."""

import numpy as np

from rulemeld.logic.formulas import Condition
from rulemeld.logic.rows import Rows
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature, Vocabulary


def table(**columns):
    """Columns of numbers, or of text if any cell is a string. None is a missing cell."""

    def column(cells):
        is_text = any(isinstance(cell, str) for cell in cells)
        return Column.of_text(cells) if is_text else Column.of_numbers(cells)

    return Table("the table", {name: column(list(cells)) for name, cells in columns.items()})


def on(name):
    return Condition(name, "=", 1.0)


def off(name):
    return Condition(name, "=", 0.0)


def flags(names, classes=("no", "yes"), has_missing=False):
    features = tuple(Feature(n, "number", (0.0, 1.0), (0.0,), has_missing) for n in names)
    return Vocabulary("y", classes, features, tuple(map(on, names)))


def truth_table(names):
    """Every combination of the flags, as columns."""
    rows = np.arange(2 ** len(names))
    return {name: (rows >> digit & 1).astype(float) for digit, name in enumerate(names)}


def labelled(columns, labels, classes=2):
    return Rows(table(**columns), np.asarray(labels, int), classes)


def noisy_task(rows, seed=0, noise=0.05):
    """`age > 55 and smoker`, or `ward = icu`, with other columns and some flipped labels."""
    rng = np.random.default_rng(seed)
    age, smoker = rng.integers(20, 90, rows), rng.integers(0, 2, rows)
    ward = rng.choice(["icu", "east", "west", "north"], rows)
    sick = ((age > 55) & (smoker == 1)) | (ward == "icu")
    sick ^= rng.random(rows) < noise
    weight = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(75, 12, rows).round(1))
    label = np.where(sick, "sick", "well").tolist()
    return table(age=age, smoker=smoker, ward=ward.tolist(), weight=weight, state=label)


def write_csv(path, source):
    lines = zip(*(column.cells() for column in source.columns.values()), strict=True)
    text = [",".join(source.columns), *(",".join(cell or "" for cell in line) for line in lines)]
    path.write_text("\n".join(text) + "\n", encoding="utf-8")
    return path
