"""meld: LR-XFL rounds, if any, and then a search that asks the sites only for counts that add.

The size penalty falls from exchange to exchange, so the search passes through short rules
on its way to long ones, and keeps the best of each size.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rulemeld.errors import InputError
from rulemeld.logic.bins import bins_of
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.sampling import FOLDS
from rulemeld.logic.table import name_key
from rulemeld.progress import advance, log
from rulemeld.protocol.queries import SumQuery
from rulemeld.protocol.scoring import TryRules
from rulemeld.protocol.searching import CountBuckets
from rulemeld.strategies import lr_xfl
from rulemeld.strategies.base import Learned, State, Strategy, Task
from rulemeld.strategies.cross_check import failing_sites
from rulemeld.strategies.meld import polishing
from rulemeld.strategies.meld.class_search import Breadth, Scope
from rulemeld.strategies.meld.leaks import warn_of_leaks
from rulemeld.strategies.meld.objective import MultiplicityPenalty, Objective
from rulemeld.strategies.meld.search import Search
from rulemeld.strategies.meld.site_checks import SiteChecks
from rulemeld.strategies.meld.sizing import USUAL_PENALTY, Curve, choose_size, penalty_schedule

_BACKUP_STEPS = 6
_MOST_SEARCHES = 3  # a cleaner vocabulary can show up more bad sites, or clear one
# Held-out scores of more rows than this, over all classes, are steady enough with fewer folds.
_ROWS_FOR_FOLDS = 24_000


def begin(task: Task, weights: Weights) -> State:
    """Refuse, before any round is played, costs and pins that the search could not heed."""
    Objective.of(task.settings, task.vocabulary)
    if (pinned := task.constraints.pinned_literals) > (task.settings.max_literals or np.inf):
        raise InputError(f"The pinned rules alone have {pinned} conditions, above max-literals.")
    return State(weights)


def finish(task: Task, state: State) -> Learned:
    """Search, with the rules that the sites proposed in LR-XFL's rounds as seeds.

    A vocabulary that was learned from labels is fitted again without the sites that are set aside.
    """
    set_aside = failing_sites(task) if task.settings.meld.down_weight else ()
    searched, start = None, (task, state)
    for search in range(1, _MOST_SEARCHES + 1):
        task, state = _without(set_aside, task, state) if set_aside else start
        if task is searched:
            break
        learned = _Course(task, set_aside, checks_sites=search < _MOST_SEARCHES).learn(state)
        searched, set_aside = task, learned.set_aside
    for site in set_aside:
        log.warning(
            "The labels at %s disagree with the other sites', so it was given no weight. "
            "Set meld.down-weight=false to keep it.",
            site,
        )
    return replace(learned, task=task)


def _without(sites: tuple[str, ...], task: Task, state: State) -> tuple[Task, State]:
    given = state.weights if state.is_given else {}  # the rounds' own average may hold these sites
    kept = {site: site not in sites for site in task.federation.site_rows}
    if (cleaner := task.following(kept, given)) is task:
        return task, state
    begin(cleaner, given)
    return cleaner, replace(state.without_rules(), weights=given)


MELD = Strategy(
    "meld",
    lr_xfl.train_query,
    lr_xfl.aggregate,
    finish,
    begin,
    default_rounds=0,
    least_rounds=0,
    uses_server_table=False,
    controls_size=True,
    judges_sites=True,
)


class _Course:
    """One search, from its plan to the polished rules. It starts without `set_aside`."""

    def __init__(
        self, task: Task, set_aside: tuple[str, ...] = (), *, checks_sites: bool = True
    ) -> None:
        self.settings, self.vocabulary = task.settings, task.vocabulary
        self.federation, self.constraints = task.federation, task.constraints
        self._reads_tables = task.reads_tables
        self._objective = Objective.of(self.settings, self.vocabulary)
        self._most_literals = self.settings.max_literals or np.inf
        self._answering: tuple[str, ...] = ()
        meld = self.settings.meld
        self._checks = SiteChecks(meld.steps, set_aside, enabled=checks_sites and meld.down_weight)

    def learn(self, state: State) -> Learned:
        search = self._plan(state.proposed(self.constraints))
        self._run(search, self.settings.meld.steps)
        rules, curve = self._polish(
            *choose_size(search, self._objective, self._most_literals, self._total)
        )
        set_aside = self._checks.set_aside
        return Learned(rules, state.weights, state.records, curve=curve, set_aside=set_aside)

    def _plan(self, proposed: Sequence[Rule]) -> Search:
        """Fit the search's breadth to the table's shape, never to how it is spread over sites."""
        bins, classes = bins_of(self.vocabulary), len(self.vocabulary.classes)
        rows = sum(self.federation.site_rows.values())
        (buckets,) = self.federation.total(CountBuckets())
        scope = Scope(
            bins,
            MultiplicityPenalty(bins, rows),
            self.constraints.allows,
            max_length=self.settings.meld.max_rule_length,
            max_literals=self._most_literals - self.constraints.pinned_literals,
            breadth=Breadth.for_classes(classes),
        )
        seeds = list(dict.fromkeys([*self.constraints.offered, *reversed(proposed)]))
        folds = int(np.clip(_ROWS_FOR_FOLDS // (rows * classes), 1, FOLDS))
        return Search(scope, self._objective, self.constraints, seeds, folds, buckets)

    def _run(self, search: Search, steps: int) -> None:
        """Whenever other rows come to count, the penalties start again in the remaining steps."""
        penalties, step = penalty_schedule(steps), 0
        while penalties:
            if len(self.vocabulary.classes) > 2 and step == steps - _BACKUP_STEPS > 0:
                search.start_backups(USUAL_PENALTY)
            rows_have_changed = self._step(search, step, penalties.pop(0))
            step += 1
            if rows_have_changed:
                penalties = penalty_schedule(steps + self._checks.extra_steps - step)
            advance("Searching", step, step + len(penalties))

    def _step(self, search: Search, step: int, size_penalty: float) -> bool:
        """Make one exchange. Return whether a site came, left, was set aside or taken back."""
        is_check = self._checks.is_due(step)
        trial = [TryRules(lists=(search.rules(USUAL_PENALTY, np.inf),))] if is_check else []
        answers = self.federation.exchange(search.ask(size_penalty, self._checks.set_aside), trial)
        others_answered = step > 0 and answers.sites != self._answering
        self._answering = answers.sites
        if others_answered:
            search.forget_scores()  # they came from other sites' rows
        search.learn(*answers.totals)
        if step == 0 and self._reads_tables:
            warn_of_leaks(search.first_histograms(answers.totals[0]), bins_of(self.vocabulary))
        if is_check and self._checks.judge(step, answers):
            search.start_over()
            return True
        return others_answered

    def _polish(self, chosen: RuleList, curve: Curve) -> tuple[RuleList, Curve]:
        """Cut points are refined in the chosen rules, but not where the settings fix them."""
        fixed = {
            name_key(n) for n, given in self.settings.columns.items() if given.cuts is not None
        }
        grids = {
            feature.name: feature.cuts
            for feature in self.vocabulary.features
            if feature.kind != "date" and not feature.values and name_key(feature.name) not in fixed
        }
        # With two classes the search has already tried every drop, and on the true objective.
        lists = list(curve) if len(self.vocabulary.classes) > 2 else [chosen]
        polished = polishing.polish(
            lists,
            lambda rules: grids if rules == chosen else {},
            self._objective,
            self.constraints,
            self._total,
        )
        points = [
            (polished.get(rules, rules), curve[rules]) for rules in (*reversed(curve), chosen)
        ]
        by_length = {rules.literals: (rules, score) for rules, score in points}
        return polished[chosen], dict(by_length[length] for length in sorted(by_length))

    def _total(self, queries: Sequence[SumQuery]) -> list[Counts]:
        return self.federation.without(self._checks.set_aside).total(*queries)
