"""What all strategies share: the course of a run, as a Flower `Strategy`."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Protocol

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from pydantic import JsonValue

from rulemeld.data.edits_file import read_edits
from rulemeld.errors import InputError
from rulemeld.logic.edits import format_constraints
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.progress import advance, collect_warnings, log
from rulemeld.protocol.queries import Counted, Query, RunConfig
from rulemeld.protocol.scoring import CountModel
from rulemeld.runs.record import Round, RunRecord
from rulemeld.server.evaluation import Learned, assess
from rulemeld.server.federation import Federation, Scorer
from rulemeld.server.replies import to_arrays, to_weights
from rulemeld.settings.run import Settings
from rulemeld.strategies.expert import EditedFederation, warn_of_declined


class ServerLearner(Protocol):
    """The half of a learner that runs at the server."""

    reads_tables: ClassVar[bool]
    useful_rounds: ClassVar[int | None]

    def agree(self, federation: Federation) -> RunConfig: ...
    def initial_weights(self, config: RunConfig) -> Weights: ...
    def has_model(self, weights: Weights) -> bool: ...
    def conclude(self, federation: Federation, rules: RuleList) -> dict[str, JsonValue]: ...


@dataclass(repr=False, kw_only=True)
class RuleResult(Result):
    """Flower's result, and the finished run."""

    record: RunRecord


class RuleStrategy(Strategy):
    """A strategy says what to ask in a round, what to make of the answers, and how to finish.

    `settings.sites` is the number of nodes to wait for. `server_table` returns a scorer on the
    server's own validation rows, once the brief is agreed; without it, the sites score.
    """

    name: ClassVar[str]
    default_rounds: ClassVar[int] = 10
    least_rounds: ClassVar[int] = 1
    uses_server_table: ClassVar[bool] = True
    pools_rows: ClassVar[bool] = False
    controls_size: ClassVar[bool] = False

    def __init__(
        self,
        settings: Settings,
        learner: ServerLearner,
        server_table: Callable[[RunConfig], Scorer] | None = None,
    ) -> None:
        self.settings = settings
        self.learner = learner
        self.server_table = server_table

    @abstractmethod
    def query(self, number: int, weights: Weights) -> Query:
        """Return what every site is asked in this round."""

    @abstractmethod
    def combine(self, number: int, query: Query, answers: dict) -> tuple[Weights, Round]:
        """Turn the sites' answers, by site name, into new weights and the round's record."""

    @abstractmethod
    def finish(self, weights: Weights) -> Learned:
        """Return the rules once the rounds are over."""

    def begin(self) -> Weights:
        """Forget any earlier run, and return the weights for the first round."""
        return self.learner.initial_weights(self.federation.config)

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuse settings that this strategy would not heed."""
        if settings.rounds is not None and settings.rounds < cls.least_rounds:
            raise InputError(f"{cls.name} needs at least {cls.least_rounds} round.")
        sizing = settings.max_literals or settings.costs or settings.objective != "macro-f1"
        if sizing and not cls.controls_size:
            raise InputError(f"max-literals, objective and costs apply to meld, not to {cls.name}.")
        if settings.costs and settings.objective != "macro-f1":
            raise InputError("Give either an objective or costs, not both.")
        if settings.edits is not None:
            read_edits(settings.edits)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        *,
        hooks: Strategy | None = None,
    ) -> RuleResult:
        """Run everything. Arguments that are left out come from the settings and the learner.

        `hooks` is a strategy that wraps this one, and whose four round methods are called instead.
        """
        settings = self.settings_for(num_rounds, timeout)
        rounds, steps, flower = self.round_limit(settings.rounds or 0), hooks or self, Result()
        steps.summary()
        with collect_warnings() as warnings:
            initial = self.connect(grid, settings)
            flower.arrays = (initial_arrays or initial) if rounds else ArrayRecord()
            for number in range(1, rounds + 1):
                self._train(steps, number, flower, train_config or ConfigRecord())
                self._evaluate(steps, number, flower, evaluate_config or ConfigRecord())
                if evaluate_fn and (measured := evaluate_fn(number, flower.arrays)) is not None:
                    flower.evaluate_metrics_serverapp[number] = measured
                advance("Rounds", number, rounds)
                if self._has_reached_target():
                    log.info("Reached the target accuracy in round %d.", number)
                    break
            return RuleResult(**vars(flower), record=self.conclude(flower.arrays, warnings))

    def settings_for(self, rounds: int | None, timeout: float | None) -> Settings:
        """Return the checked settings of one run, with its number of rounds filled in."""
        usual = min(self.default_rounds, self.learner.useful_rounds or self.default_rounds)
        rounds = next(n for n in (rounds, self.settings.rounds, usual) if n is not None)
        network = self.settings.network.model_copy(update={"timeout": timeout} if timeout else {})
        settings = self.settings.model_copy(
            update={"rounds": rounds, "network": network, "strategy": self.name}
        )
        self.check(settings)
        return settings

    def connect(self, grid: Grid, settings: Settings) -> ArrayRecord:
        """Agree on the vocabulary with the sites, and return the weights for the first round."""
        self.rounds: list[Round] = []
        sites = 1 if self.pools_rows else settings.sites or 1
        self.federation = EditedFederation(grid, settings, sites)
        if settings.edits is not None:
            self.federation.heed(read_edits(settings.edits), self.learner.reads_tables)
        agree = partial(self.learner.agree, self.federation)
        self.federation.share(self.federation.with_fixed_cohort(agree))
        self.vocabulary = self.federation.config.agreed
        self.constraints = self.federation.constraints()
        self.scorer: Scorer = (
            self.server_table(self.federation.config) if self.server_table else self.federation
        )
        return to_arrays(self.begin())

    def conclude(self, arrays: ArrayRecord, warnings: Sequence[str]) -> RunRecord:
        """Find the rules once the rounds are over, and have the sites assess them."""
        learned = replace(self.finish(to_weights(arrays)), rounds=tuple(self.rounds))
        warn_of_declined(learned.rules, self.constraints, self.vocabulary)
        record = assess(self.federation, self.learner, learned, warnings)
        return record.with_history(edits=format_constraints(self.constraints, self.vocabulary))

    def round_limit(self, rounds: int) -> int:
        return rounds

    def summary(self) -> None:
        log.debug("Strategy %s with the %s learner.", self.name, self.settings.learner)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._question = self.query(server_round, to_weights(arrays))
        return self._compose(self._question, config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        answers = self.federation.read(list(replies), self._question)
        weights, played = self.combine(server_round, self._question, answers)
        self.rounds.append(played)
        return to_arrays(weights), MetricRecord({"sites": len(answers)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """The sites score the model only if a target needs it and the server has no table."""
        if self.server_table or not arrays or self.settings.lr_xfl.target_accuracy is None:
            return []
        self._question = CountModel(arrays=to_weights(arrays))
        return self._compose(self._question, config)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        answers: Iterable[Counted] = self.federation.read(list(replies), self._question).values()
        counts = np.array([answer.arrays["counts"] for answer in answers], np.int64).sum(axis=0)
        return MetricRecord({"accuracy": self._note_accuracy(counts)})

    def _compose(self, query: Query, config: ConfigRecord) -> list[Message]:
        messages = self.federation.compose(query)
        for message in messages if config else ():
            message.content["config"] = config  # for mods that users add to the ClientApp
        return messages

    def _train(self, steps: Strategy, number: int, flower: Result, config: ConfigRecord) -> None:
        def once() -> tuple[ArrayRecord | None, MetricRecord | None]:
            messages = steps.configure_train(number, flower.arrays, config, self.federation.grid)
            return steps.aggregate_train(number, self.federation.deliver(messages, self._question))

        arrays, measured = self.federation.with_fixed_cohort(once)
        if arrays is not None:
            flower.arrays = arrays
        if measured is not None:
            flower.train_metrics_clientapp[number] = measured

    def _evaluate(self, steps: Strategy, number: int, flower: Result, config: ConfigRecord) -> None:
        grid = self.federation.grid
        if messages := list(steps.configure_evaluate(number, flower.arrays, config, grid)):
            replies = self.federation.deliver(messages, self._question)
            if (measured := steps.aggregate_evaluate(number, replies)) is not None:
                flower.evaluate_metrics_clientapp[number] = measured
        elif self.server_table and flower.arrays:
            self._note_accuracy(self.scorer.total(CountModel(arrays=to_weights(flower.arrays)))[0])

    def _note_accuracy(self, counts: Counts) -> float:
        accuracy = float(counts[:, 1].sum() / counts[:, 0].sum())
        self.rounds[-1] = self.rounds[-1].model_copy(update={"validation_accuracy": accuracy})
        return accuracy

    def _has_reached_target(self) -> bool:
        target, reached = self.settings.lr_xfl.target_accuracy, self.rounds[-1].validation_accuracy
        return target is not None and reached is not None and reached >= target
