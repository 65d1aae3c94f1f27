"""A site holds its columns against all sites' together, to find its own habits of recording.

A site with other classes than the rest has other values too. So a difference counts only as far as
no mix of classes could explain it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.conform import recode
from rulemeld.data.features import FEW_VALUES
from rulemeld.data.plausibility import (
    FAR_RATIO,
    Values,
    is_proportional,
    is_rescaled,
    missing_codes,
    quartiles_of,
    surprise,
)
from rulemeld.learners.base import Handlers, Site
from rulemeld.protocol.columns import CompareColumns, CountMissing, Habit, Habits, Sort
from rulemeld.protocol.queries import Counted, Part

_BAR = 12  # in log-likelihood, which chance passes about once in a million comparisons
_MISSING_GAP = 1 / 3
_IMAGINARY_ROWS = 10
_LEAST_ROWS = 10
_ENOUGH_ROWS = 5000  # rows are in no order, so the first are a sample
_LEAST_SHARE = 0.002  # which the pooled points can still show


@dataclass(frozen=True)
class Standing:
    """A site's rows by class, those of all sites, and the site's people for each of its rows."""

    own: NDArray[Any]
    pooled: NDArray[Any]
    people_per_row: float

    def missing_habit(self, own: NDArray[Any], pooled: NDArray[Any]) -> Habit | None:
        """Compare the missing cells, which are counted by class, with the other sites'."""
        rows, rates = self.own.sum(), own / np.maximum(self.own, 1)
        elsewhere = np.maximum(pooled - own, 0) + _IMAGINARY_ROWS * rates
        others = np.maximum(self.pooled - self.own, 0) + _IMAGINARY_ROWS
        share, expected = own.sum() / rows, self.own @ (elsewhere / others) / rows
        people = min(rows, others.sum()) * self.people_per_row
        if abs(share - expected) < _MISSING_GAP:
            return None
        if surprise(share, expected, people) > _BAR:
            return "missing"
        return "recorded" if surprise(1 - share, 1 - expected, people) > _BAR else None

    def ceiling(self, elsewhere: float) -> float:
        """The greatest share here of what has this share elsewhere, if only classes differ."""
        others = np.maximum(self.pooled - self.own, 1e-6)
        order = np.argsort(others / np.maximum(self.own, 1e-9))
        there, here = (np.append(0, n[order].cumsum() / n.sum()) for n in (others, self.own))
        return float(np.interp(elsewhere, there, here))


class Comparison:
    """A site's values of one column, beside `points` that each stand for as many of all `rows`.

    Text is given by its position among the categories.
    """

    def __init__(self, values: Values, points: Values, rows: int, standing: Standing) -> None:
        self._values, self._points, self._standing = values[:_ENOUGH_ROWS], points, standing
        self._weight = len(values) / max(rows, len(values) + 1)
        self._others = rows - len(values)
        self._people = min(len(self._values), self._others) * standing.people_per_row

    def habit(self, sort: Sort) -> Habit | None:
        """What is plainly different about this site's values, if anything is."""
        if self._people < _LEAST_ROWS:
            return None
        distinct = np.unique(self._values)
        if len(distinct) == 1:
            return "constant" if self._is_peculiar(distinct, 0.2) else None
        if sort == "date":
            return None
        if sort != "text" and self._has_missing_code():
            return "missing code"
        if sort == "text" or len(distinct) <= FEW_VALUES:
            return "coding" if self._is_recoded(distinct, sort) else None
        return "scale" if self._is_rescaled() else None

    def _has_missing_code(self) -> bool:
        codes = list(missing_codes(self._values))
        rest = self._values[~np.isin(self._values, codes)]
        for code in codes:  # the points lie on a grid, and so only near the code
            gap = np.abs(rest - code).min() / 2
            here, there = self._shares(code - gap, code + gap)
            if self._stands_out(here, there, 0.4):
                return True
        return False

    def _is_recoded(self, distinct: Values, sort: Sort) -> bool:
        """It has values of its own, in place of the others'. Too few others cannot show that."""
        is_lacking = ~np.isin(self._points, distinct)
        if self._weight > 0.85 or is_lacking.mean() < 0.02:
            return False
        if sort == "flag" and distinct[0] > 0:
            return self._is_peculiar(distinct[1:], 0.9)
        if sort == "text" and is_lacking.mean() > 0.5 and self._is_peculiar(distinct, 0.4):
            return True
        are_few = len(np.unique(self._points)) <= 2 * FEW_VALUES
        return are_few and any(self._is_peculiar(value, 0.05) for value in distinct[:, np.newaxis])

    def _is_rescaled(self) -> bool:
        own = quartiles_of(self._values)
        sizes, pooled = (np.sort(np.abs(v[v != 0])) for v in (self._values, self._points))
        start, stop = np.quantile(sizes, [0.1, 0.9])
        if own is None or len(pooled) < _LEAST_ROWS or start <= np.median(pooled) <= stop:
            return False
        # The others' quartiles, from what is left of the points once this site's rows are out.
        weight = self._weight * len(sizes) / len(self._values) * len(self._points) / len(pooled)
        below = [v.searchsorted(pooled, "right") / len(v) for v in (pooled, sizes)]
        left = np.maximum.accumulate(below[0] - weight * below[1])
        lower, median, upper = pooled[left.searchsorted(left[-1] * np.array([0.25, 0.5, 0.75]))]
        overlap = np.diff(np.interp([start, stop], pooled, left, left=0))[0] / max(left[-1], 1e-9)
        is_far = max(own[1] / median, median / own[1]) >= FAR_RATIO  # then some may be like it
        is_apart = self._stands_out(0.8, overlap, 0.45 if is_far else 0.12, len(sizes))
        # Sicker patients are the others' tail, which spreads less than another unit would make it.
        far = lower if own[1] > median else upper  # the half that no site like this one reaches
        least, most = sorted((far, median**2 / far))
        may_be_tail = overlap > 0.02 and not is_proportional(own, (least, median, most))
        return is_apart and not may_be_tail and is_rescaled(own, (lower, median, upper))

    def _is_peculiar(self, values: Values, ratio: float) -> bool:
        here, pooled = (np.isin(v, values).mean() for v in (self._values, self._points))
        return self._stands_out(here, self._elsewhere(here, pooled), ratio)

    def _shares(self, low: float, high: float) -> tuple[float, float]:
        here, pooled = (((v >= low) & (v <= high)).mean() for v in (self._values, self._points))
        return here, self._elsewhere(here, pooled)

    def _elsewhere(self, here: float, pooled: float) -> float:
        return (pooled - self._weight * here) / (1 - self._weight)

    def _stands_out(self, here: float, there: float, ratio: float, rows: int | None = None) -> bool:
        """Whether the others have at most `ratio` times this share, and not by class or chance."""
        possible = self._standing.ceiling(max(there, 0) + max(_LEAST_SHARE, 1 / self._others))
        people = self._people * (1 if rows is None else rows / len(self._values))
        return bool(there <= ratio * here and surprise(here, possible, people) > _BAR)


def count_missing(
    site: Site, classes: tuple[str, ...], columns: tuple[str, ...], part: Part = "train"
) -> NDArray[np.intp]:
    """The answer to `CountMissing`."""
    if part == "all":  # without copying every column to stack the two
        tested = count_missing(site, classes, columns, "test") * site.data.own_test
        return count_missing(site, classes, columns) + tested
    labels = recode(site.column(site.data.label, part), classes).values
    parts = [labels, *(labels[site.column(name, part).missing] for name in columns)]
    return np.column_stack([np.bincount(part, minlength=len(classes) + 1)[:-1] for part in parts])


def _count_missing(site: Site, query: CountMissing) -> Counted:
    return Counted.of(count_missing(site, query.classes, query.columns, query.part))


def _compare_columns(site: Site, query: CompareColumns) -> Habits:
    own, pooled = count_missing(site, query.classes, query.columns).T, query.arrays["missing"].T
    if own[0].sum() < max(_LEAST_ROWS, site.config.settings.min_count):
        return Habits(habits={})
    standing, habits = Standing(own[0], pooled[0], site.data.people_per_row), {}
    for position, (name, sort) in enumerate(zip(query.columns, query.sorts, strict=True)):
        column = site.column(name)
        if sort == "text":
            column = recode(column, query.categories[name])
        values = column.values[~column.missing].astype(float, copy=False)
        rows = int(pooled[0].sum() - pooled[1 + position].sum())
        comparison = Comparison(values, query.arrays["points"][position], rows, standing)
        habit = standing.missing_habit(own[1 + position], pooled[1 + position])
        if habit := habit or comparison.habit(sort):
            habits[name] = habit
    return Habits(habits=habits)


HANDLERS: Handlers = {CountMissing: _count_missing, CompareColumns: _compare_columns}
