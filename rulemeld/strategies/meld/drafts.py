"""Score rule lists exactly on one joint table, and find a rule's best form and place in one.

One matrix product counts the rows of every way to add, drop or swap a literal of a rule. A second
turns those counts into the objective, for every position in the list.
"""

from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import less_one, tidy
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.strategies.meld.blocks import Lines
from rulemeld.strategies.meld.tables import Cells

TINY = 1e-4  # a gain in merit that may be mere rounding
_TRIES = 12  # of a rule's best forms, until one is allowed

Literals = tuple[int, ...]


class DraftRule(NamedTuple):
    """A rule, by the positions of its literals in the table. A frozen rule has one of its own."""

    literals: Literals
    label: int


class Draft(NamedTuple):
    """A rule list in those terms."""

    rules: tuple[DraftRule, ...]
    otherwise: int

    def without(self, position: int) -> "Draft":
        """Take the rule at this position out."""
        return Draft(self.rules[:position] + self.rules[position + 1 :], self.otherwise)

    def having(self, rule: DraftRule, position: int) -> "Draft":
        """Put a rule in at this position."""
        return Draft((*self.rules[:position], rule, *self.rules[position:]), self.otherwise)


class Outcome(NamedTuple):
    """What a draft does. `worth` is its merit less the price of its literals."""

    deciders: NDArray[np.intp]  # each cell's first rule to match, or else `otherwise`
    outcomes: NDArray[np.intp]  # each decider's line
    matches: NDArray[Any]  # rows by (decider, true line)
    hits: NDArray[Any]  # rows that are right, by line
    predicted: NDArray[Any]  # rows by the line that they are given
    merit: float
    worth: float
    literals: int


class ListScorer:
    """`work` counts the rules that it has placed. `leniency` lowers the bar of chance."""

    def __init__(
        self, cells: Cells, lines: Lines, size_penalty: float, leniency: float = 0
    ) -> None:
        self.cells, self.lines, self.size_penalty = cells, lines, size_penalty
        self.merit = lines.merit(cells.counts.sum(axis=0))
        self.max_literals = lines.scope.max_literals
        self.work = 0.0
        self.counts = np.ascontiguousarray((cells.counts * lines.scale).T, np.float32)
        self.totals = self.counts.sum(axis=0)
        self._free, self._leniency = len(cells.literals), leniency
        # `(cells, literals + 1)`. The last literal always holds, and stands for adding none.
        self.truth = np.ones((len(self.totals), self._free + 1), np.float32)
        self.truth[:, :-1] = cells.truth[: self._free].T
        occupied = self.counts.nonzero()
        self._entries = (*occupied, self.counts[occupied].astype(float))
        self._each_line = np.arange(lines.count)
        clauses = [*((literal,) for literal in cells.literals), *(r.clause for r in cells.frozen)]
        surcharge = lines.scope.chance.surcharge
        self._lengths = list(map(len, clauses))
        self._prices = [sum(size_penalty + surcharge(c) for c in clause) for clause in clauses]
        self._price_of_adding = np.array([*self._prices[: self._free], 0.0])
        self.outcome = lru_cache(256)(self._outcome)
        self._matching = lru_cache(1024)(self._match)
        self._effects = lru_cache(16)(self._effects_of)
        self.place = cache(self._best_place)

    def draft(self, rules: RuleList) -> Draft:
        """Translate a list whose rules are frozen or have all their literals in the table."""
        return Draft(tuple(map(self.draft_rule, rules.rules)), rules.otherwise)

    def draft_rule(self, rule: Rule) -> DraftRule:
        """Translate one such rule."""
        if rule in self.cells.frozen:
            return DraftRule((self._free + self.cells.frozen.index(rule),), rule.label)
        return DraftRule(tuple(sorted(map(self.cells.literals.index, rule.clause))), rule.label)

    def rules(self, draft: Draft) -> RuleList:
        """Translate back. Pinned rules for other blocks' classes may look alike, and all stay."""
        pinned = self.lines.pinned
        free = (rule for rule in map(self._rule, draft.rules) if rule not in pinned)
        return RuleList((*pinned, *dict.fromkeys(free)), draft.otherwise)

    def worth(self, draft: Draft) -> float:
        """What the search maximises."""
        return self.outcome(draft).worth

    def is_free(self, rule: DraftRule) -> bool:
        """Whether it is not frozen."""
        return rule.literals[0] < self._free

    def allows(self, rule: DraftRule) -> bool:
        """Whether no expert has banned it."""
        return self.lines.allows(self._rule(rule))

    def limit(self, literals: int) -> None:
        """From now on, keep to lists of this size."""
        self.max_literals = literals
        self.place.cache_clear()

    def beats_chance(self, draft: Draft, position: int) -> bool:
        """Whether the rule sets its class apart, among the rows that would not get it anyway."""
        (literals, label), scale = draft.rules[position], self.lines.scale
        before, after = self.outcome(draft.without(position)), self.outcome(draft)
        is_other = before.outcomes[position:] != label
        at_stake = is_other @ before.matches[position:] / scale
        taken = at_stake - is_other @ after.matches[position + 1 :] / scale
        excess = self.lines.scope.chance.excess(taken, at_stake, label, len(literals))
        return excess > -self._leniency

    def offer(self, draft: Draft, rule: DraftRule) -> Draft:
        """Add a rule in its best form and place, if that is better than leaving it out."""
        found, position = self.place(draft, rule)
        while position is not None and found.rules[position] != rule:
            rule = found.rules[position]
            better, position = self.place(draft, rule)
            if self.worth(better) <= self.worth(found) + TINY:
                break
            found = better
        return found

    def _best_place(self, draft: Draft, rule: DraftRule) -> tuple[Draft, int | None]:
        """Try the rule with any literal dropped and any added, at every position."""
        self.work += 1
        outcome = self.outcome(draft)
        bases = [rule.literals, *less_one(rule.literals)]
        fractions = self._effects(draft, rule.label) @ self._take(outcome, bases, rule.label)
        numerators, denominators = fractions.reshape(2, len(self._each_line), -1)
        merits = self.merit.of((numerators / denominators).sum(axis=0))
        prices = np.add.outer(list(map(self._price, bases)), self._price_of_adding)
        room = min(self.lines.scope.max_length, self.max_literals - outcome.literals)
        for line, base in enumerate(bases):
            if len(base) >= room:
                prices[line, :-1] = np.inf
            if not 0 < len(base) <= room:
                prices[line, -1] = np.inf
        gains = merits.reshape(-1, *prices.shape) - (prices + outcome.merit)
        gains = gains[len(self.lines.pinned) :][::-1].copy()  # of equally good positions, the last
        for _ in range(_TRIES):
            back, line, literal = map(int, np.unravel_index(gains.argmax(), gains.shape))
            if gains[back, line, literal] <= TINY:
                break
            gains[back, line, literal] = -np.inf
            found = DraftRule(tuple(sorted({*bases[line], literal} - {self._free})), rule.label)
            placed = draft.having(found, position := len(draft.rules) - back)
            if not self.allows(found):
                gains[:, line, literal] = -np.inf
            elif self.beats_chance(placed, position):
                return placed, position
        return draft, None

    def _take(self, outcome: Outcome, bases: list[Literals], label: int) -> NDArray[Any]:
        """Count what each base with each literal matches: `(3 x deciders + 1, bases x literals)`.

        The three are all rows, those that are right now, and those of `label`. The last is one.
        """
        whole = self._matching(bases[0])
        parts = [whole.nonzero()[0], *((self._matching(b) ^ whole).nonzero()[0] for b in bases[1:])]
        cells, places = np.concatenate(parts), len(outcome.outcomes)
        deciders = outcome.deciders[cells]
        spread = np.zeros((len(cells), 3 * places + 1), np.float32)
        flat, first = spread.reshape(-1), np.arange(0, spread.size, spread.shape[1]) + deciders
        flat[first] = self.totals[cells]
        flat[first + places] = self.counts[outcome.outcomes[deciders], cells]
        flat[first + 2 * places] = self.counts[label][cells]
        truth = self.truth.take(cells, axis=0)
        bounds = pairwise(accumulate(map(len, parts), initial=0))
        common, *others = (spread[start:stop].T @ truth[start:stop] for start, stop in bounds)
        taken = np.concatenate([common, *(common + other for other in others)], axis=1)
        taken[-1] = 1
        return taken

    def _effects_of(self, draft: Draft, label: int) -> NDArray[Any]:
        """The matrix that turns `_take`'s counts into the loss's fractions, for each position."""
        outcome, places = self.outcome(draft), len(draft.rules) + 1
        theirs, ours = outcome.outcomes[:, np.newaxis] == self._each_line, self._each_line == label
        hits, predicted = np.zeros((2, 3 * places + 1, len(self._each_line)))
        predicted[:places] = ours - theirs.astype(float)
        hits[places : 2 * places] -= theirs
        hits[2 * places : -1] = ours
        hits[-1], predicted[-1] = outcome.hits, outcome.predicted
        is_last = np.arange(len(hits))[:, np.newaxis] == len(hits) - 1
        effects = np.array(self.merit.fractions(hits, predicted, is_last), np.float32)
        reached = effects.transpose(0, 2, 1)[:, :, np.newaxis] * _reach(places)
        return reached.reshape(-1, len(hits))

    def _outcome(self, draft: Draft) -> Outcome:
        places, lines = len(draft.rules) + 1, len(self._each_line)
        matching = np.array(
            [*(self._matching(r.literals) for r in draft.rules), self._matching(())]
        )
        ranks = np.arange(places, 0, -1, dtype=np.int16)[:, np.newaxis]
        deciders = places - (matching * ranks).max(axis=0).astype(np.intp)
        line, cell, rows = self._entries
        flat = np.bincount(deciders[cell] * lines + line, rows, places * lines)
        matches = flat.reshape(-1, lines)
        outcomes = np.array([*(rule.label for rule in draft.rules), draft.otherwise])
        hits = np.bincount(outcomes, matches[np.arange(places), outcomes], lines)
        predicted = np.bincount(outcomes, matches.sum(axis=1), lines)
        merit = self.merit(hits, predicted)
        used = [literal for rule in draft.rules for literal in rule.literals]
        size = sum(map(self._lengths.__getitem__, used))
        worth = merit - self._price(used)
        return Outcome(deciders, outcomes, matches, hits, predicted, merit, worth, size)

    def _match(self, literals: Literals) -> NDArray[np.bool_]:
        return np.logical_and.reduce(self.cells.truth[list(literals)])

    def _price(self, literals: Iterable[int]) -> float:
        return sum(map(self._prices.__getitem__, literals))

    def _rule(self, rule: DraftRule) -> Rule:
        if not self.is_free(rule):
            return self.cells.frozen[rule.literals[0] - self._free]
        conditions = [self.cells.literals[literal] for literal in rule.literals]
        return Rule(tidy(conditions) or tuple(conditions), rule.label)


@cache
def _reach(places: int) -> NDArray[np.float32]:
    """A rule takes rows from the rules at its position and after: `(places, 3 x places + 1)`."""
    after = np.tri(places, dtype=np.float32).T
    return np.hstack([after, after, after, np.ones((places, 1), np.float32)])
