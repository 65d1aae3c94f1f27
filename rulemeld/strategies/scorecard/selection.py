"""Choose a card on one joint table: rules by a logistic model's fit, then points and cut-off."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.constraints import Constraints
from rulemeld.logic.formulas import Clause, less_one, tidy
from rulemeld.logic.logistic import FAINT_RIDGE, RIDGE, Logistic, fit_logistic
from rulemeld.logic.metrics import Floats
from rulemeld.logic.rules import Rule
from rulemeld.logic.scorecard import Scorecard
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.strategies.meld.objective import Objective
from rulemeld.strategies.meld.tables import Cells

Literals = tuple[int, ...]
Draft = frozenset[Literals]

_SHORTLIST = 3  # of the best Newton steps, which are then fitted in full
_SINGLES = 2  # new rules of one literal, beside those
_PER_DENIAL = 0.02  # `=` reads better than `!=`
_LARGEST = 9  # points of one rule
_PER_POINT = 0.05  # the log-likelihood for which the largest may be one more


class Selector:
    """A draft is a set of clauses, by the positions of their literals in the table.

    The table's counts are of the other class and of the `event`. A literal must gain its `price`
    in log-likelihood.
    """

    def __init__(
        self,
        cells: Cells,
        vocabulary: Vocabulary,
        constraints: Constraints,
        event: int,
        price: float,
        max_length: int,
    ) -> None:
        self.events = cells.counts[:, 1].astype(float)
        self.rows = cells.counts.sum(axis=1).astype(float)
        self._literals, self._truth = cells.literals, cells.truth.astype(float)
        self._vocabulary, self._constraints, self._event = vocabulary, constraints, event
        self._max_length = max_length
        self._prices = [price + _PER_DENIAL * (c.op == "!=") for c in cells.literals]
        self.pinned = frozenset(self.positions(rule.clause) for rule in constraints.pinned)
        self._known: dict[Literals, float] = {}  # the latest weights, from which a fit starts
        self.fit, self._fires = cache(self._fit), cache(self._firing)

    def positions(self, clause: Clause) -> Literals:
        """Translate a clause whose literals are in the table."""
        return tuple(sorted(map(self._literals.index, clause)))

    def clause(self, literals: Literals) -> Clause:
        """Translate back."""
        conditions = [self._literals[literal] for literal in literals]
        return tidy(conditions) or tuple(conditions)

    def inputs(self, draft: Draft) -> NDArray[np.float64]:
        """Where each rule holds, `(1 + rules, cells)`, after a line of ones."""
        return np.array([self._fires(rule) for rule in ((), *sorted(draft))])

    def worth(self, draft: Draft) -> float:
        """What the search maximises. A draft that an expert has ruled out has none."""
        fitted = self.fit(draft)
        if not all(map(self._is_allowed, sorted(draft), fitted.weights[1:])):
            return -np.inf
        return -fitted.loss - sum(self._prices[literal] for rule in draft for literal in rule)

    def improve(self, draft: Draft, most: float) -> Draft:
        """Grow the draft. Then take each rule or literal out, and keep what regrows better."""
        best = self._grow(draft, most)
        for rule in sorted(best - self.pinned):
            for rest in self._without(best, rule) if rule in best else ():
                found = self._grow(rest, most)
                if self.worth(found) > self.worth(best) + 0.05:
                    best = found
                    break
        return best

    def pruned(self, draft: Draft) -> Draft:
        """Drop what only shares a large weight out, and so gains nothing but a smaller ridge."""

        def cost(option: Draft) -> float:
            start = self.fit(option).weights
            fitted = fit_logistic(self.inputs(option), self.events, self.rows, start, FAINT_RIDGE)
            return fitted.loss + min(self._prices, default=0) * size(option)

        while (best := min([draft, *self._shorter(draft)], key=cost)) != draft:
            draft = best
        return draft

    def descent(self, draft: Draft) -> Iterator[Draft]:
        """The draft, and ever shorter ones, each dropping what loses least for its size."""
        yield draft
        while options := self._shorter(draft):
            losses = [
                (self.fit(option).loss - self.fit(draft).loss) / (size(draft) - size(option))
                for option in options
            ]
            yield (draft := options[np.argmin(losses)])

    def _shorter(self, draft: Draft) -> list[Draft]:
        found = [d for rule in sorted(draft - self.pinned) for d in self._without(draft, rule)]
        return [option for option in found if self.worth(option) > -np.inf] or found

    def _without(self, draft: Draft, rule: Literals) -> list[Draft]:
        return [draft - {rule}, *(draft - {rule} | {part} for part in less_one(rule) if part)]

    def _grow(self, draft: Draft, most: float) -> Draft:
        while size(draft) < most:
            options = [d for d in self._longer(draft) if size(draft) < size(d) <= most]
            gains = [(self.worth(d) - self.worth(draft)) / (size(d) - size(draft)) for d in options]
            if not max(gains, default=0) > 0:
                break
            draft = options[np.argmax(gains)]
        return draft

    def _longer(self, draft: Draft) -> Iterator[Draft]:
        """Add a literal as a rule, to a rule or to its copy, where a Newton step gains most."""
        fitted, inputs = self.fit(draft), self.inputs(draft)
        bases = [(), *(rule for rule in sorted(draft) if len(rule) < self._max_length)]
        spread = self.rows * fitted.risks * (1 - fitted.risks)
        stakes = np.vstack([self.events - self.rows * fitted.risks, inputs * spread])
        sums = np.array([(self._truth * self._fires(base)) @ stakes.T for base in bases])
        slopes, shared = sums[..., 0], sums[..., 1:]  # (bases, literals), and by input too
        # Only the part that the rules so far cannot mimic is of use.
        mimicked = (shared @ np.linalg.inv(fitted.curvature) * shared).sum(axis=-1)
        gains = slopes**2 / (np.maximum(shared[..., 0] - mimicked, 0) + RIDGE) / 2

        def best(among: NDArray[np.float64]) -> Iterator[tuple[Literals, Literals]]:
            for place in np.argsort(-among, axis=None, kind="stable").tolist():
                base, literal = bases[place // len(self._prices)], place % len(self._prices)
                if gains.flat[place] <= self._prices[literal] / 3:
                    return
                if self._is_allowed(rule := tuple(sorted({*base, literal})), slopes.flat[place]):
                    yield base, rule

        shortlist = *islice(best(gains), _SHORTLIST), *islice(best(gains[0]), _SINGLES)
        for base, rule in dict.fromkeys(shortlist):
            yield draft | {rule}
            if base and base not in self.pinned:
                yield (draft | {rule}) - {base}

    def _is_allowed(self, literals: Literals, weight: float) -> bool:
        has_bans = self._constraints.banned or self._constraints.banned_columns
        if literals in self.pinned or not has_bans:
            return True
        rule = Rule(self.clause(literals), self._event if weight > 0 else 1 - self._event)
        # Points against the opposite condition would say the same.
        opposite = Rule((self._vocabulary.negate(rule.clause[0]),), 1 - rule.label)
        return all(map(self._constraints.allows, [rule, *[opposite] * (len(literals) == 1)]))

    def _fit(self, draft: Draft) -> Logistic:
        terms = [(), *sorted(draft)]
        start = np.array([self._known.get(term, 0) for term in terms])
        fitted = fit_logistic(self.inputs(draft), self.events, self.rows, start)
        self._known |= zip(terms, fitted.weights.tolist(), strict=True)
        return fitted

    def _firing(self, literals: Literals) -> NDArray[np.float64]:
        return self._truth[list(literals)].prod(axis=0)


def size(draft: Draft) -> int:
    """Its literals in all."""
    return sum(map(len, draft))


def whole_points(weights: Floats, fires: Floats, events: Floats, rows: Floats) -> NDArray[np.intp]:
    """Round on the scale that loses least, and on a smaller one if that hardly matters."""
    relative = weights / max(np.abs(weights).max(initial=0), 1e-9)

    def cost(largest: int) -> float:
        scores = np.rint(relative * largest) @ fires / largest
        inputs = np.array([np.ones_like(scores), scores])
        return fit_logistic(inputs, events, rows, ridge=FAINT_RIDGE).loss + _PER_POINT * largest

    return np.rint(relative * min(range(1, _LARGEST + 1), key=cost)).astype(np.intp)


def with_cutoff(card: Scorecard, matches: NDArray[Any], objective: Objective) -> Scorecard:
    """`matches` are the rows by score and class. Of equally good cut-offs, take the middle one."""
    cutoffs = [*card.scores.tolist(), int(card.scores[-1]) + 1]
    options = [card._replace(cutoff=cutoff) for cutoff in cutoffs]
    scores = np.array([objective.score(option.confusion(matches)) for option in options])
    (best,) = (scores >= scores.max() - 1e-12).nonzero()
    return options[best[len(best) // 2]]
