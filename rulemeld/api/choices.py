"""From keyword arguments to settings, where a strategy or a learner may be the user's own."""

from pathlib import Path
from typing import Any, NamedTuple

from rulemeld.api.own_learner import learner_factory, learner_name
from rulemeld.api.own_strategy import as_strategy
from rulemeld.errors import InputError
from rulemeld.learners.registry import LearnerFactory, make_learner
from rulemeld.settings.loading import load_settings
from rulemeld.settings.run import Settings
from rulemeld.strategies.base import RuleStrategy
from rulemeld.strategies.registry import strategy_type


class Choices(NamedTuple):
    settings: Settings
    strategy: type[RuleStrategy]
    learner: LearnerFactory


def choose(config: str | Path | None = None, **given: Any) -> Choices:
    """The settings hold only the name of a user's own strategy or learner."""
    own_strategy = None
    learner: LearnerFactory = make_learner
    if callable(given.get("strategy")):
        own_strategy = as_strategy(given["strategy"])
        given["strategy"] = own_strategy.name
    if not isinstance(own := given.get("learner"), str | None):
        learner, given["learner"] = learner_factory(own), learner_name(own)
    settings = load_settings(config, **given)
    if own_strategy and settings.engine != "local":
        raise InputError(
            "The flower engine runs in other processes, so it needs a strategy given by name. "
            "Use the local engine, or FlowerStrategy in a Flower app of your own."
        )
    return Choices(settings, own_strategy or strategy_type(settings.strategy), learner)
