"""Cut every column into bins, so that one histogram gives the counts of all its conditions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import LOWER_BOUNDS, Condition
from rulemeld.logic.table import Table
from rulemeld.logic.vocabulary import Feature, Vocabulary


class _Literal(NamedTuple):
    """It holds in the bins from `start` up to `stop`, except those from `gap` up to `gap_stop`."""

    condition: Condition
    start: int
    stop: int
    gap: int = 0
    gap_stop: int = 0


class Bins:
    """Each column has a run of bins, the last of which is for missing cells if it has any.

    `families` gives the conditions that differ only in their cut point the same number.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        bounds: dict[str, set[Condition]] = {feature.name: set() for feature in vocabulary.features}
        for concept in vocabulary.concepts:
            if concept.is_bound:
                bounds[concept.column].add(
                    concept if concept.op in LOWER_BOUNDS else concept.negated()
                )
        self.size = 0
        self._columns: list[tuple[Feature, NDArray[np.float64], int, int]] = []
        literals: list[_Literal] = []
        for feature in vocabulary.features:
            cuts = {Condition(feature.name, ">", cut) for cut in feature.cuts}
            ordered = sorted(bounds[feature.name] | cuts, key=_edge)
            edges = np.array([_edge(bound) for bound in ordered])
            stop = self.size + 1 + len(feature.values if feature.kind == "category" else edges)
            self._columns.append((feature, edges, self.size, stop))
            literals += _literals(feature, ordered, edges, self.size, stop)
            self.size = stop + feature.has_missing
        self.conditions = [literal.condition for literal in literals]
        self._ranges = np.array([literal[1:] for literal in literals], np.intp).reshape(-1, 4).T
        self._with_gap = np.flatnonzero(self._ranges[3])
        keys = [(c.column, c.op) if c.is_bound else c for c in self.conditions]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.families = np.array([numbers[key] for key in keys], np.intp)

    def locate(self, table: Table) -> NDArray[np.integer]:
        """Return each cell's bin, `(rows, columns)`. `size` marks a cell that has no bin."""
        located = np.empty((len(table), len(self._columns)), np.min_scalar_type(self.size))
        for position, (feature, edges, start, stop) in enumerate(self._columns):
            column = table.columns[feature.name]
            within = column.values if column.kind == "text" else edges.searchsorted(column.values)
            missing = stop if feature.has_missing else self.size
            located[:, position] = np.where(column.missing, missing, start + within)
        return located

    def rows_in(self, histograms: NDArray[Any]) -> NDArray[Any]:
        """Count the rows behind each histogram: the first column's bins hold them all."""
        feature, _, start, stop = self._columns[0]
        return histograms[..., start : stop + feature.has_missing].sum(axis=-1)

    def counts(self, histograms: NDArray[Any]) -> NDArray[Any]:
        """Turn `(..., size)` counts by bin into `(..., conditions)` counts."""
        below = np.zeros((*histograms.shape[:-1], self.size + 1), histograms.dtype)
        np.cumsum(histograms, axis=-1, out=below[..., 1:])
        start, stop, gap, gap_stop = self._ranges
        counts = below.take(stop, axis=-1) - below.take(start, axis=-1)
        some = self._with_gap
        counts[..., some] -= below.take(gap_stop[some], axis=-1) - below.take(gap[some], axis=-1)
        return counts

    def best(self, marks: NDArray[Any]) -> Iterator[tuple[float, Condition]]:
        """The best condition of each family that gains anything, the best first.

        `marks` is `(conditions,)`. Of cut points that tie, the one in the middle of the gap wins.
        """
        marks = marks.copy()
        while (mark := marks[best := marks.argmax()]) > 1e-9:
            is_related = self.families == self.families[best]
            (tied,) = (is_related & (marks >= mark * (1 - 1e-9))).nonzero()
            yield float(mark), self.conditions[tied[len(tied) // 2]]
            marks[is_related] = 0


def _edge(bound: Condition) -> float:
    """The number that a value must exceed to satisfy a lower bound."""
    value = float(bound.value or 0)
    return value if bound.op == ">" else float(np.nextafter(value, -np.inf))


def _literals(
    feature: Feature, bounds: list[Condition], edges: NDArray[np.float64], start: int, stop: int
) -> Iterator[_Literal]:
    """Where two conditions select the same bins, the one with `=` or `!=` is kept."""
    values: tuple[Any, ...] = feature.values
    for position, value in enumerate(values):
        at = start + (position if feature.kind == "category" else int(edges.searchsorted(value)))
        yield _Literal(Condition(feature.name, "=", value), at, at + 1)
        if not feature.is_binary:
            yield _Literal(Condition(feature.name, "!=", value), start, stop, at, at + 1)
    inner = list(enumerate(bounds, start=start + 1))
    inner = inner[1:-1] if feature.values else inner
    yield from (_Literal(bound, first, stop) for first, bound in inner)
    yield from (_Literal(bound.negated(), start, first) for first, bound in inner)
    if feature.tests_missing:
        yield _Literal(Condition(feature.name, "is missing"), stop, stop + 1)
        yield _Literal(Condition(feature.name, "is present"), start, stop)


def bins_of(vocabulary: Vocabulary) -> Bins:
    """Return the vocabulary's bins, which are worked out once and kept with it."""
    kept = vars(vocabulary)
    if "_bins" not in kept:
        kept["_bins"] = Bins(vocabulary)
    return kept["_bins"]
