"""One run at the server, on any Grid."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from flwr.serverapp import Grid

from rulemeld.clients.answers import Site
from rulemeld.data.datasets import checksums
from rulemeld.data.edits_file import VERSION_LINE
from rulemeld.data.partitions import Partition
from rulemeld.data.sources import DEFAULT, is_built_in
from rulemeld.learners.base import Learner
from rulemeld.runs import folder
from rulemeld.runs.record import RunRecord
from rulemeld.runs.report.page import write_page
from rulemeld.server.checkpoint import discarded_on_bad_input
from rulemeld.settings.run import Settings
from rulemeld.storage import write_atomically
from rulemeld.strategies import strategy_type

EDITS = "standing-edits.txt"
_EDITS_HEADING = "# The expert's standing edits, written out. A new run takes them with --edits."


def run_strategy(
    grid: Grid,
    settings: Settings,
    learner: Learner,
    partitioned: Partition | None,
    warnings: list[str],
) -> RunRecord:
    """Run the strategy, and save the run if `settings.out` says where.

    `partitioned` is None for real sites. `warnings` are those that arose while the data was read.
    """
    strategy = strategy_type(settings.strategy)
    if partitioned and not strategy.pools_rows:
        settings = settings.model_copy(update={"sites": len(partitioned.sites)})
    table = (
        partial(Site, partitioned.validation, learner=learner)
        if partitioned and partitioned.validation
        else None
    )
    with discarded_on_bad_input(settings):
        record = strategy(settings, learner, table).start(grid).record
    record = replace(record, settings=for_keeping(record.settings)).with_history(
        warnings=tuple(dict.fromkeys([*warnings, *record.history.warnings])),
        checksums=checksums(partitioned.sites, record.model.vocabulary) if partitioned else {},
    )
    if settings.out is not None:
        save(record, Path(settings.out), report=settings.report)
    return record


def save(record: RunRecord, out: Path, *, report: bool) -> None:
    settings = record.settings.model_copy(update={"out": _absolute(str(out))})
    folder.save_run(replace(record, settings=settings), out)
    _save_edits(record.history.edits, out / EDITS)
    if report:
        write_page(record, out)


def for_keeping(settings: Settings) -> Settings:
    """Paths that hold from any working directory, and none of the switches of one command."""
    switches = {
        key: Settings.model_fields[key].default for key in ("overwrite", "resume", "report")
    }
    paths = {key: _absolute(getattr(settings, key)) for key in ("test_data", "edits")}
    data = tuple(map(_absolute, settings.data))
    return settings.model_copy(update={**switches, **paths, "data": data})


def default_folder(settings: Settings) -> Path:
    """Return a new folder under `runs`, named after the data and the strategy."""
    paths = [Path(source).absolute() for source in settings.data or [DEFAULT]]
    name = paths[0].stem if len(paths) == 1 else paths[0].parent.name
    return folder.fresh_name(Path("runs"), f"{name}-{settings.strategy}")


def _absolute(source: str | None) -> str | None:
    return source if source is None or is_built_in(source) else str(Path(source).absolute())


def _save_edits(edits: tuple[str, ...], path: Path) -> None:
    """A file of that name that the expert wrote is left alone."""
    if path.exists() and not path.read_bytes().startswith(_EDITS_HEADING.encode()):
        return
    if edits:
        write_atomically(path, "\n".join([_EDITS_HEADING, VERSION_LINE, *edits, ""]))
    else:
        path.unlink(missing_ok=True)
