"""Improve a rule list on one joint table, by annealing with large moves.

A move takes some rules out, and grows others from rows that are then wrong. A worse list is taken
now and then, and less often as the temperature falls.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import less_one
from rulemeld.strategies.meld.drafts import TINY, Draft, DraftRule, ListScorer, Outcome

_TEMPERATURE = 0.25  # at the start, in units of merit
_NEAR = 0.6  # a list this close to the current one is worth settling throughout
_FAILURES = 2  # rules grown in vain, after which a list counts as rebuilt
_NOISE = 0.3  # in the logarithm of a literal's mark
_CAREFUL = 0.4  # the share of moves that start with precise rules
_SHORTEST_FIRST = 0.5  # the share of moves that start with all single literals that pay
_CARE = 6  # how much more a false alarm weighs in those


class Annealer:
    """`front` keeps the best draft of each size that it has come across, with its merit."""

    def __init__(self, scorer: ListScorer, rng: np.random.Generator) -> None:
        self.scorer, self._rng = scorer, rng
        self.front: dict[int, tuple[float, Draft]] = {}
        self._is_denial = np.array([*(c.op == "!=" for c in scorer.cells.literals), False])

    def anneal(self, draft: Draft, effort: float) -> Draft:
        """Return the best list found from this one, after placing about `effort` rules."""
        scorer, worth = self.scorer, self.scorer.worth
        current = best = self._settle(draft)
        end = scorer.work + effort
        while scorer.work < end:
            scorer.work += 1
            found = self._ruin(current)
            if self._rng.random() < _CAREFUL:
                found = self._rebuild_carefully(found)
            found = self._rebuild(found)
            if found != current and worth(found) > worth(current) - _NEAR:
                found = self._settle(found)
            temperature = _TEMPERATURE * max(end - scorer.work, 0) / effort
            if worth(found) >= worth(current) - temperature * self._rng.exponential():
                current = found
            if worth(current) > worth(best) + TINY:
                best = current
        return self._settle(best)

    def descend(self, draft: Draft) -> None:
        """Fill the front with ever shorter lists, each dropping what loses least for its size."""
        scorer = self.scorer
        while options := self._shorter(draft):
            before, after = scorer.outcome(draft), map(scorer.outcome, options)
            losses = [(before.merit - o.merit) / (before.literals - o.literals) for o in after]
            shorter = options[np.argmin(losses)]
            scorer.limit(scorer.outcome(shorter).literals)
            draft = self._settle(shorter)

    def note(self, draft: Draft) -> None:
        """Put a draft on the front, if it is the best of its size."""
        outcome = self.scorer.outcome(draft)
        merit = outcome.worth + self.scorer.size_penalty * outcome.literals
        if merit > self.front.get(outcome.literals, (-np.inf,))[0]:
            self.front[outcome.literals] = merit, draft

    def _shorter(self, draft: Draft) -> list[Draft]:
        options = []
        for position, rule in enumerate(draft.rules):
            if self.scorer.is_free(rule):
                rest = draft.without(position)
                parts = (rule._replace(literals=part) for part in less_one(rule.literals) if part)
                options += [
                    rest,
                    *(rest.having(r, position) for r in parts if self.scorer.allows(r)),
                ]
        return options

    def _settle(self, draft: Draft) -> Draft:
        """Put each rule in its best form and place, or drop it, until none changes."""
        for _ in range(len(draft.rules) + 2):
            before = draft
            for rule in before.rules:
                if self.scorer.is_free(rule) and rule in draft.rules:
                    draft = self._revise(draft, draft.rules.index(rule))
            others = (draft._replace(otherwise=line) for line in self.scorer.lines.defaults)
            draft = max([draft, *others], key=lambda d: round(self.scorer.worth(d), 5))
            if draft == before:
                break
        self.note(draft)
        return draft

    def _revise(self, draft: Draft, position: int) -> Draft:
        scorer = self.scorer
        found = scorer.offer(draft.without(position), draft.rules[position])
        is_better = scorer.worth(found) > scorer.worth(draft) + TINY
        return found if is_better or not scorer.beats_chance(draft, position) else draft

    def _ruin(self, draft: Draft) -> Draft:
        """Take out a new `otherwise`'s rules, none, one class's, some neighbours, or any two."""
        rng, otherwise, defaults = self._rng, draft.otherwise, self.scorer.lines.defaults
        free = list(filter(self.scorer.is_free, draft.rules))
        kind = rng.random()
        if kind < 0.15 and len(defaults) > 1:
            otherwise = defaults[rng.integers(len(defaults))]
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
        failures, labels = 0, self.scorer.lines.labels
        if self._rng.random() < _SHORTEST_FIRST:
            before, nothing = None, DraftRule((), labels[self._rng.integers(len(labels))])
            while draft != before:
                before, (draft, _) = draft, self.scorer.place(draft, nothing)
        while failures < _FAILURES and (grown := self._grow(draft)):
            found = self.scorer.offer(draft, grown[0])
            failures = failures + 1 if found == draft else 0
            draft = found
        return draft

    def _rebuild_carefully(self, draft: Draft) -> Draft:
        """Add only precise rules. A broad one would gain more now, and hide the precise ones."""
        scorer, failures = self.scorer, 0
        is_barred = self._is_denial & (self._rng.random() < 0.5)
        while failures <= _FAILURES and (grown := self._grow(draft, _CARE, is_barred)):
            (rule, position), failures = grown, failures + 1
            found = draft.having(rule, position)
            if (
                scorer.worth(found) > scorer.worth(draft) + TINY
                and scorer.outcome(found).literals <= scorer.max_literals
                and scorer.allows(rule)
                and scorer.beats_chance(found, position)
            ):
                draft, failures = found, 0
        return draft

    def _grow(
        self, draft: Draft, care: float = 1, is_barred: Any = False
    ) -> tuple[DraftRule, int] | None:
        """Draw a row that is wrong, and return a rule for it with a position ahead of its own."""
        scorer, lines, outcome = self.scorer, self.scorer.lines, self.scorer.outcome(draft)
        pinned = len(lines.pinned)
        wrong = outcome.matches * (outcome.outcomes[:, np.newaxis] != np.arange(lines.count))
        regrets = (wrong[pinned:].sum(axis=0) * scorer.merit.row_worth).take(lines.labels)
        if not regrets.any():
            return None
        scorer.work += 0.5
        label = lines.labels[self._draw(regrets)]
        is_open = (outcome.outcomes != label)[outcome.deciders] & (outcome.deciders >= pinned)
        seed = self._draw(scorer.counts[label] * is_open)
        position = int(outcome.deciders[seed])
        if self._rng.random() < 0.5:
            position = int(self._rng.integers(pinned, position + 1))
        (cells,) = (is_open & (outcome.deciders >= position)).nonzero()
        literals = self._narrow(
            self._stakes(outcome, cells, label, care),
            scorer.truth.take(cells, axis=0),
            (scorer.truth[seed] == 0) | is_barred,
            price=scorer.size_penalty / scorer.merit.slope(outcome.merit),
        )
        return (DraftRule(tuple(sorted(literals)), label), position) if literals else None

    def _stakes(self, outcome: Outcome, cells: Any, label: int, care: float) -> NDArray[Any]:
        """What the objective wins and loses, `(2, cells)`, if these cells are given the line."""
        scorer = self.scorer
        given, members = outcome.outcomes[outcome.deciders[cells]], scorer.counts[label][cells]
        per_hit, per_prediction = scorer.merit.stakes(outcome.hits, outcome.predicted)
        dilution = per_prediction[label] - per_prediction[given]
        wins = members * (per_hit[label] - dilution)
        losses = scorer.counts[given, cells] * per_hit[given]
        losses += (scorer.totals[cells] - members) * dilution
        return np.maximum(np.array([wins, care * losses], np.float32), 0)

    def _narrow(
        self, stakes: NDArray[Any], truth: NDArray[Any], is_barred: Any, price: float
    ) -> list[int]:
        """Add literals by FOIL's gain, and keep as many of them as pay best."""
        noise = self._rng.lognormal(0, _NOISE, truth.shape[1])
        literals: list[int] = []
        gains: list[float] = []
        while len(literals) < self.scorer.lines.scope.max_length:
            won, lost = stakes @ truth
            purity = np.log((won + 1e-12) / (won + lost + price))
            marks = won * (purity - purity[-1] + 0.02) * noise  # a little even for no gain: XOR
            marks[is_barred | (lost >= 0.9999 * lost[-1])] = -np.inf
            if marks[best := marks.argmax()] == -np.inf:
                break
            literals.append(int(best))
            gains.append(won[best] - lost[best] - price * len(literals))
            if won[best] - price * (len(literals) + 1) < max(gains):
                break
            stakes *= truth[:, best]
        return literals[: gains.index(max(gains)) + 1] if gains else []

    def _draw(self, weights: NDArray[Any]) -> int:
        running = weights.cumsum(dtype=np.float64)
        return int(running.searchsorted(self._rng.random() * running[-1], "right"))
