"""A run at the server, as a Flower `Strategy`: agree on a vocabulary, play the rounds, finish.

Every run takes the way through `configure_train` and `aggregate_train`, so a subclass's messages
and weights are the ones that are used.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower

from rulemeld.data.codebook import chosen_event
from rulemeld.data.datasets import checksums
from rulemeld.data.edits_file import read_edits
from rulemeld.data.partitions import Partition
from rulemeld.data.subgroups import Subgroups
from rulemeld.errors import InputError, RunError
from rulemeld.learners.agreement import common_schema, with_common_range
from rulemeld.learners.base import BaseLearner
from rulemeld.logic.edits import Edits, format_constraints
from rulemeld.logic.fixed_point import check_weights
from rulemeld.logic.rules import RuleList
from rulemeld.progress import advance, collect_warnings, log, muted, warn_privately
from rulemeld.protocol.codec import from_record, to_record
from rulemeld.protocol.queries import Query, RunConfig
from rulemeld.protocol.scoring import CountModel
from rulemeld.protocol.training import Round
from rulemeld.runs.folder import claimed, save_run
from rulemeld.runs.learning_curves import flat_metrics
from rulemeld.runs.record import LeftOut, RunRecord
from rulemeld.server import bounded
from rulemeld.server.breakdown import agree_on_subgroups
from rulemeld.server.checkpoint import discarded_on_bad_input
from rulemeld.server.evaluation import evaluate
from rulemeld.server.federation import GridFederation
from rulemeld.server.tasks import Tasks, after_trial
from rulemeld.server.validation import check_leaving_out, score_left_out, summarise_left_out
from rulemeld.settings.run import Settings
from rulemeld.strategies import expert
from rulemeld.strategies.base import Played, State, Strategy, Task
from rulemeld.strategies.class_rules import validate

Finished = TypeVar("Finished")


@dataclass(repr=False, kw_only=True)
class RunResult(flower.Result, Generic[Finished]):
    """Flower's result, and the finished run."""

    run: Finished


@dataclass
class _UnderWay:
    """The run that is being played. In the user's own loop, replies come straight from a Grid."""

    federation: GridFederation
    tasks: Tasks
    task: Task
    state: State
    is_own_loop: bool
    subgroups: list[Subgroups] | None
    bytes_before_round: int = 0

    def turn_to(self, task: Task) -> None:
        """Go on under this task's vocabulary."""
        self.task, self.federation = task, self.federation.under(task.federation.config)


class _Fold(NamedTuple):
    """A run within a run, which leaves one site out but knows all its classes."""

    federation: GridFederation
    classes: tuple[str, ...]


class ServerStrategy(flower.Strategy, Generic[Finished]):
    """One of rulemeld's strategies behind Flower's methods. It holds the state between them.

    The sites are taken to be real unless their `partition` is given. `warnings` are those that
    arose while it was read. `present` makes what `finish` returns from the run's record.
    """

    def __init__(
        self,
        settings: Settings,
        strategy: Strategy,
        learner: BaseLearner,
        present: Callable[[RunRecord], Finished],
        partition: Partition | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        self._settings = settings
        self._strategy = strategy
        self._learner = learner
        self._present = present
        self._partition = partition
        self._first_warnings = warnings
        self._warnings: list[str] = []
        self._under_way: _UnderWay | None = None
        self._fold: _Fold | None = None
        self._claim = ExitStack()  # on `out`, through a loop of the user's own
        # Hooks may remember a run, so each fold gets them as they were before this one.
        self._unused = copy.deepcopy(strategy) if settings.leave_site_out else strategy

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> RunResult[Finished]:
        """Run everything. Arguments that are left out come from the settings and the learner."""
        settings, result = self._settings_for(num_rounds, timeout), flower.Result()
        rounds = self._strategy.most_rounds or settings.rounds or 0
        self.summary()
        try:
            with claimed(settings), discarded_on_bad_input(settings):
                if settings.epsilon:
                    self._warnings = list(self._first_warnings)
                    with collect_warnings(self._warnings):
                        record = bounded.learn(grid, settings, self._partition)
                    return RunResult(**vars(result), run=self._saved(record, settings))
                run = self._connect(grid, settings, is_own_loop=False)
                result.arrays = initial_arrays or to_record(run.state.weights if rounds else {})
                for number in range(1, rounds + 1):
                    self._train_round(number, result, train_config or ConfigRecord(), grid)
                    self._evaluate_round(number, result, evaluate_config or ConfigRecord(), grid)
                    if evaluate_fn and (found := evaluate_fn(number, result.arrays)) is not None:
                        result.evaluate_metrics_serverapp[number] = found
                    advance("Rounds", number, rounds)
                    if self._has_reached_target():
                        log.info("Reached the target accuracy in round %d.", number)
                        break
                return RunResult(**vars(result), run=self.finish(result.arrays))
        finally:
            self._under_way = None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return a message for each site, with the global model in `content["arrays"]`.

        In a loop of your own, the first call connects, and may be given empty `arrays`.
        """
        if self._settings.epsilon:
            raise InputError("A run with an epsilon has no rounds. Call `start`.")
        if self._under_way is None:
            settings = self._settings_for(None, None)
            self._claim.enter_context(claimed(settings))
            self._connect(grid, settings, is_own_loop=True)
        self._adopt_arrays(arrays)
        self._follow_last_round()
        run = self._playing
        run.federation.draw_sample(server_round)
        run.bytes_before_round = run.federation.bytes_sent
        with collect_warnings(self._warnings):
            return run.federation.compose(self._round_query(server_round), "train", config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Play the server's part of a round on these replies, and return the new global model."""
        run, query = self._playing, self._round_query(server_round)
        with collect_warnings(self._warnings):
            answers = self._read_replies(replies, query)
            run.state = self._strategy.aggregate(run.task, run.state, query, answers)
        run.federation.ask_everyone()
        sent = run.federation.bytes_sent - run.bytes_before_round
        run.state = run.state.noting(-1, bytes_sent=sent)
        metrics: Any = flat_metrics(run.state.rounds[-1].record, self._noisy_sites)
        return to_record(run.state.weights), MetricRecord(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Ask the sites to score the model, if a target needs it and the server has no table."""
        self._adopt_arrays(arrays)
        run = self._playing
        would_be_unmasked = run.is_own_loop and run.federation.sums_securely
        is_wanted = self._settings.lr_xfl.target_accuracy is not None and run.state.weights
        if not is_wanted or run.tasks.table is not None or would_be_unmasked:
            return []
        with collect_warnings(self._warnings):
            return run.federation.compose(CountModel(arrays=run.state.weights), "query", config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Score the round's model and rules. The model's `accuracy` is the replies', if any."""
        run, replies = self._playing, list(replies)
        if not run.state.weights:
            return None
        is_played = run.state.rounds and run.state.rounds[-1].record.number == server_round
        nothing = Played(Round(number=server_round, weights={}), RuleList((), 0), run.state.weights)
        with collect_warnings(self._warnings):
            scores = validate(run.task, run.state.rounds[-1] if is_played else nothing)
            if replies:
                answers = self._read_replies(replies, CountModel(arrays=run.state.weights))
                counts = np.sum([own.arrays["counts"] for own in answers.values()], axis=0)
                scores["validation_accuracy"] = float(counts[:, 1].sum() / counts[:, 0].sum())
        if not is_played:
            return MetricRecord({"accuracy": scores["validation_accuracy"]})
        run.state = run.state.noting(-1, **scores)
        return MetricRecord({"accuracy": scores.pop("validation_accuracy"), **scores})

    def finish(self, arrays: ArrayRecord) -> Finished:
        """Find the rules, given the last round's weights. Score them, and save them in `out`."""
        self._adopt_arrays(arrays)
        run, self._under_way = self._playing, None
        settings = run.task.settings
        state = run.state if run.state.rounds or arrays else State({})  # no untrained net is kept
        with collect_warnings(self._warnings):
            if settings.rounds and not state.rounds:
                log.warning("No round reached rulemeld's aggregate_train, so no site's rules did.")
            learned = self._strategy.finish(run.task, state)
            run.turn_to(task := run.tasks.with_edits(learned.task or run.task))
            expert.warn_of_declined(learned.rules, task.constraints, task.vocabulary)
            record = evaluate(
                run.federation, settings, self._learner, learned, task.constraints, run.subgroups
            )
            left_out = (
                self._leave_each_out(run.federation, settings, record)
                if settings.leave_site_out
                else None
            )
        table = run.tasks.table
        course = {
            "site_left_out": left_out,
            "exchanges": run.federation.exchanges,
            "server_rows": len(table.train) if table else 0,
        }
        record = replace(
            record,
            settings=settings.for_keeping(),
            metrics=record.metrics.model_copy(update=course),
        )
        record = record.with_history(
            noisy_sites=self._noisy_sites,
            split="content",
            edits=format_constraints(task.constraints, task.vocabulary),
            checksums=checksums(self._partition.sites if self._partition else (), task.vocabulary),
        )
        return self._saved(record, settings)

    def _saved(self, record: RunRecord, settings: Settings) -> Finished:
        record = record.with_warnings(self._warnings)
        if settings.out is not None:
            save_run(record, Path(settings.out), report=settings.report)
            self._claim.close()
        return self._present(record)

    def summary(self) -> None:
        """Log which strategy and learner this is."""
        log.debug("Strategy %s with the %s learner.", self._strategy.name, self._settings.learner)

    def _leave_each_out(
        self, federation: GridFederation, settings: Settings, whole: RunRecord
    ) -> LeftOut | None:
        """Learn again without each site, and score those rules on all its rows."""
        scores, literals, sites = {}, {}, list(federation.site_rows)
        bare = federation.under(RunConfig(settings=federation.config.settings))
        event = None if whole.model.event is None else whole.model.classes[whole.model.event]
        for done, site in enumerate(sites):
            advance("Sites left out", done, len(sites))
            fold: ServerStrategy[Any] = copy.copy(self)
            fold._settings = self._settings.model_copy(
                update={
                    "leave_site_out": False,
                    "out": None,
                    "rounds": settings.rounds,
                    "event": event,
                }
            )
            fold._strategy, fold._present = copy.deepcopy(self._unused), lambda record: record
            fold._partition = self._partition and self._partition.without(site)
            fold._fold = _Fold(bare.leaving_out([site]), federation.config.agreed.classes)
            try:
                with muted():
                    record = fold.start(federation.grid).run
            except InputError as error:
                warn_privately("No rules could be learned without %s. %s", site, error)
                continue
            if (found := score_left_out(federation, site, record, whole)) is not None:
                scores[site], literals[site] = found, record.metrics.literals
        advance("Sites left out", len(sites), len(sites))
        return summarise_left_out(scores, literals)

    def _settings_for(self, rounds: int | None, timeout: float | None) -> Settings:
        """Return the checked settings of one run, with its number of rounds filled in."""
        settings, strategy = self._settings, self._strategy
        usual = min(strategy.default_rounds, self._learner.useful_rounds or strategy.default_rounds)
        rounds = next(given for given in (rounds, settings.rounds, usual) if given is not None)
        network = settings.network.model_copy(update={"timeout": timeout} if timeout else {})
        settings = settings.model_copy(update={"rounds": rounds, "network": network})
        strategy.check(settings)
        return settings

    def _connect(self, grid: Grid, settings: Settings, *, is_own_loop: bool) -> _UnderWay:
        """Agree on the vocabulary with the sites, and make the first state."""
        strategy, learner, partition = self._strategy, self._learner, self._partition
        edits = Edits("") if settings.edits is None else read_edits(settings.edits)
        sites = len(partition.sites) if partition else settings.sites or 1

        def agree() -> tuple[Settings, RunConfig]:
            described = federation.describe()
            seen, narrowed = expert.hide_banned(described, settings, edits, learner.reads_tables)
            schema, on_images = common_schema(
                seen, narrowed, self._fold.classes if self._fold else ()
            )
            ranged = RunConfig(settings=with_common_range(federation.config.settings, seen))
            config = learner.agree(federation.under(ranged), schema, on_images)
            return with_common_range(narrowed, seen), config

        self._warnings = list(self._first_warnings)
        with collect_warnings(self._warnings):
            if self._fold:
                federation = self._fold.federation
            else:
                federation = GridFederation(grid, settings, sites, simulated=partition is not None)
            if settings.leave_site_out:
                check_leaving_out(settings, sites, federation.sums_securely)
            if strategy.aggregator:
                strategy.aggregator.check(federation)
            settings, config = federation.with_fixed_cohort(agree)
            chosen_event(settings, config.agreed)  # a typo should not wait for the rules
            known = config.agreed.features if learner.reads_tables else ()
            subgroups = None if self._fold else agree_on_subgroups(federation.under(config), known)
            table = partition.validation(config.agreed) if partition else None
            tasks = Tasks(settings, strategy, learner, edits, table)
            task = tasks.under(federation.under(config))
            if task.refit and strategy.judges_sites and (settings.rounds or is_own_loop):
                task = after_trial(task, strategy, learner.initial_weights(config))
                config = task.federation.config
            state = strategy.begin(task, learner.initial_weights(config))
        self._under_way = _UnderWay(
            federation.under(config), tasks, task, state, is_own_loop, subgroups
        )
        return self._under_way

    def _follow_last_round(self) -> None:
        """Before a round, bring the vocabulary up to the last one's weights and model."""
        run = self._playing
        run.federation.ask_everyone()
        # A sample's weights say nothing of the other sites, so the trial round's then stand.
        if self._strategy.judges_sites and run.state.rounds and self._settings.fraction_train == 1:
            with collect_warnings(self._warnings):
                task = run.task.following(run.state.judgement, run.state.weights)
            if task is not run.task:
                run.turn_to(task)
                run.state = run.state.without_rules()

    def _train_round(
        self, number: int, result: flower.Result, config: ConfigRecord, grid: Grid
    ) -> None:
        def play(before: State) -> tuple[ArrayRecord | None, MetricRecord | None]:
            self._playing.state = before  # if a site drops out, the round starts again from here
            if not (messages := list(self.configure_train(number, result.arrays, config, grid))):
                return None, None
            return self.aggregate_train(number, self._deliver(messages, self._round_query(number)))

        self._follow_last_round()  # here, so that it is not undone if the round starts again
        arrays, metrics = self._playing.federation.with_fixed_cohort(
            partial(play, self._playing.state)
        )
        self._playing.federation.ask_everyone()
        if arrays is not None:
            result.arrays = arrays
        self._adopt_arrays(result.arrays)
        if metrics is not None:
            result.train_metrics_clientapp[number] = metrics

    def _evaluate_round(
        self, number: int, result: flower.Result, config: ConfigRecord, grid: Grid
    ) -> None:
        replies = []
        if messages := list(self.configure_evaluate(number, result.arrays, config, grid)):
            replies = self._deliver(messages, CountModel(arrays=self._playing.state.weights))
            self._playing.federation.ask_everyone()
        if (metrics := self.aggregate_evaluate(number, replies)) is not None:
            result.evaluate_metrics_clientapp[number] = metrics

    def _round_query(self, number: int) -> Query:
        return self._strategy.query(self._playing.task, number, self._playing.state.weights)

    def _deliver(self, messages: Sequence[Message], query: Query) -> list[Message]:
        with collect_warnings(self._warnings):
            return self._playing.federation.deliver(messages, query)

    def _read_replies(self, replies: Iterable[Message], query: Query) -> dict[str, Any]:
        federation = self._playing.federation
        if self._playing.is_own_loop:
            return federation.accept(replies, query)
        return federation.reread(replies, query)

    def _adopt_arrays(self, arrays: ArrayRecord | None) -> None:
        """Take the caller's weights as the global model. Without any, it stays as it is."""
        run = self._playing
        if not arrays:
            return
        try:
            weights = {name: a.astype(np.float32) for name, a in from_record(arrays).items()}
            check_weights(weights, run.state.weights)
        except ValueError as error:
            kind = RunError if run.state.rounds and not run.is_own_loop else InputError  # resumable
            raise kind(f"The global model that was given does not fit: {error}.") from None
        run.state = run.state.with_weights(weights)

    def _has_reached_target(self) -> bool:
        target, played = self._settings.lr_xfl.target_accuracy, self._playing.state.rounds
        reached = played[-1].record.validation_accuracy if played else None
        return target is not None and reached is not None and reached >= target

    @property
    def _playing(self) -> _UnderWay:
        if self._under_way is None:
            raise InputError("No run is under way. Call `start`, or begin with `configure_train`.")
        return self._under_way

    @property
    def _noisy_sites(self) -> tuple[str, ...]:
        sites = self._partition.sites if self._partition else ()
        return tuple(site.name for site in sites if site.is_noisy)


def run_strategy(
    grid: Grid,
    settings: Settings,
    strategy: Strategy,
    learner: BaseLearner,
    partition: Partition | None = None,
    warnings: Sequence[str] = (),
) -> RunRecord:
    """Run a strategy as it is, and save the run if `settings.out` says where."""
    if partition and not strategy.pools_rows:
        settings = settings.model_copy(update={"sites": len(partition.sites)})
    server = ServerStrategy(settings, strategy, learner, lambda run: run, partition, warnings)
    return server.start(grid).run
