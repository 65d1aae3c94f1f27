"""Synthetic rows that are weighted to fit all noisy tables so far. Searching them costs nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.rules import Rows
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature
from rulemeld.protocol.noisy import Axes, cells_of
from rulemeld.strategies.bounded.columns import Floats, Histogram, levels_of

_ROWS = 8000
_SWEEPS = 15


class _Fitted(NamedTuple):
    """A noisy `(cells, classes)` table, and each synthetic row's place in it.

    The rows' weights have a log factor for each cell, and one for each cell and class.
    """

    places: NDArray[np.intp]
    counts: Floats
    sd: float
    factors: tuple[Floats, Floats]


class Synthetic:
    """At first the columns are independent within a class."""

    def __init__(self, histograms: Sequence[Histogram], rng: np.random.Generator) -> None:
        members = histograms[0].counts.sum(axis=0)
        each = _ROWS // len(members)
        labels, steps = np.repeat(np.arange(len(members)), each), (np.arange(each) + 0.5) / each
        columns = {}
        for feature, counts in histograms:
            levels = [n.cumsum().searchsorted(rng.permutation(steps) * n.sum()) for n in counts.T]
            columns[feature.name] = _column(feature, np.concatenate(levels), rng)
        self.rows = Rows(Table("", columns), labels, len(members))
        self.weights = members[labels] / each
        self._tables: list[_Fitted] = []

    def fit(self, axes: Axes, counts: Floats, sd: float) -> None:
        """Take in one more table. This is proportional fitting, damped by the noise."""
        places = cells_of(self.rows, axes) * self.rows.classes + self.rows.labels
        self._tables.append(_Fitted(places, counts, sd, (0 * counts[:, :1], 0 * counts)))
        for _ in range(_SWEEPS):
            for table in self._tables:
                for factors in table.factors:
                    self._step(table, factors)

    def _step(self, table: _Fitted, factors: Floats) -> None:
        """One of Gauss and Newton's, with a standard normal prior on each log factor."""
        shape = table.counts.shape
        now = np.bincount(table.places, self.weights, table.counts.size).reshape(shape)
        trust = now / (table.sd**2 + now / 4)
        pull, stiffness = (
            (trust * own).reshape(*factors.shape, -1).sum(axis=-1)
            for own in (table.counts - now, now)
        )
        step = ((pull - factors) / (stiffness + 1)).clip(-1, 1)
        factors += step
        self.weights = self.weights * np.exp(np.broadcast_to(step, shape)).ravel()[table.places]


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
