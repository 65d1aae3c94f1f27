"""The two halves of a Flower app of the user's own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from rulemeld.api.own_learner import Learner, learner_factory
from rulemeld.api.run import Run
from rulemeld.api.simulation import choose
from rulemeld.clients import app
from rulemeld.clients.datasets import open_data
from rulemeld.data.datasets import ClientDataset, hold_out, label_rows
from rulemeld.data.sources import Source, load_table
from rulemeld.errors import InputError
from rulemeld.learners import make_learner
from rulemeld.progress import collect_warnings
from rulemeld.protocol.queries import RunConfig
from rulemeld.runs.folder import check_free
from rulemeld.runs.record import RunRecord
from rulemeld.server.app import check_for_real_sites
from rulemeld.server.checkpoint import discarded_on_bad_input
from rulemeld.server.running import for_keeping, save
from rulemeld.strategies import known_by_name


@dataclass(repr=False, kw_only=True)
class RunResult(Result):
    """Flower's result, and the rules as `run`."""

    run: Run


class FlowerStrategy(Strategy):
    """Any of rulemeld's strategies, for your own ServerApp.

    It takes the keyword arguments of `simulate`, less those about data, which is the nodes' affair.
    `sites` is the number of nodes to wait for.
    """

    def __init__(self, *, config: str | Path | None = None, **settings: Any) -> None:
        self._settings, strategy, self._learner = choose(config, **settings)
        with known_by_name(strategy):
            check_for_real_sites(self._settings)
        if self._settings.sites is None:
            raise InputError("Say how many sites to wait for, with sites=N.")
        self._inner = strategy(self._settings, self._learner(self._settings))
        self._is_under_way = False
        self._warnings: list[str] = []

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> RunResult:
        """Run everything. Arguments that are left out come from the settings and the learner."""
        self._check_folder()
        flowers = initial_arrays, num_rounds, timeout, train_config, evaluate_config, evaluate_fn
        self._is_under_way = True
        try:
            with discarded_on_bad_input(self._settings):
                fields = vars(self._inner.start(grid, *flowers, hooks=self))
        finally:
            self._is_under_way = False
        return RunResult(run=self._keep(fields.pop("record")), **fields)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """In a loop of your own, the first call connects, and may be given empty `arrays`."""
        if not self._is_under_way:
            self._check_folder()
            with collect_warnings() as self._warnings:
                initial = self._inner.connect(grid, self._inner.settings_for(None, None))
            self._is_under_way, arrays = True, arrays or initial
        return self._inner.configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        self._require_round()
        with collect_warnings() as warnings:
            aggregated = self._inner.aggregate_train(server_round, replies)
        self._warnings += warnings
        return aggregated

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._require_round()
        return self._inner.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        self._require_round()
        given = list(replies)
        return self._inner.aggregate_evaluate(server_round, given) if given else None

    def summary(self) -> None:
        self._inner.summary()

    def finish(self, arrays: ArrayRecord) -> Run:
        """End a loop of your own: find the rules, given the last round's weights."""
        self._require_round()
        self._is_under_way = False
        with collect_warnings() as warnings:
            record = self._inner.conclude(arrays, warnings)
        every = dict.fromkeys([*self._warnings, *warnings])
        return self._keep(record.with_history(warnings=tuple(every)))

    def _require_round(self) -> None:
        if not self._is_under_way:
            raise InputError("No run is under way. Call `start`, or begin with `configure_train`.")

    def _check_folder(self) -> None:
        settings = self._settings
        if settings.out is not None:
            check_free(Path(settings.out), overwrite=settings.overwrite, resume=settings.resume)

    def _keep(self, record: RunRecord) -> Run:
        record = replace(record, settings=for_keeping(record.settings))
        if self._settings.out is not None:
            save(record, Path(self._settings.out), report=self._settings.report)
        return Run(record, learner=self._learner)


def make_client_app(
    *,
    data: "Callable[[Context], tuple[str, Source]] | None" = None,
    learner: Learner | None = None,
) -> ClientApp:
    """Return the ClientApp that answers a `FlowerStrategy`.

    A node reads the file that `data` names in its node config. If there is none, the function
    `data` returns the site's name and its table. `learner` is the server's, if that is your own.
    """

    def open_given(context: Context, config: RunConfig, own: Any) -> ClientDataset:
        if data is None:
            return open_data(context, config, own)
        given, settings = data(context), config.settings
        if not isinstance(given, tuple) or len(given) != 2:
            raise InputError("The function `data` must return the site's name and its table.")
        return hold_out(label_rows(given[0], load_table(given[1], settings), settings), settings)

    factory = make_learner if learner is None else learner_factory(learner)
    return app.make_client_app(factory, open_given)
