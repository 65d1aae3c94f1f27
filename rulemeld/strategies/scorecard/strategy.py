"""scorecard: meld's course of exchanges, with a card in place of the list.

Each step asks for a joint table over the card's cuts and the best new ones. Beside it come
histograms of the card's residuals, from which the next new cuts are taken.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.codebook import chosen_event
from rulemeld.errors import InputError
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.logistic import RIDGE
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.scorecard import MOST_RULES, Scorecard
from rulemeld.logic.vocabulary import event_of
from rulemeld.progress import advance
from rulemeld.protocol.searching import (
    RESIDUAL_UNIT,
    Block,
    CountBins,
    CountCells,
    Layout,
    Logit,
    Regions,
)
from rulemeld.runtime.tuning import one_thread
from rulemeld.strategies.base import State, Task
from rulemeld.strategies.meld import strategy as meld
from rulemeld.strategies.meld.survey import Curve, Survey
from rulemeld.strategies.meld.tables import Plan
from rulemeld.strategies.scorecard.selection import Draft, Selector, size, whole_points, with_cutoff

_USUAL_LITERALS = 12
_PRICE = 2.5  # of a literal, in log-likelihood
_MAX_LENGTH = 3
_LAST_STEPS = 3  # which see all rows
_FEWEST_CELLS, _ROOM_FOR_NEW, _MOST_CELLS = 2**13, 16, 2**18
_FADING = 0.4  # of a cut's gain, each time that it has been tried
_PER_REGION, _MISSES = 4, 8
_BOTH = Block(0, 2)


class CardCourse(Survey):
    """Two classes are one block, in the order that puts the event last."""

    def run(self, proposed: Sequence[Rule]) -> tuple[Scorecard, Curve]:
        """Return the chosen card, and the card of each size with its validation score."""
        steps = self._task.settings.meld.steps
        last = min(_LAST_STEPS, steps - 1)
        with one_thread():
            self._begin(proposed)
            for _ in range(steps - last):
                self._step()
                self._checks.judge(for_good=False)
            trial, self._draw = self._front(), self._draw._replace(hides=False)
            for left in reversed(range(last)):
                self._checks.judge(for_good=not left)
                self._step(trial if left == last - 1 else ())
            front = self._front()
        advance("Searching", steps, steps)
        if not self._beats_chance():
            self._checks.acquit()
            front = front[-1:]
        return front[0], self._curve(front[::-1])

    def _begin(self, proposed: Sequence[Rule]) -> None:
        task, settings, constraints = self._task, self._task.settings, self._task.constraints
        members, self._seen = self._look()
        classes, chosen = task.vocabulary.classes, chosen_event(settings, task.vocabulary)
        self._event = event_of(classes, classes[int(members.argmax())], chosen) or 0
        self._order = 1 - self._event, self._event
        usual = _USUAL_LITERALS + constraints.pinned_literals
        self._most = min(settings.max_literals or usual, MOST_RULES)
        self._seeds = self._seeds_among(proposed)
        self._clauses = tuple(rule.clause for rule in constraints.pinned)
        self._tried: Counter[Condition] = Counter()
        self._logit: Logit | None = None
        self._steps = 0
        by_class = self._histograms[list(self._order)]
        risk = by_class[1].sum() / max(by_class.sum(), 1)
        self._rank(((),), (by_class * np.array([[risk], [1 - risk]]))[np.newaxis])

    def _step(self, trial: Sequence[Scorecard] = ()) -> None:
        """Make one exchange, in which `trial` is scored too, and improve the card on its table."""
        task, (plan, seeds), regions = self._task, self._plan(), ((), *self._clauses)
        asked: dict[str, Any] = {"order": self._order, "draw": self._draw}
        within = (Regions(_BOTH, (), regions),) if self._logit else ()
        table, histograms = self._exchange(
            CountCells(tables=(Layout(_BOTH, plan.axes),), **asked),
            CountBins(regions=within, residuals=self._logit, **asked),
            trial,
            self._as_list(),
        )
        if within:
            self._rank(regions, histograms.reshape(len(regions), 2, -1) / RESIDUAL_UNIT)
        self._selector = selector = Selector(
            plan.read(table.reshape(-1, 2)),
            task.vocabulary,
            task.constraints,
            self._event,
            _PRICE,
            min(_MAX_LENGTH, task.settings.meld.max_rule_length),
        )
        draft = frozenset(map(selector.positions, self._clauses))
        for seed in seeds:
            wider = draft | {selector.positions(seed.clause)}
            draft = max(draft, wider, key=selector.worth) if size(wider) <= self._most else draft
        self._draft = selector.improve(draft, self._most)
        self._clauses = tuple(map(selector.clause, sorted(self._draft)))
        intercept, *weights = selector.fit(self._draft).weights.round(2).tolist()
        self._logit = Logit(self._clauses, tuple(weights), intercept)
        self._steps += 1
        advance("Searching", self._steps, task.settings.meld.steps)

    def _plan(self) -> tuple[Plan, list[Rule]]:
        """The card's cuts, the next seed's, and then the best new ones while the table has room."""
        seeds, self._seeds = self._seeds[:1], self._seeds[1:]
        clauses = *self._clauses, *(seed.clause for seed in seeds)
        plan = Plan(self._task.vocabulary, ()).adding(c for clause in clauses for c in clause)
        most, misses = np.clip(_ROOM_FOR_NEW * plan.size, _FEWEST_CELLS, _MOST_CELLS), 0
        cuts = sorted(self._cuts, key=lambda cut: -cut[0] * _FADING ** self._tried[cut[1]])
        for _, condition in cuts:
            if (wider := plan.adding([condition])).size <= most:
                self._tried[condition] += wider.size > plan.size
                plan = wider
            elif (misses := misses + 1) == _MISSES:
                break
        return plan, seeds

    def _rank(self, regions: Sequence[Clause], residuals: NDArray[Any]) -> None:
        """Score each cut by a Newton step. `residuals` sums their sizes: `(regions, 2, bins)`.

        Half the mean size of a residual is its variance.
        """
        inside, whole = self._bins.counts(residuals), self._bins.rows_in(residuals)
        spread, spread_of_all = inside.sum(axis=1) / 2, whole.sum(axis=1, keepdims=True) / 2 + 1e-9
        slopes = inside[:, 1] - inside[:, 0] - np.diff(whole) * spread / spread_of_all
        free = spread * (1 - spread / spread_of_all)
        if len(regions) > 1:  # a rule of its own adds only what the rule most like it lacks
            share = spread_of_all[1:] / spread_of_all[0]
            covariance = spread[1:] - share * spread[0]
            free[0] -= (covariance**2 / (spread_of_all[1:] * (1 - share) + RIDGE)).max(axis=0)
        gains = slopes**2 / (np.maximum(free, 0) + 2 * RIDGE) / 2
        counts = [6 * _PER_REGION, *[_PER_REGION] * len(regions[1:])]
        self._cuts = list(chain.from_iterable(map(self._best, gains, counts)))

    def _best(self, gains: NDArray[Any], count: int) -> Iterator[tuple[float, Condition]]:
        """No two differ only in their cut point, or are each other's negation."""
        offered = set()
        for gain, condition in islice(self._bins.best(gains), 2 * count):
            if gain >= 1 and condition not in offered:
                offered.add(self._task.vocabulary.negate(condition))
                yield gain, condition

    def _as_list(self) -> RuleList:
        """For the sites' checks: the rules as a list, the weightiest first."""
        if self._logit is None:
            return RuleList((), 0)
        weighted = sorted(
            zip(self._logit.weights, self._clauses, strict=True), key=lambda pair: -abs(pair[0])
        )
        return RuleList(tuple(Rule(c, self._order[w > 0]) for w, c in weighted), self._order[0])

    def _front(self) -> list[Scorecard]:
        """The card, and ever shorter ones."""
        selector = self._selector
        return [self._card(draft) for draft in selector.descent(selector.pruned(self._draft))]

    def _card(self, draft: Draft) -> Scorecard:
        selector = self._selector
        fires, events, rows = selector.inputs(draft)[1:], selector.events, selector.rows
        points = whole_points(selector.fit(draft).weights[1:], fires, events, rows)
        pinned = self._task.constraints.pinned
        signs = {selector.positions(c): 1 if label == self._event else -1 for c, label in pinned}
        for position, rule in enumerate(sorted(draft)):
            if rule in signs:  # an expert's rule speaks for its class, whatever the rows say
                points[position] = signs[rule] * max(signs[rule] * points[position], 1)
        pairs = zip(points.tolist(), map(selector.clause, sorted(draft)), strict=True)
        kept = sorted((pair for pair in pairs if pair[0]), key=lambda pair: (-pair[0], pair[1]))
        card = Scorecard(tuple(c for _, c in kept), tuple(n for n, _ in kept), 0, self._event)
        lines = card.scores.searchsorted(points @ fires)
        counts = [np.bincount(lines, n, len(card.scores)) for n in (rows - events, events)]
        matches = np.column_stack(counts)[:, np.argsort(self._order)] / self._seen
        return with_cutoff(card, matches, self._objective)

    def _beats_chance(self) -> bool:
        """Whether some of the shorter cards gains more than a search this wide does on noise."""
        selector, breadth = self._selector, self._checks.breadth
        bare = selector.fit(selector.pinned).loss
        for draft in selector.descent(self._draft):
            gain = bare - selector.fit(draft).loss
            if self._chance.is_cleared(gain, map(len, draft - selector.pinned), breadth):
                return True
        return False


def begin(task: Task, weights: Weights) -> State:
    """Refuse more than two classes, and whatever meld would."""
    if (classes := len(task.vocabulary.classes)) != 2:
        raise InputError(f"A scorecard is for two classes, and there are {classes}. Use meld.")
    return meld.begin(task, weights)


SCORECARD = replace(
    meld.MELD,
    name="scorecard",
    begin=begin,
    finish=partial(meld.finish, kind=CardCourse),
    most_classes=2,
)
