"""One run at the server, on any Grid."""

from dataclasses import replace
from pathlib import Path

from rulemeld.data.edits_file import VERSION_LINE
from rulemeld.data.sources import DEFAULT, is_built_in
from rulemeld.runs import folder
from rulemeld.runs.record import RunRecord
from rulemeld.runs.report.page import write_page
from rulemeld.settings.run import Settings
from rulemeld.storage import write_atomically

EDITS = "standing-edits.txt"
_EDITS_HEADING = "# The expert's standing edits, written out. A new run takes them with --edits."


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
