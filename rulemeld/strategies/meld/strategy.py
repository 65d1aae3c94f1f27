"""meld: LR-XFL rounds, if any, and then a search that asks the sites only for counts that add.

The price of a literal falls from exchange to exchange, so the search passes through short rules
on its way to long ones, and keeps the best of each size.
"""

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np

from rulemeld.errors import InputError
from rulemeld.logic.bins import bins_of
from rulemeld.logic.dnf import count_literals
from rulemeld.logic.folds import FOLDS
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.logic.table import name_key
from rulemeld.progress import advance, log
from rulemeld.protocol.payloads import Tally
from rulemeld.protocol.scoring import SiteResults, TryRules
from rulemeld.protocol.searching import CountBuckets
from rulemeld.protocol.weights import Weights
from rulemeld.strategies.assessment import Learned
from rulemeld.strategies.lr_xfl import LrXfl
from rulemeld.strategies.meld import polishing
from rulemeld.strategies.meld.bad_sites import find_bad_sites
from rulemeld.strategies.meld.class_search import Scope
from rulemeld.strategies.meld.leaks import warn_of_leaks
from rulemeld.strategies.meld.objective import Objective, Surcharges
from rulemeld.strategies.meld.search import Search
from rulemeld.strategies.meld.sizing import PRICES, USUAL_PRICE, Curve, choose_size

_BACKUP_STEPS = 6
_EXTRA_STEPS = 4
# How far into the search the sites are checked, and how much the rules may flatter one by then.
# Early checks are bolder: a site that is set aside is next judged by rules that never saw it.
_SITE_CHECKS = {0.15: 1.5, 0.3: 1.5, 0.45: 1.5, 0.62: 1.0}


class Meld(LrXfl):
    name = "meld"
    default_rounds = 0
    least_rounds = 0
    uses_server_table = False
    controls_size = True

    def begin(self) -> Weights:
        self._objective = Objective.of(self.settings, self.vocabulary)
        self._most_literals = self.settings.max_literals or np.inf
        self._set_aside: tuple[str, ...] = ()
        if (
            pinned := count_literals(r.clause for r in self.constraints.pinned)
        ) > self._most_literals:
            raise InputError(f"The pinned rules alone have {pinned} literals, above max-literals.")
        return super().begin()

    def finish(self, weights: Weights) -> Learned:
        search = self._plan()
        self._run(search, self.settings.meld.steps)
        rules, curve = self._polish(
            *choose_size(search, self._objective, self._most_literals, self._total)
        )
        for site in self._set_aside:
            log.warning(
                "The labels at %s disagree with the other sites', so it was given no weight.", site
            )
        return Learned(rules, weights, curve=curve, set_aside=self._set_aside)

    def _plan(self) -> Search:
        """Fit the search's breadth to the table's shape, never to how it is spread over sites."""
        bins, classes = bins_of(self.vocabulary), len(self.vocabulary.classes)
        rows = sum(self.federation.site_rows.values())
        (buckets,) = self.federation.total(CountBuckets())
        widths, variations, table = (
            ((6, 6, 4, 2, 1), 24, 13)
            if classes <= 4
            else ((3, 3, 2, 1), 12, 10)
            if classes <= 20
            else ((2, 2, 1, 1), 8, 8)
        )
        room = self._most_literals - count_literals(r.clause for r in self.constraints.pinned)
        scope = Scope(
            bins,
            Surcharges(bins, rows),
            self.constraints.allows,
            self.settings.meld.max_rule_length,
            room,
            widths,
            variations,
            table,
        )
        seeds = list(dict.fromkeys([*self.constraints.offered, *reversed(self.proposed)]))
        folds = int(np.clip(24_000 // (rows * classes), 1, FOLDS))
        return Search(
            scope,
            self._objective,
            self.constraints,
            seeds,
            folds,
            buckets,
        )

    def _run(self, search: Search, steps: int) -> None:
        prices, answering = _prices(steps), None
        checks = self._site_checks(steps)
        may_extend = True
        for step in count():
            if step == len(prices):
                break
            if len(self.vocabulary.classes) > 2 and step == steps - _BACKUP_STEPS > 0:
                search.start_backups(USUAL_PRICE)
            each = [TryRules(lists=(search.rules(USUAL_PRICE, np.inf),))] if step in checks else []
            answers = self.federation.exchange(search.ask(prices[step], self._set_aside), each)
            has_changed = answering not in (None, answers.sites)
            if has_changed:
                search.forget_scores()  # they came from other sites' rows
            answering = answers.sites
            search.learn(*answers.totals)
            if step == 0 and self.learner.reads_tables:
                warn_of_leaks(search.first_histograms(answers.totals[0]), bins_of(self.vocabulary))
            if each and self._judge_sites(answers.each[0], checks[step]):
                has_changed = True
                search.start_over()
                checks.pop(step + 1, None)  # there are no rules to judge by until the next step
                # Many bad sites, and still not settled: look once more, and leave time after it.
                is_unsettled = step >= max(checks) and 3 * len(self._set_aside) >= len(answering)
                if is_unsettled and may_extend:
                    checks[step + _EXTRA_STEPS] = checks[step]
                    prices += prices[-1:] * _EXTRA_STEPS
                    may_extend = False
            if has_changed:
                prices[step + 1 :] = _prices(len(prices) - step - 1)
            advance("Searching", step + 1, len(prices))

    def _site_checks(self, steps: int) -> dict[int, float]:
        planned = {round(share * steps): flattery for share, flattery in _SITE_CHECKS.items()}
        possible = range(1, steps - 1) if self.settings.meld.down_weight else ()
        return {step: flattery for step, flattery in planned.items() if step in possible}

    def _judge_sites(self, answers: Mapping[str, SiteResults], flattery: float) -> bool:
        """Decide anew which sites are set aside, and return whether that has changed."""
        results = {site: answer.results[0] for site, answer in answers.items()}
        before, self._set_aside = (
            self._set_aside,
            find_bad_sites(results, self._set_aside, flattery),
        )
        return before != self._set_aside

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

    def _total(self, tallies: Sequence[Tally]) -> list[Counts]:
        return self.federation.total(
            *(t.model_copy(update={"without": self._set_aside}) for t in tallies)
        )


def _prices(steps: int) -> list[float]:
    """Down from dear to cheap, and then back up, to polish the middle of the curve."""
    down = steps * 2 // 3
    return [
        *np.geomspace(PRICES[1], PRICES[-1], down),
        *np.geomspace(PRICES[-3], PRICES[2], steps - down),
    ]
