"""A strategy's task under one vocabulary, and its next task if the vocabulary is fitted again.

A vocabulary that is learned from labels, as VisionLogic's is, has to exist before any site can be
judged by its rules. So it follows the judgement: it is fitted again under the sites' weights.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import gcd

from rulemeld.data.datasets import ClientDataset
from rulemeld.errors import InputError
from rulemeld.learners.base import MAX_SITE_WEIGHT, BaseLearner, Site
from rulemeld.logic.constraints import Constraints
from rulemeld.logic.edits import Edits
from rulemeld.logic.fixed_point import Weights
from rulemeld.progress import log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.training import TRIAL_ROUND
from rulemeld.settings.run import Settings
from rulemeld.strategies import expert
from rulemeld.strategies.base import State, Strategy, Task


@dataclass(frozen=True)
class Tasks:
    """What all tasks of a run share. `table` is the server's validation table, if it has one."""

    settings: Settings
    strategy: Strategy
    learner: BaseLearner
    edits: Edits
    table: ClientDataset | None

    def under(self, federation: Federation, site_weights: Mapping[str, int] | None = None) -> Task:
        """Return the task under this run config, whose vocabulary had these `site_weights`."""
        config, learner = federation.config, self.learner
        task = Task(
            self.settings,
            federation,
            validation=Site(self.table, config, learner) if self.table else federation,
            constraints=Constraints(),
            reads_tables=learner.reads_tables,
            weighting=self.strategy.weighting,
            aggregator=self.strategy.aggregator,
        )
        if not learner.follows_sites:
            return self.with_edits(task)
        with suppress(InputError):  # The edits may name a predicate of a vocabulary still to come.
            task = self.with_edits(task)
        return replace(task, refit=partial(self._refit, federation, site_weights or {}))

    def with_edits(self, task: Task) -> Task:
        """Look the expert's edits up in the task's vocabulary, and refuse any that do not fit."""
        constraints = expert.constraints_of(self.edits, task.vocabulary, self.settings)
        return replace(task, constraints=constraints)

    def _refit(
        self,
        federation: Federation,
        before: Mapping[str, int],
        judged: Mapping[str, float],
        weights: Weights,
    ) -> Task | None:
        everyone = dict.fromkeys(federation.site_rows, 0) | _whole_numbers(judged)
        site_weights = _whole_numbers(federation.shielded(everyone))
        if site_weights == dict.fromkeys(everyone, 1):
            site_weights = {}
        if site_weights == before:
            return None
        log.info("Fitting the vocabulary again, under the sites' new weights.")
        refit = partial(self.learner.refit, federation, site_weights, weights)
        return self.under(federation.under(federation.with_fixed_cohort(refit)), site_weights)


def _whole_numbers(site_weights: Mapping[str, float]) -> dict[str, int]:
    """Keep the proportions as nearly as small numbers can, and leave out those that come to 0."""
    most = max(site_weights.values())
    scaled = {site: round(MAX_SITE_WEIGHT * n / most) for site, n in site_weights.items()}
    common = gcd(*scaled.values())
    return {site: n // common for site, n in scaled.items() if n}


def after_trial(task: Task, strategy: Strategy, weights: Weights) -> Task:
    """Play a round only to judge the sites, and return the task from which real rounds start.

    It takes no notice of edits, so that these meet the vocabulary that their author saw.
    """
    trial = replace(task, constraints=Constraints(), aggregator=None)

    def play() -> State:
        query = strategy.query(trial, TRIAL_ROUND, weights)
        return strategy.aggregate(trial, State(weights), query, task.federation.ask(query))

    return task.following(task.federation.with_fixed_cohort(play).judgement, {})
