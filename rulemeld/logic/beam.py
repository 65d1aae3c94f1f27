"""LR-XFL's beam search for the best subset of each class's proposed rules.

All classes advance together, so that a scorer which must ask the sites asks once per depth.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from rulemeld.logic.formulas import Complements, Connector, Dnf, count_literals, join

# AND multiplies formulas out. A join past this size is no readable rule and takes long to simplify.
MAX_CLAUSES = 256
# With very many sites, only the best single rules are worth combining.
MAX_POOL = 32


class Join(NamedTuple):
    """Formulas for one class, joined by one connector."""

    label: int
    connector: Connector
    formulas: tuple[Dnf, ...]


class Selection(NamedTuple):
    join: Join
    formula: Dnf
    score: float | None = None


BatchScorer = Callable[[Sequence[Join]], Sequence[float]]


@dataclass
class _Beam:
    pool: Join
    kept: list[tuple[int, ...]] = field(default_factory=lambda: [()])
    useful: Sequence[int] = ()

    def __post_init__(self) -> None:
        self._clauses = [len(formula) for formula in self.pool.formulas]
        self._literals = [count_literals(formula) for formula in self.pool.formulas]

    def join_of(self, subset: tuple[int, ...]) -> Join:
        label, connector, formulas = self.pool
        return Join(label, connector, tuple([formulas[i] for i in subset]))

    def extensions(self) -> list[tuple[int, ...]]:
        grown = {
            tuple(sorted((*subset, added)))
            for subset in self.kept
            for added in self.useful or range(len(self.pool.formulas))
            if added not in subset
        }
        size, clauses = prod if self.pool.connector == "and" else sum, self._clauses.__getitem__
        return sorted(s for s in grown if len(s) == 1 or size(map(clauses, s)) <= MAX_CLAUSES)

    def keep(self, scored: list[tuple[tuple[int, ...], float]], width: int) -> list[float]:
        """Keep the best subsets, and return their scores."""
        scored.sort(key=lambda entry: (-entry[1], self._length(entry[0]), entry[0]))
        self.useful = self.useful or [subset[0] for subset, _ in scored[:MAX_POOL]]
        self.kept = [subset for subset, _ in scored[:width]]
        return [score for _, score in scored[:width]]

    def _length(self, subset: tuple[int, ...]) -> int:
        return sum(map(self._literals.__getitem__, subset))


def select(
    pools: Sequence[Join], scorer: BatchScorer, width: int, depth: int, complements: Complements
) -> dict[int, Selection]:
    """Return each class's best subset over all depths. Ties go to fewer literals."""
    beams = [_Beam(pool._replace(formulas=tuple(sorted(set(pool.formulas))))) for pool in pools]
    seen: dict[int, list[tuple[float, Join]]] = {}
    for _ in range(depth):
        asked = [(beam, subsets) for beam in beams if (subsets := beam.extensions())]
        if not asked:
            break
        scores = iter(scorer([beam.join_of(s) for beam, subsets in asked for s in subsets]))
        for beam, subsets in asked:
            best = beam.keep([(subset, next(scores)) for subset in subsets], width)
            found = zip(best, map(beam.join_of, beam.kept), strict=True)
            seen.setdefault(beam.pool.label, []).extend(found)
        beams = [beam for beam, _ in asked]
    winners = {label: _best(found, complements) for label, found in seen.items()}
    return {label: winner for label, winner in winners.items() if winner is not None}


def _best(found: list[tuple[float, Join]], complements: Complements) -> Selection | None:
    """The best join that is neither a contradiction nor always true."""
    for level in sorted({score for score, _ in found}, reverse=True):
        tied = [
            Selection(subset, join(subset.formulas, subset.connector, complements), score)
            for score, subset in found
            if score == level
        ]
        if usable := [choice for choice in tied if count_literals(choice.formula)]:
            return min(usable, key=lambda c: (count_literals(c.formula), len(c.join.formulas)))
    return None
