"""Rules as a complete classifier: the first rule that matches decides, else `otherwise`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.dnf import Clause, Dnf, count_literals
from rulemeld.logic.rows import Rows


class Rule(NamedTuple):
    """If `clause` holds, then the class at position `label`."""

    clause: Clause
    label: int


class RuleList(NamedTuple):
    """Rules in the order in which they are tried."""

    rules: tuple[Rule, ...]
    otherwise: int

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return tuple(rule.clause for rule in self.rules)

    @property
    def outcomes(self) -> NDArray[np.intp]:
        """The class that each rule gives, with that of `otherwise` last."""
        return np.array([*(rule.label for rule in self.rules), self.otherwise], np.intp)

    @property
    def literals(self) -> int:
        return count_literals(self.clauses)

    def predict(self, rows: Rows) -> NDArray[np.intp]:
        return self.outcomes[rows.first_match(self.clauses)]

    def confusion(self, matches: NDArray[np.integer]) -> NDArray[np.int64]:
        """Turn counts by (deciding rule, true class) into counts by (true, predicted class)."""
        by_prediction = np.zeros((matches.shape[1],) * 2, np.int64)
        np.add.at(by_prediction, self.outcomes, matches)
        return by_prediction.T

    def formulas(self, classes: int) -> tuple[Dnf, ...]:
        """Each class's clauses, whatever their order."""
        grouped: list[list[Clause]] = [[] for _ in range(classes)]
        for rule in self.rules:
            grouped[rule.label].append(rule.clause)
        return tuple(map(tuple, grouped))
