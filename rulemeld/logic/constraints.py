"""What an expert demands of a search."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rulemeld.logic.formulas import count_literals, entails, tidy
from rulemeld.logic.rules import Rule

ANY_CLASS = -1
"""The label of a ban that holds whatever a rule concludes."""


@dataclass(frozen=True)
class Constraints:
    """`pinned` rules open the final list. `offered` rules compete with those that are found."""

    pinned: tuple[Rule, ...] = ()
    offered: tuple[Rule, ...] = ()
    banned: tuple[Rule, ...] = ()
    banned_columns: tuple[str, ...] = ()

    @property
    def pinned_literals(self) -> int:
        return count_literals(rule.clause for rule in self.pinned)

    def allows(self, rule: Rule) -> bool:
        """A ban also covers every narrower rule, except those that the expert wrote."""
        is_banned = uses(rule, self.banned_columns) or any(covers(b, rule) for b in self.banned)
        return not is_banned or normal(rule) in self._written

    @cached_property
    def _written(self) -> frozenset[Rule]:
        return frozenset(map(normal, self.pinned + self.offered))


def covers(ban: Rule, rule: Rule) -> bool:
    return ban.label in (ANY_CLASS, rule.label) and entails(rule.clause, ban.clause)


def uses(rule: Rule, columns: Iterable[str]) -> bool:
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
