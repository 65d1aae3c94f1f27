"""From a DATA argument to a table: a file, a folder of images, a built-in name or a DataFrame."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from rulemeld.data.image_folders import (
    DIGITS_PARITY,
    digits_parity,
    holds_images,
    is_meant_as_image,
    read_image_folder,
    table_of_images,
)
from rulemeld.data.reading import read_table
from rulemeld.errors import InputError, nearest, suggest
from rulemeld.logic.table import Column, Doubt, Table
from rulemeld.logic.vocabulary import Feature
from rulemeld.progress import warn_privately
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import FileMapping

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "str | Path | DataFrame | Table"

DEFAULT = "breast-cancer"
_FLAG_VALUES = {"--decimal": " (a point or a comma)", "--date-order": " (dmy, mdy or ymd)"}


def load_table(
    source: Source,
    settings: Settings,
    expected: Sequence[str] = (),
    features: Sequence[Feature] = (),
    mapping: FileMapping | None = None,
    *,
    by_model: bool = False,
    keys: Sequence[str] | None = None,
) -> Table:
    """Read one source as `read_table` does, and pass on what the reader had to guess.

    Unless a model is to judge them, doubts about a column that is not dropped are an error.
    """
    table = _find(source)
    if isinstance(table, Table) and (mapping or keys) and holds_images(table):
        raise InputError(f"{table.source} holds images, and a mapping or a key is for a table.")
    if mapping or keys or not isinstance(table, Table):
        table = read_table(
            table,
            settings.reading,
            settings.columns,
            expected=expected or [name for name in [settings.label] if name],
            features=features,
            by_model=by_model,
            keys=keys,
            mapping=mapping,
        )
    for note in table.notes:
        warn_privately("%s: %s", table.source, note)
    dropped = set(map(table.find, settings.dropped))
    for doubt in () if by_model else table.doubts:
        if doubt.name not in dropped:
            raise refusal(table, doubt)
    return table


def refusal(table: Table, doubt: Doubt) -> InputError:
    """The error for cells that can be read in two ways."""
    row = np.flatnonzero(abs(table.columns[doubt.name].values - doubt.rival.values) > 0)[:1]
    first, second = (own.take(row).cells()[0] for own in (table.columns[doubt.name], doubt.rival))
    way_on = f"Say which with {doubt.flag}{_FLAG_VALUES.get(doubt.flag, '')}."
    return InputError(f"{table.source}, {doubt.cells} may be {first} or {second}. {way_on}")


def is_built_in(source: str | Path) -> bool:
    """Whether this names a built-in data set. A file of the same name wins."""
    return str(source) in BUILT_IN and not Path(source).exists()


def _find(source: Source) -> Source:
    """Built-in data and images become tables here. Whatever else exists is left to the reader."""
    if isinstance(source, str | Path):
        path = Path(source)
        if is_built_in(source):
            return BUILT_IN[str(source)]()
        if not path.exists():
            problem = f"There is no file or folder {source}."
            if str(source) == path.stem:
                problem += f" Nor is it a built-in data set. {suggest(path.name, BUILT_IN)}"
            raise InputError(problem + nearest_file(path))
        if path.is_dir():
            return read_image_folder(path)
        if is_meant_as_image(path):
            return table_of_images([path])
    return source


def nearest_file(path: Path) -> str:
    """A sentence that offers a file of nearly this name, if there is one."""
    siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    return f" Did you mean {meant!r}?" if (meant := nearest(path.name, siblings)) else ""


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


# They come with scikit-learn, so need no download. The label is each table's last column.
BUILT_IN: dict[str, Callable[[], Table]] = {
    "breast-cancer": partial(_bundled, "breast-cancer", "diagnosis"),
    "iris": partial(_bundled, "iris", "species"),
    "wine": partial(_bundled, "wine", "cultivar"),
    "digits": partial(_bundled, "digits", "digit"),
    "even-odd": _even_odd,
    DIGITS_PARITY: digits_parity,
}
