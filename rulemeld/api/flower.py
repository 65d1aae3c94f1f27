"""The two halves of a Flower app of the user's own."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.clientapp import ClientApp

from rulemeld.api.run import Run, run_of
from rulemeld.api.simulation import choose
from rulemeld.clients import app
from rulemeld.clients.datasets import open_data
from rulemeld.data.datasets import ClientDataset, hold_out, label_rows
from rulemeld.data.sources import Source, load_table
from rulemeld.errors import InputError
from rulemeld.learners import make_learner
from rulemeld.learners.own import Learner, learner_factory
from rulemeld.protocol.queries import RunConfig
from rulemeld.server.strategy import ServerStrategy
from rulemeld.vision.own_models import BackboneSource, OwnModel, give


class FlowerStrategy(ServerStrategy[Run]):
    """Any of rulemeld's strategies, for your own ServerApp.

    It takes the keyword arguments of `simulate`, less those about data, which is the nodes' affair.
    `sites` is the number of nodes to wait for. They are taken to be real, so three or more sum
    securely unless you give `network={"secure_sums": False}`.
    """

    def __init__(self, *, config: str | Path | None = None, **settings: Any) -> None:
        chosen, strategy, learner = choose(config, **settings)
        strategy.check_for_real_sites(chosen)
        if chosen.sites is None:
            raise InputError("Say how many sites to wait for, with sites=N.")
        if chosen.backbone:
            give(chosen.backbone)
        super().__init__(chosen, strategy, learner(chosen), partial(run_of, learner=learner))


def make_client_app(
    *,
    data: "Callable[[Context], tuple[str, Source]] | None" = None,
    learner: Learner | None = None,
    backbone: BackboneSource | None = None,
) -> ClientApp:
    """Return the ClientApp that answers a `FlowerStrategy`.

    A node reads the file that `data` names in its node config. If there is none, the function
    `data` returns the site's name and its table. `learner` is the server's, if that is your own,
    and so is `backbone`.
    """

    def open_given(context: Context, config: RunConfig, own: Any) -> ClientDataset:
        if data is None:
            return open_data(context, config, own)
        given, settings = data(context), config.settings
        if not isinstance(given, tuple) or len(given) != 2:
            raise InputError("The function `data` must return the site's name and its table.")
        return hold_out(label_rows(given[0], load_table(given[1], settings), settings), settings)

    factory = make_learner if learner is None else learner_factory(learner)
    return app.make_client_app(
        factory, open_given, None if backbone is None else OwnModel(backbone)
    )
