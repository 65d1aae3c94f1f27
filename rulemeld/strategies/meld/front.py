"""The best formula of each size that a search has scored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Clause, Dnf, count_literals
from rulemeld.strategies.meld.objective import ClassObjective, MultiplicityPenalty


class Scored(NamedTuple):
    """`merit` is net of the multiplicity penalty, but not of the size penalty."""

    formula: Dnf
    literals: int
    merit: float
    hits: float
    false_alarms: float


class Front:
    """All its scores come from the same rows."""

    def __init__(self, objective: ClassObjective, multiplicity: MultiplicityPenalty) -> None:
        self._multiplicity = multiplicity
        self.objective = objective
        self._by_size: dict[int, Scored] = {}

    def offer(self, formula: Dnf, hits: float, false_alarms: float) -> None:
        """Keep a formula if it is the best of its size."""
        merit = float(self.objective.merit(hits, false_alarms)) - self._multiplicity.total(*formula)
        size = count_literals(formula)
        if size not in self._by_size or merit > self._by_size[size].merit + 1e-9:
            self._by_size[size] = Scored(tuple(sorted(formula)), size, merit, hits, false_alarms)

    def offer_subsets(self, fixed: Dnf, clauses: Sequence[Clause], patterns: NDArray[Any]) -> None:
        """Score `fixed` joined with every subset of `clauses`, from their table of patterns."""
        missed = patterns[:-2].copy()
        sizes, extra = np.zeros(1, np.intp), np.zeros(1)
        for digit, clause in enumerate(clauses):
            halves = missed.reshape(-1, 2, 2 << digit)
            halves[:, 1] += halves[:, 0]
            sizes = np.concatenate([sizes, sizes + len(clause)])
            extra = np.concatenate([extra, extra + self._multiplicity.total(clause)])
        # Now missed[s] counts the rows whose matching clauses all lie in s. A subset misses the
        # rows of its complement, and the complements are the subsets in reverse order.
        covered = patterns[-2] + missed[-1] - missed[::-1]
        scores = self.objective.merit(covered[:, 0], covered[:, 1]) - extra
        best = np.full(sizes[-1] + 1, -np.inf)
        np.maximum.at(best, sizes, scores)
        improves = best > np.maximum.accumulate(np.concatenate([[-np.inf], best[:-1]]))
        winners = np.flatnonzero((scores == best[sizes]) & improves[sizes])
        for subset in winners[np.unique(sizes[winners], return_index=True)[1]].tolist():
            chosen = (clause for digit, clause in enumerate(clauses) if subset >> digit & 1)
            self.offer((*fixed, *chosen), *covered[subset].tolist())

    def best(self, size_penalty: float, most_literals: float = np.inf) -> Scored:
        """The formula with the highest merit, less `size_penalty` for each literal."""
        fitting = (s for s in self._by_size.values() if s.literals <= most_literals)
        return max(fitting, key=lambda s: (s.merit - size_penalty * s.literals, -s.literals))
