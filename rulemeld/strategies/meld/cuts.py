"""Find the cuts that are worth a place in the next joint table, from histograms of regions.

A region is the rows that a rule decides, or would decide without one of its literals, or those left
to `otherwise`. Its histogram scores every condition on every column.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.bins import Bins
from rulemeld.logic.formulas import Clause, Condition, Dnf, less_one
from rulemeld.logic.rules import Rule, RuleList

_PER_REGION = 3
_SECOND_WAY = 0.1  # of the mark of a cut that only does what one of the rule's literals does
_PER_OPEN_REGION = 24


class Cut(NamedTuple):
    """`conditions` go into a table together. They would change `rule`, or else start a new one."""

    mark: float
    conditions: Clause
    rule: Rule | None = None


class Family(NamedTuple):
    """Regions outside the same rules, whose rows are given `line`.

    For a `rule` they are its clause, and then that with each literal left out.
    """

    outside: Dnf
    clauses: tuple[Clause, ...]
    line: int
    rule: Rule | None = None


def families(rules: RuleList, pinned: int, probes: Sequence[Clause]) -> Iterator[Family]:
    """`probes` narrow the rows of `otherwise`, where a condition may matter only in company."""
    yield Family(rules.clauses, ((), *probes), rules.otherwise)
    for position, rule in list(enumerate(rules.rules))[pinned:]:
        # Rows that a later rule would give the same class are not at stake.
        alike = [later.clause for later in rules.rules[position + 1 :] if later.label == rule.label]
        shorter = less_one(rule.clause)
        yield Family((*rules.clauses[:position], *alike), (rule.clause, *shorter), rule.label, rule)


class Ranking(NamedTuple):
    """Ranks the conditions of `bins` that are usable. Histograms are `(clauses, lines, bins)`."""

    bins: Bins
    is_usable: NDArray[np.bool_]

    def splits(self, family: Family, histograms: NDArray[Any], worth: NDArray[Any]) -> list[Cut]:
        """Rank by the fall in Gini impurity, naming the side on which the family errs more.

        `worth` is that of a row of each line. Weights halfway to it keep rare classes in sight.
        """
        is_open = family.rule is None
        weighted = histograms * np.sqrt(worth)[:, np.newaxis]
        inside, rows = self.bins.counts(weighted), self.bins.rows_in(weighted)[..., np.newaxis]
        gains = _purity(inside) + _purity(rows - inside) - _purity(rows)
        gains[1:] *= 1 if is_open else _SECOND_WAY
        right, right_in_all = inside[:, family.line], rows[:, family.line]
        gains *= right * rows.sum(axis=1) <= right_in_all * inside.sum(axis=1)
        return [
            Cut(mark, (*(clause if is_open else ()), condition))
            for clause, marks in zip(family.clauses, gains, strict=False)
            for mark, condition in self._best(marks, _PER_REGION if clause else _PER_OPEN_REGION)
        ]

    def changes(self, family: Family, histograms: NDArray[Any], stakes: NDArray[Any]) -> list[Cut]:
        """Rank by what adding or swapping a literal gains. `stakes` is for a row of each line."""
        weighted = stakes @ histograms
        gains = self.bins.counts(weighted) - self.bins.rows_in(weighted)[0]
        return [
            Cut(mark, (condition,), family.rule)
            for marks in gains
            for mark, condition in self._best(marks, _PER_REGION - 1)
        ]

    def _best(self, marks: NDArray[Any], count: int) -> Iterator[tuple[float, Condition]]:
        return islice(self.bins.best(marks * self.is_usable), count)


def _purity(counts: NDArray[Any]) -> NDArray[Any]:
    return np.einsum("rlc,rlc->rc", counts, counts) / (counts.sum(axis=1) + 1e-12)
