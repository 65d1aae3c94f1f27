"""Simulate a federation from Python, where a strategy or a learner may be the user's own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rulemeld.api.run import Run, remembering, run_of
from rulemeld.data.partitions import name_sources
from rulemeld.data.sources import Source
from rulemeld.errors import InputError
from rulemeld.learners import LearnerFactory
from rulemeld.learners.own import choose_learner, learner_factory, learner_name
from rulemeld.settings.loading import load_settings
from rulemeld.settings.run import Settings
from rulemeld.simulations import engines
from rulemeld.strategies.base import Strategy
from rulemeld.strategies.own import choose_strategy, name_of
from rulemeld.vision.own_models import give


class Choices(NamedTuple):
    """The settings, with the strategy and the learner that they name."""

    settings: Settings
    strategy: Strategy
    learner: LearnerFactory


def choose(config: str | Path | None = None, **given: Any) -> Choices:
    """The settings hold only the name of a user's own strategy, hook, learner or backbone."""
    keys = "strategy", "weighting", "aggregator"
    objects = {key: given[key] for key in keys if not isinstance(given.get(key), str | None)}
    given |= {key: name_of(key, own) for key, own in objects.items()}
    learner = None
    if not isinstance(own := given.get("learner"), str | None):
        learner, given["learner"] = learner_factory(own), learner_name(own)
    if not isinstance(given.get("backbone"), str | None):
        given["backbone"] = give(given["backbone"])
    settings = load_settings(config, **given)
    if (objects or learner) and settings.engine != "local":
        key = next(iter(objects), "learner")
        raise InputError(
            f"The flower engine runs in other processes, so it needs the {key} "
            'given by name, as "package.module:name". Or use the local engine.'
        )
    strategy = choose_strategy(settings, **objects)
    return Choices(settings, strategy, learner or choose_learner(settings.learner))


def simulate(
    data: "Source | list[Source] | Mapping[str, Source] | None" = None,
    *,
    config: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Run a federation on this machine, and return the rules that it learns.

    `data` is one table to spread over sites, or one table per site in a list or by site name. A
    table is a path, a built-in name or a DataFrame. Other keyword arguments are the settings of
    docs/settings.md, with `_` for `-`. `strategy`, `weighting`, `aggregator` and `learner` may also
    be your own objects, and `backbone` your own `(module, transform)`. The run is saved only if
    `out` is given.
    """
    given = _listed(data)
    paths = [os.fspath(source) for source in given if isinstance(source, str | Path)]
    test_data = None
    if not isinstance(settings.get("test_data"), str | Path | None):
        test_data = settings.pop("test_data")
    resolved, strategy, learner = choose(config, data=paths or None, **settings)
    sources = (
        {str(name): source for name, source in data.items()}
        if isinstance(data, Mapping)
        else name_sources(given or resolved.data)
    )
    run = run_of(engines.simulate(sources, resolved, test_data, learner, strategy), learner)
    first: Any = next(iter(sources.values()))
    if hasattr(first, "iloc") and (label := run._model.vocabulary.label) in first:  # a DataFrame
        return remembering(run, (str(n) for n in first if n != label), first[label], resolved.out)
    return run


def _listed(data: Any) -> list[Source]:
    if not isinstance(data, Mapping | list | tuple):
        return [] if data is None else [data]
    if not data:
        raise InputError("The list of sites' tables is empty.")
    return list(data.values() if isinstance(data, Mapping) else data)
