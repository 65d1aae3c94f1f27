"""Lay out a joint table, read from it which literals hold in which cells, and smooth it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import LOWER_BOUNDS, UPPER_BOUNDS, Condition
from rulemeld.logic.rows import Rows
from rulemeld.logic.rules import Rule
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.protocol.searching import Axis

_FEW_VALUES = 8  # with no more, an axis also offers `=` for every value that it can decide

_PULL = 0.5  # the most that smoothing moves a table towards its logistic model
_RIDGE = 2.0
_NEWTON_STEPS = 6
_MOST_PAIRS = 400
_USUAL_MISFIT = 1.5  # above 1, since the table's cuts were chosen by the same rows


class ColumnAxis(NamedTuple):
    """One column's axis. `truth` says on which levels each literal holds: `(literals, levels)`."""

    cuts: frozenset[Condition]
    clauses: Axis
    literals: tuple[Condition, ...]
    truth: NDArray[np.bool_]


@lru_cache(maxsize=4096)
def column_axis(feature: Feature, cuts: frozenset[Condition]) -> ColumnAxis:
    """The axis with the fewest levels that decides these conditions, and all that it decides."""
    name = feature.name
    examples = Rows(Table("", {name: _examples(feature, cuts)}))
    column = examples.table.columns[name]
    values: Any = {c.value for c in cuts if c.op in ("=", "!=")}
    uppers = {c.negated() if c.op in LOWER_BOUNDS else c for c in cuts}
    tests = [
        *(Condition(name, "=", value) for value in sorted(values)),
        *sorted((c for c in uppers if c.op in UPPER_BOUNDS), key=lambda c: (c.value, c.op)),
        Condition(name, "is present"),
    ]
    used, first, levels = np.unique(
        examples.first_match([(test,) for test in tests]), return_index=True, return_inverse=True
    )
    codes: Any = feature.values if len(feature.values) <= _FEW_VALUES else ()
    plain = [Condition(name, "=", value) for value in codes]
    plain += [Condition(name, "is missing")] * feature.tests_missing
    negated = [c.negated() for c in (*plain, *cuts) if c.op != "=" or not feature.is_binary]
    offered = sorted({*plain, *cuts, *negated})
    truths = {literal: literal.holds(column) for literal in offered}
    decided = {c: on[first] for c, on in truths.items() if (on[first][levels] == on).all()}
    clauses = tuple((tests[position],) for position in used[:-1])
    return ColumnAxis(cuts, clauses, tuple(decided), np.array(list(decided.values())))


def _examples(feature: Feature, cuts: Iterable[Condition]) -> Column:
    """A cell of each kind that the conditions can tell apart."""
    if feature.kind == "category":
        names = (*map(str, feature.values), *[""] * feature.has_others)
        return Column("text", np.arange(-feature.has_missing, len(names)), names)
    points = np.array([cut.value for cut in cuts if cut.value is not None] or [0], float)
    around = [points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)]
    numbers = np.array(feature.values, float) if feature.values else np.concatenate(around)
    return Column.of_numbers(np.append(numbers, [np.nan] * feature.has_missing))


class Cells(NamedTuple):
    """A joint table's occupied cells, with their rows by line: `(cells, lines)`.

    `truth` is `(literals + frozen rules, cells)`. A frozen rule holds where it is the first of them
    to match, so they must all stay, and in their order.
    """

    counts: NDArray[Any]
    literals: tuple[Condition, ...]
    frozen: tuple[Rule, ...]
    truth: NDArray[np.bool_]


@dataclass(frozen=True)
class Plan:
    """A table's axes: one for each column, and one for the rules whose cuts do not fit."""

    vocabulary: Vocabulary
    frozen: tuple[Rule, ...]
    columns: Mapping[str, ColumnAxis] = field(default_factory=dict)

    def adding(self, conditions: Iterable[Condition]) -> "Plan":
        """The plan that decides these conditions too."""
        columns = dict(self.columns)
        for condition in conditions:
            name = condition.column
            cuts = columns[name].cuts if name in columns else frozenset()
            columns[name] = column_axis(self.vocabulary.by_name[name], cuts | {condition})
        return Plan(self.vocabulary, self.frozen, columns)

    def thawing(self, rule: Rule) -> "Plan":
        """The plan in which a frozen rule has its own cuts instead."""
        rest = tuple(other for other in self.frozen if other != rule)
        return Plan(self.vocabulary, rest, self.columns).adding(rule.clause)

    @cached_property
    def size(self) -> int:
        """How many cells the table has."""
        return (len(self.frozen) + 1) * prod(len(a.clauses) + 1 for a in self.columns.values())

    @property
    def axes(self) -> tuple[Axis, ...]:
        """What the sites are asked."""
        frozen = tuple(rule.clause for rule in self.frozen)
        return frozen, *(axis.clauses for axis in self.columns.values())

    def blurred(self, counts: NDArray[Any], share: float) -> NDArray[Any]:
        """What `(cells,)` counts become if each column gives that share of rows another level."""
        table = counts.reshape([len(axis) + 1 for axis in self.axes]).astype(float)
        moved = np.zeros_like(table)
        for axis, levels in list(enumerate(table.shape))[1:]:
            moved += (table.sum(axis, keepdims=True) - levels * table) / max(levels - 1, 1)
        return np.maximum(table + share * moved, 0).ravel()

    def read(self, counts: NDArray[Any]) -> Cells:
        """Keep the occupied cells of the summed `(cells, lines)` table."""
        occupied = np.unique(np.flatnonzero(counts) // counts.shape[1])
        first, *levels = np.unravel_index(occupied, [len(axis) + 1 for axis in self.axes])
        axes = self.columns.values()
        truth: Sequence[NDArray[np.bool_]] = [
            *(axis.truth[:, level] for axis, level in zip(axes, levels, strict=True)),
            np.arange(len(self.frozen))[:, np.newaxis] == first,
        ]
        literals = tuple(literal for axis in axes for literal in axis.literals)
        return Cells(counts[occupied], literals, self.frozen, np.concatenate(truth))


def smoothed(cells: Cells) -> Cells:
    """Pull a table of two classes towards what its conditions say one at a time.

    Weighting leaves few rows' worth of evidence, and a list that fits their accidents fails at the
    next site. A logistic model of the conditions has far less room for accidents. The more that
    pairs of conditions add to the model, the less it pulls.
    """
    if cells.counts.shape[1] != 2 or len(cells.truth) < 2:
        return cells
    inputs = np.column_stack([cells.truth.T, np.ones(len(cells.counts))])
    rows, first = cells.counts.sum(axis=1), cells.counts[:, 0]
    ridge = np.diag(np.append(np.full(len(cells.truth), _RIDGE), 1e-6))
    weights, fitted = np.zeros(len(ridge)), np.full(len(rows), 0.5)
    for _ in range(_NEWTON_STEPS):
        curvature = (inputs.T * (rows * fitted * (1 - fitted))) @ inputs
        slope = inputs.T @ (first - rows * fitted) - ridge @ weights
        weights += np.linalg.solve(curvature + ridge, slope)
        fitted = 1 / (1 + np.exp(-(inputs @ weights).clip(-30, 30)))

    # Score tests of the pairs, less what the single conditions explain. By chance they average 1.
    variances = rows * fitted * (1 - fitted)
    left, right = np.triu_indices(len(cells.truth), 1)
    some = slice(None, None, ceil(len(left) / _MOST_PAIRS))
    pairs = inputs[:, left[some]] * inputs[:, right[some]]
    weighted = inputs.T * variances
    pairs -= inputs @ np.linalg.solve(weighted @ inputs + ridge / 1000, weighted @ pairs)
    misfit = (((first - rows * fitted) @ pairs) ** 2).sum() / ((variances @ pairs**2).sum() + 1e-9)
    pull = _PULL * (_USUAL_MISFIT / max(misfit, _USUAL_MISFIT)) ** 2
    expected = rows[:, np.newaxis] * np.column_stack([fitted, 1 - fitted])
    return cells._replace(counts=(1 - pull) * cells.counts + pull * expected)
