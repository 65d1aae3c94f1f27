"""One run at the server, on any Grid."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from flwr.serverapp import Grid

from rulemeld.data.builtin import DEFAULT
from rulemeld.data.dealing import Deal
from rulemeld.learners.base import Learner
from rulemeld.runs import folder
from rulemeld.runs.record import RunRecord
from rulemeld.settings.run import Settings
from rulemeld.sites.site import Site
from rulemeld.strategies.registry import strategy_type


def run_strategy(
    grid: Grid, settings: Settings, learner: Learner, dealt: Deal | None, warnings: list[str]
) -> RunRecord:
    """Run the strategy, and save the run if `settings.out` says where.

    `dealt` is None for real sites. `warnings` are those that arose while the data was read.
    """
    strategy = strategy_type(settings.strategy)
    if dealt and not strategy.pools_rows:
        settings = settings.model_copy(update={"sites": len(dealt.sites)})
    table = partial(Site, dealt.validation, learner=learner) if dealt and dealt.validation else None
    record = strategy(settings, learner, table).start(grid).record
    all_warnings = tuple(dict.fromkeys([*warnings, *record.history.warnings]))
    record = replace(record, history=record.history.model_copy(update={"warnings": all_warnings}))
    if settings.out is not None:
        folder.save_run(record, Path(settings.out))
    return record


def default_folder(settings: Settings) -> Path:
    """Return a new folder under `runs`, named after the data and the strategy."""
    paths = [Path(source).absolute() for source in settings.data or [DEFAULT]]
    name = paths[0].stem if len(paths) == 1 else paths[0].parent.name
    return folder.fresh_name(Path("runs"), f"{name}-{settings.strategy}")
