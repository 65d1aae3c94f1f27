"""One search from its first exchange to its last. All blocks share each exchange.

Most steps hide a fifth of the rows, on which the rules of each size are then scored. The last
steps see all rows.
"""

from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from rulemeld.logic.association import smoothed_shares
from rulemeld.logic.bins import bins_of
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.sampling import BUCKETS, Draw
from rulemeld.progress import advance
from rulemeld.protocol.queries import SumQuery
from rulemeld.protocol.scoring import CountMatches
from rulemeld.protocol.searching import (
    Block,
    CheckLabels,
    CountBins,
    CountBuckets,
    CountCells,
    CountHeldOut,
    Regions,
)
from rulemeld.runtime.tuning import one_thread
from rulemeld.strategies.base import Task
from rulemeld.strategies.meld import curve
from rulemeld.strategies.meld.bad_sites import chances_of_bad
from rulemeld.strategies.meld.chance import Chance
from rulemeld.strategies.meld.leaks import warn_of_leaks
from rulemeld.strategies.meld.objective import Objective
from rulemeld.strategies.meld.refining import Refinement
from rulemeld.strategies.meld.search import Scope, Search

Curve = dict[RuleList, float | None]

_ONE_BLOCK = 10  # classes
_CLASSES_SHARED = 30
_MOST_LEANING = 40
_LAST_SHARE = 0.3
_PATIENCE = 2  # steps without a change, after which the search goes on to its last ones
_LENIENCY = 4.0
_WITH_BACKUPS = 0.75
_RIVALRY = 6
_TIE = 0.2
_CLEAR_LEAD = 1.0
_SUSPECTED = 0.25
_CONVICTED = 0.7


def blocks_of(classes: int) -> list[Block]:
    """The more classes there are, the fewer share a table: each needs cuts of its own."""
    if classes <= _ONE_BLOCK:
        return [Block(0, classes)]
    size, ruled = max(_CLASSES_SHARED // classes, 1), classes - 1  # the last is `otherwise`
    leans = classes <= _MOST_LEANING
    return [Block(start, min(start + size, ruled), leans) for start in range(0, ruled, size)]


class Course:
    """It starts without the sites in `set_aside`, and with `checks_sites` may change them."""

    def __init__(self, task: Task, set_aside: tuple[str, ...], *, checks_sites: bool) -> None:
        self.set_aside = set_aside
        self._task = task
        self._objective = Objective.of(task.settings, task.vocabulary)
        self._checks_sites = checks_sites and len(task.federation.site_rows) > 2
        self._check: CheckLabels | None = None
        self._checked: tuple[RuleList, tuple[str, ...]] | None = None
        self._chances: dict[str, float] = dict.fromkeys(set_aside, 1)
        self._validated: dict[int, float] = {}
        self._steps = 1
        self._stuck = 0

    def run(self, proposed: Sequence[Rule]) -> tuple[RuleList, Curve]:
        """Return the chosen rules, and the rules of each size with their validation score."""
        self._begin(proposed)
        tables = self._task.settings.meld.steps - 1
        last = max(round(_LAST_SHARE * tables), 1)
        with one_thread():
            trial = self._explore(tables - last) if tables > last else []
            if trial and len(self._order) > _MOST_LEANING:
                self._try_backups(tables // 2)
            self._conclude(last, trial)
        rules, lists = self._finish()
        by_size = {own.literals: own for own in (*lists, rules)}
        advance("Searching", tables + 1, tables + 1)
        return rules, {by_size[size]: self._validation_score(size) for size in sorted(by_size)}

    def _explore(self, steps: int) -> list[RuleList]:
        """Search without the validation rows, and return the lists to be scored on them.

        Weak rules and suspected sites are not judged for good yet: one may be hiding the other.
        """
        for left in range(steps, 0, -1):
            if is_last := left == 1 or self._stuck >= _PATIENCE:
                self._step(draws_front=True)
            else:
                self._step(leniency=_LENIENCY)
            bar, before = _CONVICTED if is_last else _SUSPECTED, self.set_aside
            self.set_aside = tuple(site for site, own in self._chances.items() if own > bar)
            if self.set_aside != before:
                self._stuck, self._check = 0, None
            if is_last:
                break
        return curve.curve(self._leaders)

    def _try_backups(self, steps: int) -> None:
        """Give each block a second set of rules, on other columns, if validation rows favour it.

        With many classes, a row that one odd cell keeps from its rule is nearly always lost. Such
        rows are too few to learn from, but rules that describe the class in other terms catch them.
        """
        firsts, backups = self._searches, [own.backup() for own in self._searches]
        if 2 * curve.join(firsts).literals > firsts[0].scope.max_literals:
            return
        self._searches, self._checks_sites, self._check = backups, False, None
        for search in backups:
            search.begin(self._first_histograms)
        for left in range(steps, 0, -1):
            self._step(is_last=left == 1)
        both = [*firsts, *backups]
        lists = curve.join(firsts), curve.join(both)
        held_out = self._task.federation.without(self.set_aside).total(
            *(CountHeldOut(ordered=own.clauses, draw=self._draw) for own in lists)
        )
        short, long = (self._objective.score(r.confusion(n)) for r, n in zip(lists, held_out))
        self._searches = both if 1 - long < _WITH_BACKUPS * (1 - short) else firsts
        if self._searches is both:
            self._validate(lists[1:], held_out[1:])

    def _conclude(self, steps: int, trial: Sequence[RuleList]) -> None:
        """Search on all rows."""
        self._draw, self._checks_sites, self._check = self._draw._replace(hides=False), False, None
        for left in range(steps, 0, -1):
            if left == 1 or (self._stuck > _PATIENCE and left < steps):
                return self._step(trial, draws_front=True, is_last=True)
            self._step(trial)
            trial = []

    def _finish(self) -> tuple[RuleList, list[RuleList]]:
        """Refine the cut points, and keep only rules that fire, if any of them beats chance."""
        chosen, lists = curve.chosen(self._leaders), curve.curve(self._leaders)
        refinement, pinned = Refinement(self._task, chosen), len(self._task.constraints.pinned)
        tables, *matches = self._task.federation.without(self.set_aside).total(
            refinement.query, *(CountMatches(ordered=own.clauses) for own in (chosen, *lists))
        )
        own_rules = chosen._replace(rules=chosen.rules[pinned:])
        if not self._searches[0].scope.chance.is_beaten(own_rules, matches[0][pinned:]):
            bare = RuleList(chosen.rules[:pinned], 0)
            counts = np.vstack([matches[0][:pinned], matches[0][pinned:].sum(axis=0)])
            options = (bare._replace(otherwise=label) for label in reversed(self._order))
            return max(options, key=lambda own: self._objective.score(own.confusion(counts))), []
        refined = refinement.refined(tables, self._objective)
        spare = {
            rule for own in self._searches if own.is_backup for rule in own.outward(own.rules).rules
        }
        chosen, *lists = (
            _firing(own, counts, pinned, spare)
            for own, counts in zip((refined, *lists), matches, strict=True)
        )
        return chosen, lists

    def _begin(self, proposed: Sequence[Rule]) -> None:
        """Fit the search to the table's shape, never to how it is spread over sites."""
        task, settings, bins = self._task, self._task.settings, bins_of(self._task.vocabulary)
        rows, classes = sum(task.federation.site_rows.values()), len(task.vocabulary.classes)
        everything = Regions(Block(0, classes), (), ((),))
        first = CountBins(
            order=tuple(range(classes)), draw=Draw.first(rows, classes), regions=(everything,)
        )
        buckets, histograms = task.federation.without(self.set_aside).total(CountBuckets(), first)
        if task.reads_tables:
            warn_of_leaks(histograms, bins)
        self._draw, members, blocks = Draw.plan(buckets), buckets.sum(axis=1), blocks_of(classes)
        self._order = tuple(np.argsort(members, kind="stable").tolist())
        scope = Scope(
            task.vocabulary,
            self._objective,
            task.constraints,
            Chance(bins, rows, classes),
            self._order,
            members,
            scale=BUCKETS / np.array(self._draw.sample or [BUCKETS] * classes),
            blocks=len(blocks),
            max_length=settings.meld.max_rule_length,
            max_literals=settings.max_literals or np.inf,
            seed=settings.seed,
        )
        seeds = list(dict.fromkeys([*task.constraints.offered, *reversed(proposed)]))
        # With two classes, one gets all rules. Each has a search, until it is clear which.
        self._has_rivals = classes == 2
        rivals = self._order if self._has_rivals else (None,)
        self._searches = [Search(scope, block, seeds, only) for block in blocks for only in rivals]
        self._first_histograms = histograms
        for search in self._searches:
            search.begin(histograms)

    def _step(
        self,
        trial: Sequence[RuleList] = (),
        leniency: float = 0,
        *,
        draws_front: bool = False,
        is_last: bool = False,
    ) -> None:
        """Make one exchange, and let each block improve its rules."""
        asked = [search.ask(draws_front) for search in self._searches]
        regions = () if is_last else tuple(own for _, listed in asked for own in listed)
        rules = curve.join(self._leaders)
        will_check = self._checks_sites and rules.rules and self._checked != (rules, self.set_aside)
        summed: list[SumQuery] = [
            CountCells(order=self._order, draw=self._draw, tables=tuple(own for own, _ in asked)),
            CountBins(order=self._order, draw=self._draw, regions=regions),
            *(CountHeldOut(ordered=own.clauses, draw=self._draw) for own in trial),
            *([CountMatches(ordered=rules.clauses)] if will_check else []),
        ]
        federation = self._task.federation.without(self.set_aside)
        answers = federation.exchange(summed, [self._check] if self._check else [])
        tables, histograms, *others = answers.totals
        self._validate(trial, others[: len(trial)])
        for search, (layout, listed) in zip(self._searches, asked, strict=True):
            table, tables = np.split(tables, [layout.cells * search.lines])
            search.learn(table, leniency, draws_front)
            if not is_last:
                lines = search.lines * sum(len(own.clauses) for own in listed)
                search.rank(histograms[:lines])
                histograms = histograms[lines:]
        if self._check:
            self._chances, self._check = chances_of_bad(answers.each[0], self.set_aside), None
        if will_check:
            self._checked = rules, self.set_aside
            self._check = CheckLabels(rules=rules, arrays={"shares": smoothed_shares(others[-1])})
        if self._has_rivals and self._steps >= _RIVALRY:
            lead = self._leaders[0].worth
            self._searches = [own for own in self._searches if own.worth > lead - _CLEAR_LEAD]
        is_stuck = rules.rules and all(search.is_stuck for search in self._searches)
        self._stuck, self._steps = self._stuck + 1 if is_stuck else 0, self._steps + 1
        advance("Searching", self._steps, self._task.settings.meld.steps + 1)

    @property
    def _leaders(self) -> list[Search]:
        """The searches whose rules make the list. In a tie, the rarer class gets the rules."""
        if not self._has_rivals:
            return self._searches
        rare, common = self._searches[0], self._searches[-1]
        return [common if common.worth > rare.worth + _TIE else rare]

    def _validate(self, lists: Sequence[RuleList], held_out: Sequence[Counts]) -> None:
        for rules, matches in zip(lists, held_out, strict=True):
            if matches.any():
                self._validated[rules.literals] = self._objective.score(rules.confusion(matches))

    def _validation_score(self, literals: int) -> float | None:
        """That of the list nearest in size that was found without the validation rows."""
        nearest = min(self._validated, key=lambda size: abs(size - literals), default=None)
        return None if nearest is None else self._validated[nearest]


def _firing(rules: RuleList, matches: Counts, pinned: int, spare: Collection[Rule]) -> RuleList:
    """Drop the rules that decide no row. A backup waits for new rows, if its class is given at all."""
    fires = matches.any(axis=1)
    given = set(rules.outcomes[fires].tolist())
    kept = [
        position < pinned or fires[position] or (rule in spare and rule.label in given)
        for position, rule in enumerate(rules.rules)
    ]
    return rules._replace(rules=tuple(compress(rules.rules, kept)))
