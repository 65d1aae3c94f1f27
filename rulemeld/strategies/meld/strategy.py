"""meld: LR-XFL rounds, if any, and then a search that asks the sites only for counts that add.

The price of a literal falls from exchange to exchange, so the search passes through short rules
on its way to long ones, and keeps the best of each size.
"""

from collections.abc import Sequence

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
from rulemeld.protocol.scoring import TryRules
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
        site_checks = {round(share * steps): bias for share, bias in _SITE_CHECKS.items()}
        for step in range(steps):
            if step == steps - _BACKUP_STEPS > 0 and len(self.vocabulary.classes) > 2:
                search.start_backups(USUAL_PRICE)
            checks = []
            if self.settings.meld.down_weight and step in site_checks and 0 < step < steps - 1:
                checks = [TryRules(lists=(search.rules(USUAL_PRICE, np.inf),))]
            answers = self.federation.exchange(search.ask(prices[step], self._set_aside), checks)
            if answering not in (None, answers.sites):
                search.forget_scores()  # they came from other sites' rows
                prices[step + 1 :] = _prices(steps - step - 1)
            answering = answers.sites
            search.learn(*answers.totals)
            if step == 0 and self.learner.reads_tables:
                warn_of_leaks(search.first_histograms(answers.totals[0]), bins_of(self.vocabulary))
            for by_site in answers.each:
                results = {site: answer.results[0] for site, answer in by_site.items()}
                bad = find_bad_sites(results, self._set_aside, site_checks[step])
                if bad != self._set_aside:
                    self._set_aside = bad
                    search.start_over()
                    prices[step + 1 :] = _prices(steps - step - 1)
            advance("Searching", step + 1, steps)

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
