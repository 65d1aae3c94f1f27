"""The run folder. `model.json` is written last, so a folder that has one is complete."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rulemeld.data.edits_file import VERSION_LINE
from rulemeld.data.sources import DEFAULT
from rulemeld.errors import InputError
from rulemeld.locking import locked, numbered
from rulemeld.logic.grammar import format_rules
from rulemeld.runs.model import MODEL_VERSION, RuleModel
from rulemeld.runs.record import (
    CURVE_VERSION,
    HISTORY_VERSION,
    METRICS_VERSION,
    Curve,
    History,
    RunMetrics,
    RunRecord,
    Validation,
)
from rulemeld.runs.report.page import PAGE, write_page
from rulemeld.settings.loading import SETTINGS_VERSION
from rulemeld.settings.run import CHECKPOINT, Settings
from rulemeld.storage import (
    JSON_KEY,
    check_version,
    has_mark,
    read_stored,
    write_atomically,
    write_stored,
)

WEIGHTS_VERSION = 1
MODEL = "model.json"
MAX_MODEL_BYTES = 2**27  # 10,000 columns take 8 MB, and each rule 50 bytes for each site
_WEIGHTS = "weights.safetensors"
_EDITS = "standing-edits.txt"
_EDITS_HEADING = "# The expert's standing edits, written out. A new run takes them with --edits."
_STORED = (MODEL, "metrics.json", "history.json", "curve.json", "settings.json")
_MARKS = {
    **dict.fromkeys(_STORED, f'"{JSON_KEY}": '.encode()),
    _WEIGHTS: f'"__metadata__":{{"{JSON_KEY}":'.encode(),
    PAGE: b'<meta name="generator" content="rulemeld">',
}
HANDOVER_SECONDS = 30  # to wait for a writer that is expected to end: a stopped run, a validation


def destination(settings: Settings) -> AbstractContextManager[Path]:
    """Give `out`, or else a new folder under `runs`, named after the data and the strategy."""
    if settings.out is not None:
        return nullcontext(Path(settings.out))
    paths = [Path(source).absolute() for source in settings.data or [DEFAULT]]
    name = paths[0].stem if len(paths) == 1 else paths[0].parent.name
    return numbered(Path("runs", f"{name}-{settings.strategy.rpartition(':')[2]}"))


@contextmanager
def claimed(settings: Settings) -> Iterator[None]:
    """Keep `out`, if there is one, for this run alone."""
    if settings.out is None:
        yield
        return
    with locked(out := Path(settings.out)):
        check_free(out, overwrite=settings.overwrite, resume=settings.resume)
        yield


def check_free(folder: Path, *, overwrite: bool, resume: bool = False) -> None:
    """Refuse, before any work is done, a folder that cannot take a run."""
    if name := next(_foreign(folder), None):
        raise InputError(
            f"{folder} has a {name} that is no run's. Move it, or choose another --out."
        )
    is_unfinished = bool(exchange_files(folder))
    if overwrite or (resume and is_unfinished):
        return
    if is_unfinished:
        raise InputError(f"{folder} holds an unfinished run. Add --resume, or --overwrite.")
    if resume and (folder / MODEL).exists():
        raise InputError(f"The run in {folder} is finished, so there is nothing to resume.")
    if any((folder / name).exists() for name in _MARKS):
        raise InputError(f"{folder} already holds a run. Choose another --out, or add --overwrite.")


def _foreign(folder: Path) -> Iterator[str]:
    """The names that a run needs, and under which the folder has something of the user's."""
    own = {name: has_mark(folder / name, mark) for name, mark in _MARKS.items()}
    own["rules.txt"] = own["metrics.json"]  # plain text has no mark
    own[CHECKPOINT] = (folder / CHECKPOINT).is_dir()
    return (name for name in own if not own[name] and (folder / name).exists())


def exchange_files(folder: Path) -> list[Path]:
    """The files of a run's checkpoint, in order. The user's own may lie among them."""
    found = (folder / CHECKPOINT).glob("*.exchange")
    return sorted(path for path in found if re.fullmatch("[0-9]{5,}", path.stem))


def discard_checkpoint(folder: Path) -> None:
    """Remove those files, any that a kill left half written, and their folder if then empty."""
    for path in (*exchange_files(folder), *(folder / CHECKPOINT).glob(".[0-9]*.exchange.*.tmp")):
        path.unlink()
    with suppress(OSError):
        (folder / CHECKPOINT).rmdir()


def save_run(record: RunRecord, folder: Path, *, report: bool) -> None:
    """Write the run, in place of any earlier one. Other files in the folder are left alone."""
    with locked(folder):
        _write_run(record, folder)
        if report:
            write_page(record, folder)


def _write_run(record: RunRecord, folder: Path) -> None:
    try:
        for stale in (MODEL, PAGE, _WEIGHTS):
            (folder / stale).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    tensors = {f"net/{name}": array for name, array in record.weights.items()}
    tensors |= {f"shared/{name}": array for name, array in record.arrays.items()}
    if tensors:
        contiguous = {name: array.copy(order="C") for name, array in tensors.items()}
        write_atomically(folder / _WEIGHTS, save(contiguous, {JSON_KEY: str(WEIGHTS_VERSION)}))
    settings = record.settings.model_copy(update={"out": str(folder.absolute())})
    write_stored(folder / "settings.json", settings, SETTINGS_VERSION)
    write_stored(folder / "history.json", record.history, HISTORY_VERSION)
    write_stored(folder / "curve.json", record.curve, CURVE_VERSION)
    write_stored(folder / "metrics.json", record.metrics, METRICS_VERSION)
    save_model(record.model, folder)
    discard_checkpoint(folder)
    _save_edits(record.history.edits, folder / _EDITS)


def add_validation(folder: Path, validation: Validation, *, report: bool) -> RunRecord:
    """Add to the run's `metrics.json`, which is read again for that, and to its page."""
    with locked(folder, HANDOVER_SECONDS):
        record = load_run(folder).with_validation(validation)
        write_stored(folder / "metrics.json", record.metrics, METRICS_VERSION)
        if report and PAGE not in _foreign(folder):
            write_page(record, folder)
    return record


def save_model(model: RuleModel, folder: Path) -> None:
    """Write `rules.txt` and then `model.json`."""
    lines = format_rules(model.form, model.vocabulary)
    write_atomically(folder / "rules.txt", "\n".join(lines) + "\n")
    write_stored(folder / MODEL, model, MODEL_VERSION)


def _save_edits(edits: tuple[str, ...], path: Path) -> None:
    """A file of that name that the expert wrote is left alone."""
    if path.exists() and not has_mark(path, _EDITS_HEADING.encode()):
        return
    if edits:
        write_atomically(path, "\n".join([_EDITS_HEADING, VERSION_LINE, *edits, ""]))
    else:
        path.unlink(missing_ok=True)


def refresh_page(folder: Path) -> None:
    """Write the page again, if the run has one, so that it links to a new gallery."""
    if has_mark(folder / PAGE, _MARKS[PAGE]):
        with locked(folder, HANDOVER_SECONDS):
            write_page(load_run(folder), folder)


def load_model(run: Path) -> RuleModel:
    """Read the model of a run folder, or a `model.json` on its own."""
    if not run.exists():
        raise InputError(f"There is no run folder {run}.")
    if run.is_dir() and not (run / MODEL).exists():
        raise InputError(f"{run} holds no finished run: it has no {MODEL}.")
    return read_stored(
        run / MODEL if run.is_dir() else run, RuleModel, MODEL_VERSION, MAX_MODEL_BYTES
    )


def load_run(folder: Path) -> RunRecord:
    """Read a whole run folder."""
    model = load_model(folder)
    tensors = _load_tensors(folder / _WEIGHTS)
    return RunRecord(
        model,
        read_stored(folder / "metrics.json", RunMetrics, METRICS_VERSION),
        read_stored(folder / "history.json", History, HISTORY_VERSION),
        read_stored(folder / "curve.json", Curve, CURVE_VERSION),
        _load_settings(folder / "settings.json"),
        weights={n.removeprefix("net/"): a for n, a in tensors.items() if n.startswith("net/")},
        arrays={
            n.removeprefix("shared/"): a for n, a in tensors.items() if n.startswith("shared/")
        },
    )


def _load_settings(path: Path) -> Settings:
    """A run that was stored without an intensity range goes on reading deep images as it did."""
    settings = read_stored(path, Settings, SETTINGS_VERSION)
    if "intensity_range" in settings.vision.model_fields_set:
        return settings
    return settings.with_intensity_range(None)


def _load_tensors(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        with safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get(JSON_KEY, "1")  # metadata can only be text
            found = int(version) if version.isdecimal() else version
            check_version({JSON_KEY: found}, WEIGHTS_VERSION, path)
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
