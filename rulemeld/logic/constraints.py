"""What an expert demands of a search."""

from dataclasses import dataclass

from rulemeld.logic.dnf import entails
from rulemeld.logic.rules import Rule


@dataclass(frozen=True)
class Constraints:
    """`pinned` rules open the final list. `offered` rules compete with those that are found."""

    pinned: tuple[Rule, ...] = ()
    offered: tuple[Rule, ...] = ()
    banned: tuple[Rule, ...] = ()

    def allows(self, rule: Rule) -> bool:
        """A ban also covers every narrower rule for the same class."""
        return not any(
            ban.label == rule.label and entails(rule.clause, ban.clause) for ban in self.banned
        )
