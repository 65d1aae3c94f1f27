"""Ways to spread one table's rows over simulated sites, and to pool them again."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.schema import common_order
from rulemeld.logic.table import Column, Table

RowNumbers = NDArray[np.intp]


def iid(rows: int, sites: int, rng: np.random.Generator) -> list[RowNumbers]:
    return [np.sort(part) for part in np.array_split(rng.permutation(rows), sites)]


def dirichlet(
    classes: NDArray[np.integer], sites: int, alpha: float, rng: np.random.Generator
) -> list[RowNumbers]:
    """Share out each class in Dirichlet proportions. Every site gets at least one row."""
    owners = np.empty(len(classes), np.intp)
    for label in np.unique(classes):
        members = np.flatnonzero(classes == label)
        owners[members] = rng.choice(sites, len(members), p=rng.dirichlet([alpha] * sites))
    for empty in np.flatnonzero(np.bincount(owners, minlength=sites) == 0):
        owners[rng.choice(np.flatnonzero(owners == np.bincount(owners).argmax()))] = empty
    return group_rows(owners, sites)


def group_rows(owners: NDArray[np.integer], groups: int) -> list[RowNumbers]:
    sizes = np.bincount(owners, minlength=groups)
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(sizes)[:-1])


def pool(tables: Sequence[Table], source: str) -> Table:
    """Stack tables that have the same columns, under the first one's names."""
    if len(tables) == 1:
        return tables[0]
    columns = {
        name: _stack([table.columns[table.require(name)] for table in tables])
        for name in tables[0].columns
    }
    return Table(source, columns)


def _stack(parts: Sequence[Column]) -> Column:
    kinds = {part.kind for part in parts if not part.missing.all()}
    if len(kinds) == 1 and "text" not in kinds:
        values = [np.where(part.missing, np.nan, part.values) for part in parts]
        order = common_order(part.date_order for part in parts)
        return Column(kinds.pop(), np.concatenate(values), date_order=order)
    positions: dict[str, int] = {}
    codes = []
    for text in map(Column.as_text, parts):
        renumbered = [positions.setdefault(name, len(positions)) for name in text.names]
        codes.append(np.array([*renumbered, -1], np.int32)[text.values])
    return Column("text", np.concatenate(codes), tuple(positions))
