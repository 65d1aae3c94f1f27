"""Improve a rule list on one joint table, where any list over its cuts has an exact score.

Each move takes some rules out and grows others from rows that are then wrong. A rule is settled by
scoring, in one matrix product, every way to add, drop or swap a literal at every position in the
list. A worse list is taken now and then, and less often as the temperature falls.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import tidy
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.strategies.meld.chance import Chance
from rulemeld.strategies.meld.objective import Merit
from rulemeld.strategies.meld.tables import Cells

_TEMPERATURE = 0.25  # at the start, in units of merit
_NEAR = 0.6  # a list this close to the current one is worth settling throughout
_FAILURES = 2
_TRIES = 12  # of a rule's best forms, until one is allowed
_NOISE = 0.3
_CAREFUL = 0.4
_CARE = 6
_TINY = 1e-4

Literals = tuple[int, ...]


class Line(NamedTuple):
    """A rule, by the positions of its literals in the table. A frozen rule has one of its own."""

    literals: Literals
    label: int


class Draft(NamedTuple):
    """A rule list in those terms."""

    rules: tuple[Line, ...]
    otherwise: int

    def without(self, position: int) -> "Draft":
        return Draft(self.rules[:position] + self.rules[position + 1 :], self.otherwise)

    def having(self, rule: Line, position: int) -> "Draft":
        return Draft((*self.rules[:position], rule, *self.rules[position:]), self.otherwise)


class Terms(NamedTuple):
    """What a list must keep to. Its first `pinned` rules stay first.

    Rules may give the lines in `labels`, and `otherwise` one of `defaults`. A sampled row of each
    line stands for `scale` rows. `leniency` is taken off the evidence that a rule needs.
    """

    chance: Chance
    allows: Callable[[Rule], bool]
    labels: tuple[int, ...]
    defaults: tuple[int, ...]
    pinned: int
    max_length: int
    max_literals: float
    size_penalty: float
    scale: NDArray[Any]
    leniency: float = 0


class _Outcome(NamedTuple):
    """What a draft does: each cell's rule and line, and the rows by (rule, line)."""

    deciders: NDArray[np.intp]
    outcomes: NDArray[np.intp]
    matches: NDArray[Any]
    hits: NDArray[Any]
    predicted: NDArray[Any]
    merit: float
    worth: float
    literals: int


class Annealer:
    """`front` keeps the best draft of each size that it has come across, with its merit."""

    def __init__(self, cells: Cells, merit: Merit, terms: Terms, rng: np.random.Generator) -> None:
        self.cells, self.merit, self.terms, self._rng = cells, merit, terms, rng
        self.front: dict[int, tuple[float, Draft]] = {}
        self.work = 0.0
        self._free = len(cells.literals)
        self._counts = np.ascontiguousarray((cells.counts * terms.scale).T, np.float32)
        self._totals, self._lines = self._counts.sum(axis=0), np.arange(len(self._counts))
        occupied = self._counts.nonzero()
        self._entries = (*occupied, self._counts[occupied].astype(float))
        # The last column is the literal that always holds, which stands for adding none.
        self._truth = np.ones((len(self._totals), self._free + 1), np.float32)
        self._truth[:, :-1] = cells.truth[: self._free].T
        surcharges = map(terms.chance.surcharge, cells.literals)
        self._prices = np.array([*(terms.size_penalty + own for own in surcharges), 0])
        self._is_denial = np.array([*(c.op == "!=" for c in cells.literals), False])
        self._lengths = [1] * self._free + [len(rule.clause) for rule in cells.frozen]
        self._costs = [*self._prices[:-1].tolist()] + [
            terms.size_penalty * len(rule.clause) + sum(map(terms.chance.surcharge, rule.clause))
            for rule in cells.frozen
        ]
        self._matching = lru_cache(1024)(self._match)
        self.outcome = lru_cache(256)(self._outcome)
        self._effects = lru_cache(16)(self._effects_of)
        self._place = cache(self._best_place)

    def draft(self, rules: RuleList) -> Draft:
        """Translate a list whose rules are frozen or have all their literals in the table."""
        return Draft(tuple(map(self.line, rules.rules)), rules.otherwise)

    def line(self, rule: Rule) -> Line:
        """Translate one such rule."""
        if rule in self.cells.frozen:
            return Line((self._free + self.cells.frozen.index(rule),), rule.label)
        return Line(tuple(sorted(map(self.cells.literals.index, rule.clause))), rule.label)

    def rules(self, draft: Draft) -> RuleList:
        """Translate back."""
        return RuleList(tuple(map(self._rule, draft.rules)), draft.otherwise)

    def anneal(self, draft: Draft, effort: float) -> Draft:
        """Return the best list found from this one, after settling about `effort` rules."""
        current = best = self.settle(draft)
        end = self.work + effort
        while self.work < end:
            self.work += 1
            found = self._ruin(current)
            if self._rng.random() < _CAREFUL:
                found = self._rebuild_carefully(found)
            found = self._rebuild(found)
            floor = self._worth(current)
            if found != current and self._worth(found) > floor - _NEAR:
                found = self.settle(found)
            temperature = _TEMPERATURE * max(end - self.work, 0) / effort
            if self._worth(found) >= floor - temperature * self._rng.exponential():
                current = found
            if self._worth(current) > self._worth(best) + _TINY:
                best = current
        return self.settle(best)

    def settle(self, draft: Draft) -> Draft:
        """Put each rule in its best form and place, or drop it, until none changes."""
        for _ in range(len(draft.rules) + 2):
            before = draft
            for rule in before.rules:
                if self._is_free(rule) and rule in draft.rules:
                    draft = self._revise(draft, draft.rules.index(rule))
            others = (draft._replace(otherwise=label) for label in self.terms.defaults)
            draft = max([draft, *others], key=lambda own: round(self._worth(own), 5))
            if draft == before:
                break
        self.note(draft)
        return draft

    def offer(self, draft: Draft, rule: Line) -> Draft:
        """Add a rule in its best form and place, if that is better than leaving it out."""
        found, position = self._place(draft, rule)
        while position is not None and found.rules[position] != rule:
            rule = found.rules[position]
            better, position = self._place(draft, rule)
            if self._worth(better) <= self._worth(found) + _TINY:
                break
            found = better
        return found

    def limit(self, literals: int) -> None:
        """From now on, keep to lists of this size."""
        self.terms = self.terms._replace(max_literals=literals)
        self._place.cache_clear()

    def shorten(self, draft: Draft) -> Draft | None:
        """Drop the literal or the rule that loses least for its size."""
        options = []
        for position, rule in enumerate(draft.rules):
            if self._is_free(rule):
                rest = draft.without(position)
                shorter = (rule._replace(literals=own) for own in _less_one(rule.literals) if own)
                options += [rest, *(rest.having(r, position) for r in shorter if self._allows(r))]
        before = self.outcome(draft)

        def loss(option: Draft) -> float:
            after = self.outcome(option)
            return (before.merit - after.merit) / (before.literals - after.literals)

        return min(options, key=loss, default=None)

    def _revise(self, draft: Draft, position: int) -> Draft:
        found = self.offer(draft.without(position), draft.rules[position])
        is_better = self._worth(found) > self._worth(draft) + _TINY
        return found if is_better or not self._beats_chance(draft, position) else draft

    def _ruin(self, draft: Draft) -> Draft:
        rng, otherwise = self._rng, draft.otherwise
        free = [rule for rule in draft.rules if self._is_free(rule)]
        kind = rng.random()
        if kind < 0.15 and len(self.terms.defaults) > 1:
            otherwise = self.terms.defaults[rng.integers(len(self.terms.defaults))]
            gone = [rule for rule in free if rule.label == otherwise]
        elif kind < 0.25 or not free:
            gone = []
        elif kind < 0.4:
            label = free[rng.integers(len(free))].label
            gone = [rule for rule in free if rule.label == label]
        elif kind < 0.7:
            start = rng.integers(len(free))
            gone = free[start : start + rng.integers(1, 4)]
        else:
            gone = [free[position] for position in rng.integers(len(free), size=2)]
        return Draft(tuple(rule for rule in draft.rules if rule not in gone), otherwise)

    def _rebuild(self, draft: Draft) -> Draft:
        failures = 0
        while failures < _FAILURES and (grown := self._grow(draft)):
            found = self.offer(draft, grown[0])
            failures = failures + 1 if found == draft else 0
            draft = found
        return draft

    def _rebuild_carefully(self, draft: Draft) -> Draft:
        """Add only precise rules. A broad one would gain more now, and hide the precise ones."""
        failures, is_barred = 0, self._is_denial & (self._rng.random() < 0.5)
        while failures <= _FAILURES and (grown := self._grow(draft, _CARE, is_barred)):
            found, failures = draft.having(*grown), failures + 1
            is_better = self._worth(found) > self._worth(draft) + _TINY
            fits = self.outcome(found).literals <= self.terms.max_literals
            if (
                is_better
                and fits
                and self._allows(grown[0])
                and self._beats_chance(found, grown[1])
            ):
                draft, failures = found, 0
        return draft

    def _grow(
        self, draft: Draft, care: float = 1, is_barred: Any = False
    ) -> tuple[Line, int] | None:
        """Draw a row that is wrong, and narrow a rule for its class by literals that it meets."""
        outcome, rng, worth, terms = (
            self.outcome(draft),
            self._rng,
            self.merit.row_worth,
            self.terms,
        )
        wrong = outcome.matches * (outcome.outcomes[:, np.newaxis] != self._lines)
        regrets = (wrong[terms.pinned :].sum(axis=0) * worth).take(terms.labels)
        if not self._free or not regrets.any():
            return None
        self.work += 0.5
        label, given = terms.labels[self._draw(regrets)], outcome.outcomes[outcome.deciders]
        is_open = (given != label) & (outcome.deciders >= terms.pinned)
        members = self._counts[label] * is_open
        seed = self._draw(members)
        position = outcome.deciders[seed]
        position = position if rng.random() < 0.5 else rng.integers(terms.pinned, position + 1)
        cells = (is_open & (outcome.deciders >= position)).nonzero()[0]
        given, members = given[cells], members[cells]
        per_hit, per_prediction = self.merit.stakes(outcome.hits, outcome.predicted)
        dilution = per_prediction[label] - per_prediction[given]
        wins = members * np.maximum(per_hit[label] - dilution, 0)
        losses = self._counts[given, cells] * per_hit[given]
        losses = np.maximum(losses + (self._totals[cells] - members) * dilution, 0)
        stakes, truth = np.array([wins, care * losses], np.float32), self._truth.take(cells, axis=0)
        noise = rng.lognormal(0, _NOISE, truth.shape[1])
        is_unmet = (self._truth[seed] == 0) | is_barred
        price = terms.size_penalty / self.merit.slope(outcome.merit)
        literals: list[int] = []
        gains: list[float] = []
        while len(literals) < terms.max_length:
            won, lost = stakes @ truth
            purity = np.log((won + 1e-12) / (won + lost + price))
            marks = won * (purity - purity[-1] + 0.02) * noise
            marks[is_unmet | (lost >= 0.9999 * lost[-1])] = -np.inf
            if marks[best := marks.argmax()] == -np.inf:
                break
            literals.append(int(best))
            gains.append(won[best] - lost[best] - price * len(literals))
            if won[best] - price * (len(literals) + 1) < max(gains):
                break
            stakes *= truth[:, best]
        length = gains.index(max(gains)) + 1 if gains else 0
        return (Line(tuple(sorted(literals[:length])), label), int(position)) if length else None

    def _draw(self, weights: NDArray[Any]) -> int:
        running = weights.cumsum(dtype=np.float64)
        return int(running.searchsorted(self._rng.random() * running[-1], "right"))

    def _best_place(self, draft: Draft, rule: Line) -> tuple[Draft, int | None]:
        """Try the rule with any literal dropped and any added, at every position."""
        self.work += 1
        outcome, terms = self.outcome(draft), self.terms
        bases = [rule.literals, *_less_one(rule.literals)]
        fractions = self._effects(draft, rule.label) @ self._take(outcome, bases, rule.label)
        numerators, denominators = fractions.reshape(2, len(self._lines), -1)
        merits = self.merit.of((numerators / denominators).sum(axis=0))
        prices = np.array([self._price(base) for base in bases])[:, np.newaxis] + self._prices
        room = min(terms.max_length, terms.max_literals - outcome.literals)
        for line, base in enumerate(bases):
            if len(base) >= room:
                prices[line, :-1] = np.inf
            if not 0 < len(base) <= room:
                prices[line, -1] = np.inf
        gains = merits.reshape(-1, *prices.shape) - (prices + outcome.merit)
        gains = gains[terms.pinned :][::-1].copy()  # of equally good positions, the last
        for _ in range(_TRIES):
            back, line, literal = map(int, np.unravel_index(gains.argmax(), gains.shape))
            if gains[back, line, literal] <= _TINY:
                break
            gains[back, line, literal] = -np.inf
            found = Line(tuple(sorted({*bases[line], literal} - {self._free})), rule.label)
            placed = draft.having(found, position := len(draft.rules) - back)
            if not self._allows(found):
                gains[:, line, literal] = -np.inf
            elif self._beats_chance(placed, position):
                return placed, position
        return draft, None

    def _take(self, outcome: _Outcome, bases: list[Literals], label: int) -> NDArray[Any]:
        """Count what each base with each literal matches: `(3 x deciders + 1, bases x literals)`.

        The three are all rows, those that are right now, and those of `label`. The last is one.
        """
        whole = self._matching(bases[0])
        parts = [whole.nonzero()[0], *((self._matching(b) ^ whole).nonzero()[0] for b in bases[1:])]
        cells, places = np.concatenate(parts), len(outcome.outcomes)
        deciders = outcome.deciders[cells]
        spread = np.zeros((len(cells), 3 * places + 1), np.float32)
        flat, first = spread.reshape(-1), np.arange(0, spread.size, spread.shape[1]) + deciders
        flat[first] = self._totals[cells]
        flat[first + places] = self._counts[outcome.outcomes[deciders], cells]
        flat[first + 2 * places] = self._counts[label][cells]
        truth = self._truth.take(cells, axis=0)
        bounds = pairwise(accumulate(map(len, parts), initial=0))
        own, *others = (spread[start:stop].T @ truth[start:stop] for start, stop in bounds)
        taken = np.concatenate([own, *(own + other for other in others)], axis=1)
        taken[-1] = 1
        return taken

    def _effects_of(self, draft: Draft, label: int) -> NDArray[Any]:
        """The matrix that turns `_take`'s counts into the loss's fractions, for each position."""
        outcome, places = self.outcome(draft), len(draft.rules) + 1
        theirs, ours = outcome.outcomes[:, np.newaxis] == self._lines, self._lines == label
        hits, predicted = np.zeros((2, 3 * places + 1, len(self._lines)))
        predicted[:places] = ours - theirs.astype(float)
        hits[places : 2 * places] -= theirs
        hits[2 * places : -1] = ours
        hits[-1], predicted[-1] = outcome.hits, outcome.predicted
        is_last = np.arange(len(hits))[:, np.newaxis] == len(hits) - 1
        effects = np.array(self.merit.fractions(hits, predicted, is_last), np.float32)
        reached = effects.transpose(0, 2, 1)[:, :, np.newaxis] * _reach(places)
        return reached.reshape(-1, len(hits))

    def _outcome(self, draft: Draft) -> _Outcome:
        places, lines = len(draft.rules) + 1, len(self._lines)
        matching = np.array(
            [*(self._matching(r.literals) for r in draft.rules), self._matching(())]
        )
        ranks = np.arange(places, 0, -1, dtype=np.int16)[:, np.newaxis]
        deciders = places - (matching * ranks).max(axis=0).astype(np.intp)
        line, cell, rows = self._entries
        matches = np.bincount(deciders[cell] * lines + line, rows, places * lines).reshape(
            -1, lines
        )
        outcomes = np.array([*(rule.label for rule in draft.rules), draft.otherwise])
        hits = np.bincount(outcomes, matches[np.arange(places), outcomes], lines)
        predicted = np.bincount(outcomes, matches.sum(axis=1), lines)
        merit = self.merit(hits, predicted)
        used = [literal for rule in draft.rules for literal in rule.literals]
        size = sum(map(self._lengths.__getitem__, used))
        worth = merit - self._price(used)
        return _Outcome(deciders, outcomes, matches, hits, predicted, merit, worth, size)

    def _beats_chance(self, draft: Draft, position: int) -> bool:
        """Whether the rule sets its class apart, among the rows that would not get it anyway."""
        (literals, label), scale = draft.rules[position], self.terms.scale
        before, after = self.outcome(draft.without(position)), self.outcome(draft)
        is_other = before.outcomes[position:] != label
        at_stake = is_other @ before.matches[position:] / scale
        taken = at_stake - is_other @ after.matches[position + 1 :] / scale
        return (
            self.terms.chance.excess(taken, at_stake, label, len(literals)) > -self.terms.leniency
        )

    def note(self, draft: Draft) -> None:
        """Put a draft on the front, if it is the best of its size."""
        outcome = self.outcome(draft)
        net = outcome.worth + self.terms.size_penalty * outcome.literals
        if net > self.front.get(outcome.literals, (-np.inf,))[0]:
            self.front[outcome.literals] = net, draft

    def _match(self, literals: Literals) -> NDArray[np.bool_]:
        return self.cells.truth[list(literals)].all(axis=0)

    def _worth(self, draft: Draft) -> float:
        return self.outcome(draft).worth

    def _price(self, literals: Any) -> float:
        return sum(map(self._costs.__getitem__, literals))

    def _is_free(self, rule: Line) -> bool:
        return rule.literals[0] < self._free

    def _allows(self, rule: Line) -> bool:
        return self.terms.allows(self._rule(rule))

    def _rule(self, rule: Line) -> Rule:
        if not self._is_free(rule):
            return self.cells.frozen[rule.literals[0] - self._free]
        conditions = [self.cells.literals[literal] for literal in rule.literals]
        return Rule(tidy(conditions) or tuple(conditions), rule.label)


def _less_one(literals: Literals) -> list[Literals]:
    return [literals[:position] + literals[position + 1 :] for position in range(len(literals))]


@cache
def _reach(places: int) -> NDArray[np.float32]:
    """A rule at a position takes rows from the rules there and after: `(places, 3 x places + 1)`."""
    after = np.tri(places, dtype=np.float32).T
    return np.hstack([after, after, after, np.ones((places, 1), np.float32)])
