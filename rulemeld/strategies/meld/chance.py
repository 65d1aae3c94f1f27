"""What a search finds by chance, and what a rule must show to be more than that.

A rule is one of very many that were tried. Its evidence is the log-likelihood ratio of its
two-by-two table, and the bar is the logarithm of their number, as in Bonferroni's correction.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import lgamma, log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.bins import Bins
from rulemeld.logic.formulas import LOWER_BOUNDS, Condition
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import Rule

_MARGIN = 0.5
_LIST_MARGIN = 3.0  # on top, for a list as a whole, so that noise seldom passes
_CUT_POWER = 0.55  # neighbouring cut points select nearly the same rows, so each counts for less
LEAST_HITS = 3  # two rows are an anecdote, however rare their class
_PER_LOG_CUT = 0.06
_FEW_ROWS = 800  # with more, a cut point fits less noise
_PER_DENIAL = 2e-3


class Chance:
    """The breadth of a search over these bins."""

    def __init__(self, bins: Bins, rows: int, classes: int) -> None:
        choices = np.bincount(bins.families)
        self._log_literals = log(max((choices**_CUT_POWER).sum(), 2))
        self._margin = _MARGIN + log(max(classes - 1, 1))
        rate = _PER_LOG_CUT * min(_FEW_ROWS / rows, 1) ** (1 / 3) / max(classes - 1, 1)
        self._per_cut = {
            condition.column: rate * log(count)
            for condition, count in zip(bins.conditions, choices[bins.families], strict=True)
            if condition.op in LOWER_BOUNDS
        }

    def excess(self, taken: NDArray[Any], rows: NDArray[Any], label: int, length: int) -> float:
        """How far a rule's evidence is above the bar. It takes `taken` of `rows`, both by class."""
        found = evidence(*map(float, (taken[label], taken.sum(), rows[label], rows.sum())))
        return found - self._bar(length)

    def is_cleared(self, gain: float, lengths: Iterable[int], by: float = 0) -> bool:
        """Whether rules of these lengths gain so much in all that the labels cannot be noise."""
        return gain > sum(map(self._bar, lengths)) + _LIST_MARGIN + by

    def _bar(self, length: int) -> float:
        tried = max(length * self._log_literals - lgamma(length + 1), self._log_literals)
        return tried + self._margin

    def is_beaten(self, rules: Sequence[Rule], matches: Counts, by: float = 0) -> bool:
        """Whether the first few rules are so far above the bar that the labels cannot be noise."""
        reaching = matches[::-1].cumsum(axis=0)[::-1]
        excesses = (
            self.excess(taken, rows, label, len(clause))
            for (clause, label), taken, rows in zip(rules, matches, reaching, strict=False)
        )
        return any(total > _LIST_MARGIN + by for total in accumulate(excesses))

    def surcharge(self, condition: Condition) -> float:
        """What a literal costs on top of the size penalty, in units of merit.

        A cut point chosen among many can fit noise. And of two conditions that do equally well,
        `=` reads better than `!=`, and claims less about unseen categories.
        """
        if condition.is_bound:
            return self._per_cut.get(condition.column, 0) + 2 * _PER_DENIAL
        return _PER_DENIAL * (condition.op == "!=")


def evidence(hits: float, taken: float, members: float, rows: float) -> float:
    """A rule takes `taken` of the `rows` that reach it, and `hits` of its class's `members`."""
    if round(hits) < LEAST_HITS or hits * rows <= taken * members:
        return 0.0
    cells = (hits, taken - hits, members - hits, rows - taken - members + hits, rows)
    margins = (taken, rows - taken, members, rows - members)
    return sum(n * log(n) for n in cells if n > 0) - sum(n * log(n) for n in margins if n > 0)
