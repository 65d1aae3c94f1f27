"""A run at the server, behind the methods of a Flower `Strategy`.

Every run takes the way through `configure_train` and `aggregate_train`, so a subclass's messages
and weights are the ones that are used.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower

from rulemeld.data.datasets import checksums
from rulemeld.data.partitions import Partition
from rulemeld.errors import InputError, RunError
from rulemeld.learners.base import BaseLearner
from rulemeld.logic.fixed_point import check_weights
from rulemeld.logic.rules import RuleList
from rulemeld.progress import advance, collect_warnings, log
from rulemeld.protocol.codec import from_record, to_record
from rulemeld.protocol.queries import Query
from rulemeld.protocol.scoring import CountModel
from rulemeld.protocol.training import Round
from rulemeld.runs.folder import claimed, save_run
from rulemeld.runs.learning_curves import flat_metrics
from rulemeld.runs.record import RunRecord
from rulemeld.server import bounded
from rulemeld.server.checkpoint import discarded_on_bad_input
from rulemeld.server.leaving_out import Fold, leave_each_out
from rulemeld.server.run import OngoingRun
from rulemeld.settings.run import Settings
from rulemeld.strategies.base import Played, State, Strategy
from rulemeld.strategies.class_rules import validate

Finished = TypeVar("Finished")


@dataclass(repr=False, kw_only=True)
class RunResult(flower.Result, Generic[Finished]):
    """Flower's result, and the finished run."""

    run: Finished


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
        self._ongoing: OngoingRun | None = None
        self._fold: Fold | None = None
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
                    return RunResult(**vars(result), run=self._learn_noisily(grid, settings))
                run = self._connect(grid, settings, is_own_loop=False)
                result.arrays = initial_arrays or to_record(run.state.weights if rounds else {})
                for number in range(1, rounds + 1):
                    self._train_round(number, result, train_config or ConfigRecord(), grid)
                    self._evaluate_round(number, result, evaluate_config or ConfigRecord(), grid)
                    if evaluate_fn and (found := evaluate_fn(number, result.arrays)) is not None:
                        result.evaluate_metrics_serverapp[number] = found
                    advance("Rounds", number, rounds)
                    if run.has_reached_target:
                        log.info("Reached the target accuracy in round %d.", number)
                        break
                return RunResult(**vars(result), run=self.finish(result.arrays))
        finally:
            self._ongoing = None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return a message for each site, with the global model in `content["arrays"]`.

        In a loop of your own, the first call connects, and may be given empty `arrays`.
        """
        if self._settings.epsilon:
            raise InputError("A run with an epsilon has no rounds. Call `start`.")
        if self._ongoing is None:
            settings = self._settings_for(None, None)
            self._claim.enter_context(claimed(settings))
            self._connect(grid, settings, is_own_loop=True)
        self._adopt_arrays(arrays)
        run = self._run
        with collect_warnings(self._warnings):
            run.follow_last_round()
            run.federation.draw_sample(server_round)
            run.bytes_before_round = run.federation.bytes_sent
            return run.federation.compose(self._round_query(server_round), "train", config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Play the server's part of a round on these replies, and return the new global model."""
        run, query = self._run, self._round_query(server_round)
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
        run = self._run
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
        run, replies = self._run, list(replies)
        if not run.state.weights:
            return None
        is_played = run.state.rounds and run.state.rounds[-1].record.number == server_round
        nothing = Played(Round(number=server_round, weights={}), RuleList((), 0), run.state.weights)
        with collect_warnings(self._warnings):
            scores = validate(run.task, run.state.rounds[-1] if is_played else nothing)
            if replies:
                answers = self._read_replies(replies, CountModel(arrays=run.state.weights))
                counts = np.sum([a.arrays["counts"] for a in answers.values()], axis=0)
                scores["validation_accuracy"] = float(counts[:, 1].sum() / counts[:, 0].sum())
        if not is_played:
            return MetricRecord({"accuracy": scores["validation_accuracy"]})
        run.state = run.state.noting(-1, **scores)
        return MetricRecord({"accuracy": scores.pop("validation_accuracy"), **scores})

    def finish(self, arrays: ArrayRecord) -> Finished:
        """Find the rules, given the last round's weights. Score them, and save them in `out`."""
        self._adopt_arrays(arrays)
        run, self._ongoing = self._run, None
        settings = run.task.settings
        if not (run.state.rounds or arrays):
            run.state = State({})  # no untrained net is kept
        with collect_warnings(self._warnings):
            record = run.finish()
            if settings.leave_site_out:
                record = leave_each_out(run.federation, record, self._learn_fold)
        return self._saved(record, settings)

    def summary(self) -> None:
        """Log which strategy and learner this is."""
        log.debug("Strategy %s with the %s learner.", self._strategy.name, self._settings.learner)

    def _learn_noisily(self, grid: Grid, settings: Settings) -> Finished:
        self._warnings = list(self._first_warnings)
        with collect_warnings(self._warnings):
            record = bounded.learn(grid, settings, self._partition)
        return self._saved(record, settings)

    def _learn_fold(self, fold: Fold) -> RunRecord:
        """Make the run again with a copy of this object, so that a subclass's methods serve."""
        changes = {"leave_site_out": False, "out": None, "rounds": fold.rounds, "event": fold.event}
        twin: ServerStrategy[Any] = copy.copy(self)
        twin._settings = self._settings.model_copy(update=changes)
        twin._strategy = copy.deepcopy(self._unused)
        twin._present = lambda record: record
        twin._partition = self._partition and self._partition.without(fold.site)
        twin._fold = fold
        return twin.start(fold.federation.grid).run

    def _saved(self, record: RunRecord, settings: Settings) -> Finished:
        """Add what only a simulation knows, and the warnings. Save the run if `out` says where."""
        sites = self._partition.sites if self._partition else ()
        record = record.with_history(
            noisy_sites=self._noisy_sites, checksums=checksums(sites, record.model.vocabulary)
        ).with_warnings(self._warnings)
        if settings.out is not None:
            save_run(record, Path(settings.out), report=settings.report)
            self._claim.close()
        return self._present(record)

    def _settings_for(self, rounds: int | None, timeout: float | None) -> Settings:
        """Return the checked settings of one run, with its number of rounds filled in."""
        settings, strategy = self._settings, self._strategy
        usual = min(strategy.default_rounds, self._learner.useful_rounds or strategy.default_rounds)
        rounds = next(given for given in (rounds, settings.rounds, usual) if given is not None)
        settings = settings.model_copy(update={"rounds": rounds})
        if timeout:
            settings = settings.with_network(timeout=timeout)
        strategy.check(settings)
        return settings

    def _connect(self, grid: Grid, settings: Settings, *, is_own_loop: bool) -> OngoingRun:
        self._warnings = list(self._first_warnings)
        with collect_warnings(self._warnings):
            self._ongoing = OngoingRun.begin(
                grid,
                settings,
                self._strategy,
                self._learner,
                self._partition,
                self._fold,
                is_own_loop=is_own_loop,
            )
        return self._ongoing

    def _train_round(
        self, number: int, result: flower.Result, config: ConfigRecord, grid: Grid
    ) -> None:
        def play(before: State) -> tuple[ArrayRecord | None, MetricRecord | None]:
            self._run.state = before  # if a site drops out, the round starts again from here
            if not (messages := list(self.configure_train(number, result.arrays, config, grid))):
                return None, None
            return self.aggregate_train(number, self._deliver(messages, self._round_query(number)))

        run = self._run
        with collect_warnings(self._warnings):
            run.follow_last_round()  # here, so that it is not undone if the round starts again
        arrays, metrics = run.federation.with_fixed_cohort(partial(play, run.state))
        run.federation.ask_everyone()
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
            replies = self._deliver(messages, CountModel(arrays=self._run.state.weights))
            self._run.federation.ask_everyone()
        if (metrics := self.aggregate_evaluate(number, replies)) is not None:
            result.evaluate_metrics_clientapp[number] = metrics

    def _round_query(self, number: int) -> Query:
        return self._strategy.query(self._run.task, number, self._run.state.weights)

    def _deliver(self, messages: Sequence[Message], query: Query) -> list[Message]:
        with collect_warnings(self._warnings):
            return self._run.federation.deliver(messages, query)

    def _read_replies(self, replies: Iterable[Message], query: Query) -> dict[str, Any]:
        federation = self._run.federation
        if self._run.is_own_loop:
            return federation.accept(replies, query)
        return federation.reread(replies, query)

    def _adopt_arrays(self, arrays: ArrayRecord | None) -> None:
        """Take the caller's weights as the global model. Without any, it stays as it is."""
        run = self._run
        if not arrays:
            return
        try:
            weights = {name: a.astype(np.float32) for name, a in from_record(arrays).items()}
            check_weights(weights, run.state.weights)
        except ValueError as error:
            kind = RunError if run.state.rounds and not run.is_own_loop else InputError  # resumable
            raise kind(f"The global model that was given does not fit: {error}.") from None
        run.state = run.state.with_weights(weights)

    @property
    def _run(self) -> OngoingRun:
        if self._ongoing is None:
            raise InputError("No run is under way. Call `start`, or begin with `configure_train`.")
        return self._ongoing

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
