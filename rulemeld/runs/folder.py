"""The run folder. `model.json` is written last, so a folder that has one is complete."""

import shutil
from itertools import count
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rulemeld.data.edits_file import VERSION_LINE
from rulemeld.data.sources import DEFAULT
from rulemeld.errors import InputError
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
from rulemeld.storage import JSON_KEY, check_version, read_stored, write_atomically, write_stored

WEIGHTS_VERSION = 1
MODEL = "model.json"
_WEIGHTS = "weights.safetensors"
_EDITS = "standing-edits.txt"
_EDITS_HEADING = "# The expert's standing edits, written out. A new run takes them with --edits."
_WRITTEN = (
    *(MODEL, "metrics.json", "history.json", "curve.json", "settings.json", "rules.txt", _WEIGHTS),
    *(PAGE, CHECKPOINT),
)


def fresh_name(parent: Path, name: str) -> Path:
    """Return `parent/name`, numbered if that is taken."""
    candidates = (parent / (name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(path for path in candidates if not path.exists())


def default_folder(settings: Settings) -> Path:
    """Return a new folder under `runs`, named after the data and the strategy."""
    paths = [Path(source).absolute() for source in settings.data or [DEFAULT]]
    name = paths[0].stem if len(paths) == 1 else paths[0].parent.name
    return fresh_name(Path("runs"), f"{name}-{settings.strategy.rpartition(':')[2]}")


def check_free(folder: Path, *, overwrite: bool, resume: bool = False) -> None:
    """Refuse, before any work is done, a folder that cannot take a run."""
    blocker = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not blocker.is_dir():
        raise InputError(f"{blocker} is a file, so {folder} cannot be a run folder.")
    is_unfinished = (folder / CHECKPOINT).exists()
    if overwrite or (resume and is_unfinished):
        return
    if is_unfinished:
        raise InputError(f"{folder} holds an unfinished run. Add --resume, or --overwrite.")
    if resume and (folder / MODEL).exists():
        raise InputError(f"The run in {folder} is finished, so there is nothing to resume.")
    if (folder / MODEL).exists() or (folder / "metrics.json").exists():
        raise InputError(f"{folder} already holds a run. Choose another --out, or add --overwrite.")
    if taken := [name for name in _WRITTEN if (folder / name).exists()]:
        raise InputError(f"{folder} already has a {taken[0]}. Choose another --out.")


def save_run(record: RunRecord, folder: Path, *, report: bool) -> None:
    """Write the run, in place of any earlier one. Other files in the folder are left alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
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
    shutil.rmtree(folder / CHECKPOINT, ignore_errors=True)
    _save_edits(record.history.edits, folder / _EDITS)
    if report:
        write_page(record, folder)


def add_validation(folder: Path, validation: Validation, *, report: bool) -> RunRecord:
    """Add to the run's `metrics.json`, which is read again for that, and to its page."""
    record = load_run(folder).with_validation(validation)
    write_stored(folder / "metrics.json", record.metrics, METRICS_VERSION)
    if report:
        write_page(record, folder)
    return record


def save_model(model: RuleModel, folder: Path) -> None:
    """Write `rules.txt` and then `model.json`."""
    lines = format_rules(model.form, model.vocabulary)
    write_atomically(folder / "rules.txt", "\n".join(lines) + "\n")
    write_stored(folder / MODEL, model, MODEL_VERSION)


def _save_edits(edits: tuple[str, ...], path: Path) -> None:
    """A file of that name that the expert wrote is left alone."""
    if path.exists() and not path.read_bytes().startswith(_EDITS_HEADING.encode()):
        return
    if edits:
        write_atomically(path, "\n".join([_EDITS_HEADING, VERSION_LINE, *edits, ""]))
    else:
        path.unlink(missing_ok=True)


def refresh_page(folder: Path) -> None:
    """Write the page again, if the run has one, so that it links to a new gallery."""
    if (folder / PAGE).is_file():
        write_page(load_run(folder), folder)


def load_model(run: Path) -> RuleModel:
    """Read the model of a run folder, or a `model.json` on its own."""
    if not run.exists():
        raise InputError(f"There is no run folder {run}.")
    if run.is_dir() and not (run / MODEL).exists():
        raise InputError(f"{run} holds no finished run: it has no {MODEL}.")
    return read_stored(run / MODEL if run.is_dir() else run, RuleModel, MODEL_VERSION)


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
