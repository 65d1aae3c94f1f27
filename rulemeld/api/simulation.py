"""Simulate a federation from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rulemeld.api.choices import choose
from rulemeld.api.run import Run
from rulemeld.data.dealing import name_sources
from rulemeld.data.sources import Source
from rulemeld.errors import InputError
from rulemeld.simulations import engines
from rulemeld.strategies.registry import known_by_name


def simulate(
    data: "Source | list[Source] | Mapping[str, Source] | None" = None,
    *,
    config: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Run a federation on this machine, and return the rules that it learns.

    `data` is one table to spread over sites, or one table per site in a list or by site name. A
    table is a path, a built-in name or a DataFrame. Other keyword arguments are the settings of
    docs/settings.md, with `_` for `-`. `strategy` and `learner` may also be your own. The run is
    saved only if `out` is given.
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
    with known_by_name(strategy):
        return Run(engines.simulate(sources, resolved, test_data, learner), learner=learner)


def _listed(data: Any) -> list[Source]:
    if not isinstance(data, Mapping | list | tuple):
        return [] if data is None else [data]
    if not data:
        raise InputError("The list of sites' tables is empty.")
    return list(data.values() if isinstance(data, Mapping) else data)
