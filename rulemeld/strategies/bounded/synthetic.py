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

ROWS = 8000
SWEEPS = 15
SPREAD = 1.0  # of the logarithm of a cell's factor, before its table is seen
SHARED = 1.0
PAIR = 0.5


class _Fitted(NamedTuple):
    """A noisy table, each synthetic row's place in it, and the log factors that make them fit."""

    places: NDArray[np.intp]
    counts: Floats
    sd: float
    factors: Floats
    shared: Floats


class Synthetic:
    """At first the columns are independent within a class."""

    def __init__(self, histograms: Sequence[Histogram], members: Floats, rng: np.random.Generator):
        each = ROWS // len(members)
        labels = np.repeat(np.arange(len(members)), each)
        columns = {}
        for feature, counts, _ in histograms:
            steps = (np.arange(each) + 0.5) / each
            levels = (
                own.cumsum().searchsorted(rng.permutation(steps) * own.sum()) for own in counts.T
            )
            columns[feature.name] = _column(feature, np.concatenate(list(levels)), rng)
        self.rows = Rows(Table("", columns), labels, len(members))
        self.weights = members[labels] / each
        self._tables: list[_Fitted] = []

    def count(self, axes: Axes, size: int) -> Floats:
        """The weighted rows of a table with so many cells: `(cells, classes)`."""
        classes = self.rows.classes
        return np.bincount(self._places(axes), self.weights, size * classes).reshape(-1, classes)

    def add(self, axes: Axes, counts: Floats, sd: float) -> None:
        """Take note of a noisy `(cells, classes)` table."""
        places = self._places(axes)
        self._tables.append(
            _Fitted(places, counts, sd, np.zeros(counts.shape), np.zeros((len(counts), 1)))
        )

    def fit(self) -> None:
        """Proportional fitting, damped by the noise: Gauss-Newton steps on one table at a time."""
        for _ in range(SWEEPS):
            for places, counts, sd, factors, shared in self._tables:
                for own, spread in ((shared, SHARED), (factors, SPREAD)):
                    now = np.bincount(places, self.weights, counts.size).reshape(counts.shape)
                    trust = now / (sd**2 + now / 4)
                    pull, stiffness = trust * (counts - now), trust * now
                    if own is shared:
                        pull, stiffness = (a.sum(axis=1, keepdims=True) for a in (pull, stiffness))
                    step = ((pull - own / spread**2) / (stiffness + 1 / spread**2)).clip(-1, 1)
                    own += step
                    self.weights = (
                        self.weights * np.exp(np.broadcast_to(step, counts.shape)).ravel()[places]
                    )

    def _places(self, axes: Axes) -> NDArray[np.intp]:
        return cells_of(self.rows, axes) * self.rows.classes + self.rows.labels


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
