"""Rules as a complete classifier: the first that matches a row decides it, or else `otherwise`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Clause, Dnf, columns_of, count_literals, entails, tidy
from rulemeld.logic.rows import Rows

MAX_RULES = 20_000  # in one list: well above what studies bring, and a bound on damaged input
ANY_CLASS = -1  # the label of a ban that holds whatever a rule concludes


def confusion_of(outcomes: NDArray[np.intp], matches: NDArray[Any]) -> NDArray[Any]:
    """Turn `(lines, classes)` counts into `(true, predicted)` ones, given each line's class."""
    by_prediction = np.zeros((matches.shape[1],) * 2, np.result_type(matches, np.int64))
    np.add.at(by_prediction, outcomes, matches)
    return by_prediction.T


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
        """The rules' conditions, in order, without `otherwise`."""
        return tuple(rule.clause for rule in self.rules)

    @property
    def points(self) -> None:
        """Unlike a scorecard, a list has none."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the rules name, each once."""
        return columns_of(self.clauses)

    @property
    def outcomes(self) -> NDArray[np.intp]:
        """The class that each rule gives, `(rules + 1,)`, with that of `otherwise` last."""
        return np.array([*(rule.label for rule in self.rules), self.otherwise], np.intp)

    @property
    def literals(self) -> int:
        """The list's size: its conditions in all."""
        return count_literals(self.clauses)

    def predict(self, rows: Rows) -> NDArray[np.intp]:
        """Each row's class position: `(rows,)`."""
        return self.outcomes[rows.first_match(self.clauses)]

    def confusion(self, matches: NDArray[Any]) -> NDArray[Any]:
        """Turn `(rules + 1, classes)` counts of matches into `(true, predicted)` counts."""
        return confusion_of(self.outcomes, matches)

    def formulas(self, classes: int) -> tuple[Dnf, ...]:
        """Each class's clauses, whatever their order."""
        grouped: list[list[Clause]] = [[] for _ in range(classes)]
        for rule in self.rules:
            grouped[rule.label].append(rule.clause)
        return tuple(map(tuple, grouped))


def covers(ban: Rule, rule: Rule) -> bool:
    """Whether a rule is the ban's or a narrower one, for the banned class."""
    return ban.label in (ANY_CLASS, rule.label) and entails(rule.clause, ban.clause)


def uses(rule: Rule, columns: Iterable[str]) -> bool:
    """Whether the rule tests any of these columns."""
    return any(condition.column == column for column in columns for condition in rule.clause)


def normal(rule: Rule) -> Rule:
    """The form in which two spellings of one rule are equal."""
    return Rule(tidy(rule.clause) or rule.clause, rule.label)


def distinct(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Keep the first of each rule."""
    first: dict[Rule, Rule] = {}
    for rule in rules:
        first.setdefault(normal(rule), rule)
    return tuple(first.values())
