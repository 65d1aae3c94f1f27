"""One search from its first exchange to its last. All blocks share each exchange.

Most steps hide a fifth of the rows, on which the rules of each size are then scored. The last
steps see all rows.
"""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import Rule, RuleList, covers
from rulemeld.logic.sampling import Draw
from rulemeld.progress import advance
from rulemeld.protocol.queries import SumQuery
from rulemeld.protocol.scoring import CountMatches
from rulemeld.protocol.searching import Block, CountBins, CountCells, Layout
from rulemeld.runtime.tuning import one_thread
from rulemeld.strategies.meld import curve
from rulemeld.strategies.meld.blocks import Lines, Scope, blocks_of
from rulemeld.strategies.meld.refining import Refinement
from rulemeld.strategies.meld.search import Search
from rulemeld.strategies.meld.survey import Curve, Survey

_LAST_SHARE = 0.3  # of the steps, which see all rows
_PATIENCE = 2  # steps without a change, after which the search goes on to its last ones
_LENIENCY = 4.0  # in log-likelihood
_WITH_BACKUPS = 0.75  # the share of the validation loss that may be left
_RIVALRY = 4  # steps in which the commoner of two classes must take the lead
_TIE = 0.2  # in merit


class Course(Survey):
    """The search for a rule list."""

    def run(self, proposed: Sequence[Rule]) -> tuple[RuleList, Curve]:
        """Return the chosen rules, and the rules of each size with their validation score."""
        steps = self._task.settings.meld.steps
        last = max(round(_LAST_SHARE * (steps - 1)), 1)
        with one_thread():
            self._begin(proposed)
            trial = self._explore(steps - 1 - last, judges_for_good=last == 1)
            if trial and (lines := self._searches[0].lines).others and not lines.block.leans:
                self._try_backups((steps - 1) // 2)
            self._conclude(last, trial)
        rules, lists = self._finish()
        advance("Searching", steps, steps)
        return rules, self._curve([*lists, rules])

    def _begin(self, proposed: Sequence[Rule]) -> None:
        """Fit the search to the table's shape, never to how it is spread over sites."""
        task = self._task
        settings, classes = task.settings, len(task.vocabulary.classes)
        members, seen = self._look()
        self._has_rivals = classes == 2
        self._backups: list[Search] = []
        self._steps = self._stuck = 0
        blocks = blocks_of(classes)
        self._scope = scope = Scope(
            task.vocabulary,
            self._objective,
            task.constraints,
            self._chance,
            order=tuple(np.argsort(members, kind="stable").tolist()),
            members=members,
            scale=1 / seen,
            blocks=len(blocks),
            max_length=settings.meld.max_rule_length,
            max_literals=settings.max_literals or np.inf,
            seed=settings.seed,
            sites_differ=bool(self._draw.mix),
        )
        seeds = self._seeds_among(proposed)
        # With two classes one gets all rules. Each has a search, until it is clear which.
        rivals = scope.order if self._has_rivals else (None,)
        self._searches = [
            Search(Lines(scope, block, only), self._histograms, seeds)
            for block in blocks
            for only in rivals
        ]

    def _explore(self, steps: int, judges_for_good: bool) -> list[RuleList]:
        """Search without the validation rows, and return the lists to be scored on them.

        Weak rules and suspected sites are judged for good only at the end: each can hide the other.
        """
        for step in range(1, steps + 1):
            is_last = step == steps or self._stuck >= _PATIENCE
            self._step(self._searches, leniency=0 if is_last else _LENIENCY, draws_front=is_last)
            if self._checks.judge(for_good=is_last and judges_for_good):
                self._stuck = 0
            elif step >= _RIVALRY and self._leaders == self._searches[:1]:
                self._searches = self._leaders
            if is_last:
                return curve.curve(self._leaders)
        return []

    def _try_backups(self, steps: int) -> None:
        """Give each block a second set of rules, on other columns, if validation rows favour it.

        With many classes, a row that one odd cell keeps from its rule is nearly always lost. Such
        rows are too few to learn from, but rules that describe the class in other terms catch them.
        """
        short = curve.join(self._searches)
        if 2 * short.literals > self._scope.max_literals:
            return
        backups = [
            Search(s.lines, self._histograms, avoided=s.found.columns) for s in self._searches
        ]
        for step in range(1, steps + 1):
            self._step(backups, is_last=step == steps)
        lists = short, curve.join([*self._searches, *backups])
        self._validate(lists, self._trusted.total(*self._held_out(lists)))
        without, having = (1 - (self._validation_score(rules.literals) or 0) for rules in lists)
        if having < _WITH_BACKUPS * without:
            self._backups = backups
            for first, backup in zip(self._searches, backups, strict=True):
                first.avoid(backup.found.columns)

    def _conclude(self, steps: int, trial: Sequence[RuleList]) -> None:
        """Search on all rows. The sites are judged for good before the last step."""
        self._draw, is_last = self._draw._replace(hides=False), steps == 1
        for step in range(1, steps + 1):
            searches = [*self._searches, *self._backups]
            self._step(searches, trial if step == 1 else (), draws_front=is_last, is_last=is_last)
            if is_last:
                return
            self._searches = self._leaders
            is_last = step + 1 == steps or self._stuck > _PATIENCE
            if self._checks.judge(for_good=is_last):
                self._stuck, is_last = 0, step + 1 == steps

    def _finish(self) -> tuple[RuleList, list[RuleList]]:
        """Refine the cut points, and keep only rules that fire, if the list beats chance."""
        scope, pinned = self._scope, len(self._scope.constraints.pinned)
        chosen, lists = curve.join([*self._leaders, *self._backups]), curve.curve(self._leaders)
        if chosen.literals > scope.max_literals:
            (chosen,) = curve.at_sizes(self._leaders, [scope.max_literals])
        weighting = Draw(mix=self._draw.mix)
        refinement = Refinement(self._task, chosen, weighting)
        queries = (_count_matches(rules, weighting, len(scope.order)) for rules in (chosen, *lists))
        tables, *flat = map(self._in_rows, self._trusted.total(refinement.query, *queries))
        matches = [counts.reshape(-1, len(scope.order)) for counts in flat]
        found, breadth = chosen.rules[pinned:], self._checks.breadth
        if not scope.chance.is_beaten(found, matches[0][pinned:], breadth):
            self._checks.acquit()
            counts = np.vstack([matches[0][:pinned], matches[0][pinned:].sum(axis=0)])
            bare = (RuleList(chosen.rules[:pinned], label) for label in reversed(scope.order))
            return max(bare, key=lambda rules: scope.objective.score(rules.confusion(counts))), []
        spare = {rule for backup in self._backups for rule in backup.found.rules}
        refined = refinement.refined(tables, scope.objective)
        chosen, *lists = (
            _firing(rules, counts, pinned, spare)
            for rules, counts in zip((refined, *lists), matches, strict=True)
        )
        return chosen, lists

    def _step(
        self,
        searches: Sequence[Search],
        trial: Sequence[RuleList] = (),
        *,
        leniency: float = 0,
        draws_front: bool = False,
        is_last: bool = False,
    ) -> None:
        """Make one exchange, in which `trial` is scored too, and let each search improve."""
        layouts, regions = zip(*(search.ask(draws_front) for search in searches), strict=True)
        regions = ([],) * len(searches) if is_last else regions
        order, rules = self._scope.order, curve.join(self._leaders)
        tables, histograms = self._exchange(
            CountCells(order=order, draw=self._draw, tables=layouts),
            CountBins(order=order, draw=self._draw, regions=tuple(chain(*regions))),
            trial,
            rules,
        )
        for search, layout, listed in zip(searches, layouts, regions, strict=True):
            lines = search.lines.count
            table, tables = np.split(tables, [layout.cells * lines])
            size = sum(len(family.clauses) for family in listed) * lines
            histogram, histograms = np.split(histograms, [size])
            search.learn(table, histogram, leniency, draws_front)
        is_stuck = rules.rules and all(search.is_stuck for search in searches)
        self._stuck, self._steps = self._stuck + 1 if is_stuck else 0, self._steps + 1
        advance("Searching", self._steps, max(self._task.settings.meld.steps, self._steps + 1))

    @property
    def _leaders(self) -> list[Search]:
        """The searches whose rules make the list. In a tie, the rarer class gets the rules."""
        if not self._has_rivals:
            return self._searches
        rare, common = self._searches[0], self._searches[-1]
        return [common if common.worth > rare.worth + _TIE else rare]


def _count_matches(rules: RuleList, draw: Draw, classes: int) -> SumQuery:
    if not draw.mix:
        return CountMatches(ordered=rules.clauses)
    table = Layout(Block(0, classes), (rules.clauses,))
    return CountCells(order=tuple(range(classes)), draw=draw, tables=(table,))


def _firing(rules: RuleList, matches: Counts, pinned: int, spare: Collection[Rule]) -> RuleList:
    """Drop the rules that decide no row, or that a moved cut point has put inside a neighbour.

    A backup waits for new rows, if its class has any.
    """
    fires = matches.sum(axis=1) > 0
    given = set(rules.outcomes[fires].tolist())
    kept = list(rules.rules[:pinned])
    for rule, has_rows in zip(rules.rules[pinned:], fires[pinned:], strict=False):
        if has_rows or (rule in spare and rule.label in given):
            if len(kept) > pinned and covers(rule, kept[-1]):
                kept.pop()
            if len(kept) == pinned or not covers(kept[-1], rule):
                kept.append(rule)
    return rules._replace(rules=tuple(kept))
