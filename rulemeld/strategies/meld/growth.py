"""Grow clauses, one condition per exchange, from the histograms of shorter ones.

All lengths advance together: while one exchange extends clauses of two conditions, it also starts
new ones. Three rankings share the beam, because gain alone misses conditions that only matter in
company.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.bins import Bins
from rulemeld.logic.formulas import Clause, Dnf, tidy

Item = TypeVar("Item")

GAIN, SURPRISE, PRECISION = range(3)
_IMAGINARY_ROWS = 8


class Extension(NamedTuple):
    """A clause with the open rows that it covers, and its mark under one ranking."""

    mark: float
    clause: Clause
    hits: float
    false_alarms: float


def rank_marks(counts: NDArray[Any], gains: NDArray[Any], base_rate: float) -> list[NDArray[Any]]:
    """Return the marks of (clause, condition) pairs under each ranking."""
    hits = counts[:, 0]
    covered = hits + counts[:, 1]
    surprise = (hits - base_rate * covered) / np.sqrt(covered + 1)
    return [gains, surprise, (hits + _IMAGINARY_ROWS * base_rate) / (covered + _IMAGINARY_ROWS)]


def best_extensions(
    clauses: Sequence[Clause],
    counts: NDArray[Any],
    marks: NDArray[Any],
    bins: Bins,
    per_clause: int,
) -> Iterator[tuple[int, Extension]]:
    """Yield each clause's position with its best extensions, no two from one family."""
    lines = np.arange(len(clauses))
    for turn in range(per_clause):
        best = marks.argmax(axis=1)
        found = zip(
            clauses,
            best.tolist(),
            marks[lines, best].tolist(),
            counts[lines, :, best].tolist(),
            strict=True,
        )
        for line, (clause, literal, mark, (hits, false_alarms)) in enumerate(found):
            if mark > -np.inf and (grown := tidy((*clause, bins.conditions[literal]))):
                yield line, Extension(mark, grown, hits, false_alarms)
        if turn + 1 < per_clause:
            marks = np.where(bins.families == bins.families[best, np.newaxis], -np.inf, marks)


def interleave(*lists: Sequence[Item]) -> Iterator[Item]:
    """Yield the first of each list, then the second of each, and so on."""
    return (item for item in chain.from_iterable(zip_longest(*lists)) if item is not None)


class Beam:
    """The clauses found so far on the rows that `covered` leaves, under each ranking."""

    def __init__(self) -> None:
        self.covered: Dnf = ()
        self._found_under: Dnf = ()
        self._found: list[dict[Clause, Extension]] = [{}, {}, {}]

    def add(self, ranked: Sequence[Sequence[Extension]]) -> None:
        """Marks from other rows cannot be compared with these, so they are dropped."""
        if self._found_under != self.covered:
            self._found_under, self._found = self.covered, [{}, {}, {}]
        for found, extensions in zip(self._found, ranked, strict=True):
            found.update((extension.clause, extension) for extension in extensions)

    def best(self, ranking: int) -> list[Clause]:
        """Best first. Of clauses that seem to cover the same rows, only the shortest is kept."""
        first_with: dict[tuple[float, float], Clause] = {}
        kept = []
        for found in sorted(self._found[ranking].values(), key=lambda e: (-e.mark, len(e.clause))):
            twin = first_with.setdefault((found.hits, found.false_alarms), found.clause)
            # Equal counts may be chance, if the clauses share nothing or are both without error.
            is_as_pure = not found.false_alarms and len(twin) == len(found.clause)
            if twin == found.clause or is_as_pure or set(twin).isdisjoint(found.clause):
                kept.append(found.clause)
        return kept

    def next_clauses(self, widths: Sequence[int], is_new: Callable[[Clause], bool]) -> list[Clause]:
        """Choose the empty clause, and the `widths[n - 1]` best new ones of each length n."""
        impure = {c for found in self._found for c, e in found.items() if e.false_alarms}
        room = [1, *widths]
        chosen: dict[Clause, None] = {}
        for clause in chain([()], interleave(*map(self.best, range(3)))):
            length = len(clause)
            is_open = length < len(room) and room[length] and (clause in impure or not clause)
            if is_open and clause not in chosen and is_new(clause):
                room[length] -= 1
                chosen[clause] = None
        return list(chosen)
