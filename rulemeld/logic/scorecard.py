"""Rules that add points, and what they share with a rule list.

Either form puts each row on one of its lines, and gives each line a class. A list's lines are its
rules and `otherwise`, and a card's are its scores.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Clause, columns_of, count_literals
from rulemeld.logic.metrics import Counts, cross_count
from rulemeld.logic.rows import Rows, unpack
from rulemeld.logic.rules import Rule, RuleList, confusion_of

MOST_POINTS = 99  # of an expert's rule. The search gives up to 9
MOST_RULES = 40


class Scorecard(NamedTuple):
    """Each clause that holds adds its points. From the `cutoff` on, the class is `event`."""

    clauses: tuple[Clause, ...]
    points: tuple[int, ...]
    cutoff: int
    event: int

    @property
    def rules(self) -> tuple[Rule, ...]:
        """Each clause with the class that its points speak for."""
        labels = (self.event if n > 0 else 1 - self.event for n in self.points)
        return tuple(map(Rule, self.clauses, labels))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the rules name, each once."""
        return columns_of(self.clauses)

    @property
    def literals(self) -> int:
        """The card's size: its conditions in all."""
        return count_literals(self.clauses)

    @property
    def scores(self) -> NDArray[np.intp]:
        """Each line's score, from the lowest."""
        return scores_of(self.points)

    @property
    def outcomes(self) -> NDArray[np.intp]:
        """Each line's class."""
        return np.where(self.scores >= self.cutoff, self.event, 1 - self.event)

    def predict(self, rows: Rows) -> NDArray[np.intp]:
        """Each row's class position: `(rows,)`."""
        return self.outcomes[lines_of(rows, self.clauses, self.points)]

    def confusion(self, matches: NDArray[Any]) -> NDArray[Any]:
        """Turn `(lines, classes)` counts into `(true, predicted)` counts."""
        return confusion_of(self.outcomes, matches)


Form = RuleList | Scorecard
Points = tuple[int, ...] | None  # None for a list


def scores_of(points: Sequence[int]) -> NDArray[np.intp]:
    """Every sum that some of these points make."""
    sums = {0}
    for added in points:
        sums |= {score + added for score in sums}
    return np.array(sorted(sums), np.intp)


def count_lines(clauses: Sequence[Clause], points: Points) -> int:
    """How many lines a form has."""
    return len(clauses) + 1 if points is None else len(scores_of(points))


def firing(rows: Rows, clauses: Sequence[Clause]) -> NDArray[np.bool_]:
    """The `(clauses, rows)` mask of the rows on which each clause holds."""
    return unpack(list(map(rows.matching, clauses)), rows.size)


def lines_of(rows: Rows, clauses: Sequence[Clause], points: Points) -> NDArray[np.intp]:
    """Each row's line: `(rows,)`."""
    if points is None:
        return rows.first_match(clauses)
    return scores_of(points).searchsorted(np.array(points, np.int16) @ firing(rows, clauses))


def count_rows(rows: Rows, clauses: Sequence[Clause], points: Points) -> Counts:
    """The rows by line and class."""
    if points is None:
        return rows.count_matches(clauses)
    shape = count_lines(clauses, points), rows.classes
    return cross_count(lines_of(rows, clauses, points), rows.labels, shape)
