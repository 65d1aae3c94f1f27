"""A run at the server, from agreeing on a vocabulary to its record.

`strategy.py` plays its rounds in between, through Flower's methods.
"""

from dataclasses import dataclass, replace
from typing import Self

from flwr.serverapp import Grid

from rulemeld.data.codebook import chosen_event
from rulemeld.data.partitions import Partition
from rulemeld.data.subgroups import Subgroups
from rulemeld.learners.agreement import common_schema, with_common_range
from rulemeld.learners.base import BaseLearner
from rulemeld.logic.constraints import format_constraints
from rulemeld.progress import log
from rulemeld.protocol.queries import RunConfig
from rulemeld.runs.record import RunRecord
from rulemeld.server.breakdown import agree_on_subgroups
from rulemeld.server.evaluation import evaluate
from rulemeld.server.federation import GridFederation
from rulemeld.server.leaving_out import Fold, check_leaving_out
from rulemeld.server.tasks import Tasks, after_trial
from rulemeld.settings.run import Settings
from rulemeld.strategies import expert
from rulemeld.strategies.base import State, Strategy, Task


@dataclass
class OngoingRun:
    """The sites, the strategy's task and its state. `subgroups` are None in a fold.

    In a loop that `is_own_loop`, the user's, replies come straight from a Grid.
    """

    federation: GridFederation
    tasks: Tasks
    task: Task
    state: State
    subgroups: list[Subgroups] | None
    is_own_loop: bool
    bytes_before_round: int = 0

    @classmethod
    def begin(
        cls,
        grid: Grid,
        settings: Settings,
        strategy: Strategy,
        learner: BaseLearner,
        partition: Partition | None,
        fold: Fold | None,
        *,
        is_own_loop: bool,
    ) -> Self:
        """Agree on the vocabulary with the sites, and make the first state."""
        edits = expert.edits_of(settings)
        sites = len(partition.sites) if partition else settings.sites or 1
        if fold:
            federation = fold.federation
        else:
            federation = GridFederation(grid, settings, sites, simulated=partition is not None)
        if settings.leave_site_out:
            check_leaving_out(settings, sites, federation.sums_securely)
        if strategy.aggregator:
            strategy.aggregator.check(federation)

        def agree() -> tuple[Settings, RunConfig]:
            described = federation.describe()
            seen, narrowed = expert.hide_banned(described, settings, edits, learner.reads_tables)
            schema, on_images = common_schema(seen, narrowed, fold.classes if fold else ())
            ranged = RunConfig(settings=with_common_range(federation.config.settings, seen))
            config = learner.agree(federation.under(ranged), schema, on_images)
            return with_common_range(narrowed, seen), config

        settings, config = federation.with_fixed_cohort(agree)
        chosen_event(settings, config.agreed)  # a typo should not wait for the rules
        known = config.agreed.features if learner.reads_tables else ()
        subgroups = None if fold else agree_on_subgroups(federation.under(config), known)
        table = partition.validation(config.agreed) if partition else None

        tasks = Tasks(settings, strategy, learner, edits, table)
        task = tasks.under(federation.under(config))
        if task.refit and strategy.judges_sites and (settings.rounds or is_own_loop):
            task = after_trial(task, strategy, learner.initial_weights(config))
            config = task.federation.config
        state = strategy.begin(task, learner.initial_weights(config))
        return cls(federation.under(config), tasks, task, state, subgroups, is_own_loop)

    def follow_last_round(self) -> None:
        """Before a round, bring the vocabulary up to the last one's weights and model."""
        self.federation.ask_everyone()
        # A sample's weights say nothing of the other sites, so the trial round's then stand.
        asks_all = self.task.settings.fraction_train == 1
        if self.tasks.strategy.judges_sites and self.state.rounds and asks_all:
            task = self.task.following(self.state.judgement, self.state.weights)
            if task is not self.task:
                self._turn_to(task)
                self.state = self.state.without_rules()

    @property
    def has_reached_target(self) -> bool:
        """Line 1 of LR-XFL's Algorithm 1: whether the last round's model is accurate enough."""
        target, played = self.task.settings.lr_xfl.target_accuracy, self.state.rounds
        reached = played[-1].record.validation_accuracy if played else None
        return target is not None and reached is not None and reached >= target

    def finish(self) -> RunRecord:
        """Have the strategy find the rules, and the sites score them."""
        settings, learner, table = self.task.settings, self.tasks.learner, self.tasks.table
        if settings.rounds and not self.state.rounds:
            log.warning("No round reached rulemeld's aggregate_train, so no site's rules did.")
        learned = self.tasks.strategy.finish(self.task, self.state)
        self._turn_to(self.tasks.with_edits(learned.task or self.task))
        constraints, vocabulary = self.task.constraints, self.task.vocabulary
        expert.warn_of_declined(learned.rules, constraints, vocabulary)
        record = evaluate(self.federation, settings, learner, learned, constraints, self.subgroups)
        server_rows = len(table.train) if table else 0
        metrics = record.metrics.model_copy(update={"server_rows": server_rows})
        return replace(record, settings=settings.for_keeping(), metrics=metrics).with_history(
            split="content", edits=format_constraints(constraints, vocabulary)
        )

    def _turn_to(self, task: Task) -> None:
        """Go on under this task's vocabulary."""
        self.task = task
        self.federation = self.federation.under(task.federation.config)
