"""Synthetic rows that are weighted to fit all noisy tables so far. Searching them costs nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.metrics import Floats
from rulemeld.logic.rows import Rows
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature
from rulemeld.protocol.noisy import Axes, cells_of
from rulemeld.strategies.bounded.columns import Histogram, levels_of

_ROWS = 5000
_SWEEPS = 12
_FLOOR = 0.01  # of a class, which may be like any other: columns are not really independent


class _Fitted(NamedTuple):
    """A noisy `(cells, classes)` table, and each synthetic row's cell in it.

    The rows' weights have a log factor for each cell, and one for each cell and class.
    """

    cells: NDArray[np.intp]
    counts: Floats
    sd: float
    factors: tuple[Floats, Floats]


class Synthetic:
    """Each row has a weight for each class: `(rows, classes)`.

    Every class gives as many rows. At first the columns are independent within a class.
    """

    def __init__(self, histograms: Sequence[Histogram], rng: np.random.Generator) -> None:
        members = histograms[0].counts.sum(axis=0)
        each = _ROWS // len(members)
        steps, columns, likelihoods = (np.arange(each) + 0.5) / each, {}, np.ones(1)
        for feature, counts in histograms:
            shares = counts / counts.sum(axis=0)
            levels = np.concatenate(
                [n.cumsum().searchsorted(rng.permutation(steps)) for n in shares.T]
            )
            columns[feature.name] = _column(feature, levels, rng)
            likelihoods = likelihoods * shares[levels]
        self.rows = Rows(Table("", columns))
        weights = likelihoods / likelihoods.sum(axis=1, keepdims=True) + _FLOOR / len(members)
        self.weights = weights * members / weights.sum(axis=0)
        self._tables: list[_Fitted] = []

    def fit(self, axes: Axes, counts: Floats, sd: float) -> None:
        """Take in one more table. This is proportional fitting, damped by the noise."""
        cells = cells_of(self.rows, axes)
        self._tables.append(_Fitted(cells, counts, sd, (0 * counts[:, :1], 0 * counts)))
        for _ in range(_SWEEPS):
            for table in self._tables:
                for factors in table.factors:
                    self._step(table, factors)

    def _step(self, table: _Fitted, factors: Floats) -> None:
        """One of Gauss and Newton's, with a standard normal prior on each log factor."""
        now = summed(table.cells, self.weights, len(table.counts))
        trust = now / (table.sd**2 + now / 4)
        pull, stiffness = (
            (trust * part).reshape(*factors.shape, -1).sum(axis=-1)
            for part in (table.counts - now, now)
        )
        step = ((pull - factors) / (stiffness + 1)).clip(-1, 1)
        factors += step
        self.weights = self.weights * np.exp(step)[table.cells]


def summed(cells: NDArray[np.intp], weights: Floats, size: int = 0) -> Floats:
    """Add up the `(rows, classes)` weights in each cell."""
    return np.column_stack([np.bincount(cells, column, size) for column in weights.T])


def _column(feature: Feature, levels: NDArray[np.intp], rng: np.random.Generator) -> Column:
    """A cell on each of these levels. Within its bin, a number may lie anywhere."""
    is_missing = levels == len(levels_of(feature))
    if feature.kind == "category":
        return Column("text", np.where(is_missing, -1, levels), tuple(map(str, feature.values)))
    if feature.values:
        return Column.of_numbers(np.where(is_missing, np.nan, levels))
    cuts = np.array(feature.cuts)
    reach = (cuts[-1] - cuts[0]) / len(cuts) or 1
    edges = np.concatenate([[cuts[0] - reach], cuts, [cuts[-1] + reach, np.nan]])
    return Column.of_numbers(edges[levels + 1] - np.diff(edges)[levels] * rng.random(len(levels)))
