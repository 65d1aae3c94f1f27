"""How the classes are shared among searches, and what each search makes of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.constraints import Constraints
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.searching import Block
from rulemeld.strategies.meld.chance import LEAST_HITS, Chance
from rulemeld.strategies.meld.objective import SIZE_PENALTY, Merit, Objective

_FOR_OTHER_SITES = 1.8
_ONE_BLOCK = 10  # classes
_CLASSES_SHARED = 30  # the classes in all, times those in a block
_MOST_LEANING = 40  # with more classes, loose late rules would catch all that early ones miss


def blocks_of(classes: int) -> list[Block]:
    """The more classes there are, the fewer share a table: each needs cuts of its own."""
    if classes <= _ONE_BLOCK:
        return [Block(0, classes)]
    size, ruled = max(_CLASSES_SHARED // classes, 1), classes - 1  # the last is `otherwise`
    leans = classes <= _MOST_LEANING
    return [Block(start, min(start + size, ruled), leans) for start in range(0, ruled, size)]


@dataclass(frozen=True)
class Scope:
    """What all searches of a run share. `order` has the rarest class first.

    `members` are each class's rows, and a sampled row stands for `scale` of them.
    """

    vocabulary: Vocabulary
    objective: Objective
    constraints: Constraints
    chance: Chance
    order: tuple[int, ...]
    members: NDArray[Any]
    scale: NDArray[Any]
    blocks: int
    max_length: int
    max_literals: float
    seed: int
    sites_differ: bool = False

    @property
    def size_penalty(self) -> float:
        """Where sites differ, part of what a literal gains at these will be lost at the next."""
        return SIZE_PENALTY * (_FOR_OTHER_SITES if self.sites_differ else 1)


class Lines:
    """A block's classes and the rest, which are the labels of rules inside a search.

    Rules may give the lines in `labels`, and `otherwise` those in `defaults`. With `only`, all
    rules are for that class, and `otherwise` is the other of two.
    """

    def __init__(self, scope: Scope, block: Block, only: int | None = None) -> None:
        self.scope, self.block = scope, block
        self._classes = scope.order[block.start : block.stop]
        own, self.count = len(self._classes), block.lines(len(scope.order))
        lines = block.line_of(np.argsort(scope.order))
        self._line_of = np.where(lines < 0, own, lines)
        self.others = int((lines == own).sum())
        self.folding = np.arange(self.count)[:, np.newaxis] == lines  # (lines, classes)
        self.members = self.folding @ scope.members
        self.seen = self.folding @ (scope.members / scope.scale)
        self.scale = (self.members + 1e-9) / (self.seen + 1e-9)
        self.pinned = tuple(map(self.inward, scope.constraints.pinned))
        self.labels = tuple(range(own)) if only is None else (self._classes.index(only),)
        if self.others or only is not None:
            self.defaults: tuple[int, ...] = (own if self.others else 1 - self.labels[0],)
        else:
            largest, *rest = reversed(range(own))
            self.defaults = (largest, *(line for line in rest if self.members[line] >= LEAST_HITS))

    def inward(self, rule: Rule) -> Rule:
        """Give a rule its class's line."""
        return Rule(rule.clause, int(self._line_of[rule.label]))

    def outward(self, rules: RuleList) -> RuleList:
        """Give the rules after the pinned ones their classes. The rest goes to the largest."""
        labels = (*self._classes, self.scope.order[-1])
        own = (Rule(clause, labels[line]) for clause, line in rules.rules[len(self.pinned) :])
        return RuleList(tuple(own), labels[rules.otherwise])

    def allows(self, rule: Rule) -> bool:
        """Whether no expert has banned this rule."""
        return self.scope.constraints.allows(Rule(rule.clause, self._classes[rule.label]))

    def merit(self, counted: NDArray[Any]) -> Merit:
        """The merit of lists on the rows that were counted on each line."""
        costs = self.scope.objective.costs
        if costs is not None:
            costs = self.folding @ (costs * self.scope.members) / (self.members + 1e-9)
        seen = counted.sum() / max(counted @ self.scale, 1)
        return Merit(counted * self.scale, costs, self.others, seen)
