"""What a cell ends with, and the folder that keeps it, so that a sweep can go on later."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field, JsonValue

from rulemeld.errors import InputError
from rulemeld.logic.grammar import format_rules
from rulemeld.progress import log
from rulemeld.protocol.training import Round
from rulemeld.runs.learning_curves import curve_lines
from rulemeld.runs.record import RunRecord
from rulemeld.storage import NewerFormat, Stored, read_stored, write_stored

RESULT_VERSION = 1
_CELL_FILE = re.compile(r"[0-9a-f]{20}(-\w*)?\.json")

_OF_TEST_ROWS = (
    *("accuracy", "macro_f1", "coverage", "model_accuracy", "rule_accuracy", "rule_fidelity"),
    *("majority_accuracy", "majority_macro_f1"),
)
# A learner may add figures of its own, with a dot in their names.
FIGURES = (
    *_OF_TEST_ROWS,
    *("literals", "rules", "exchanges", "test_rows", "train_accuracy", "train_macro_f1"),
    *("noisy_weight", "cpu_seconds"),
)
# Those of the CSV files, which no axis may be called.
COLUMNS = (*FIGURES, "error", "cell", "minus", "figure", "seeds", "mean", "low", "high")


class Result(Stored):
    """`cells/KEY.json`. A cell that failed has an `error`, and no figures.

    `code` is a hash of rulemeld's source, the user's own, and the backbone.
    """

    format_version: int = RESULT_VERSION
    release: str
    code: str = ""
    settings: dict[str, JsonValue]
    error: str | None = None
    figures: dict[str, int | float] = Field(default_factory=dict)
    rules: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    rounds: tuple[Round, ...] = ()
    noisy_sites: tuple[str, ...] = ()


def outcome_of(record: RunRecord, cpu_seconds: float) -> dict[str, Any]:
    """Return the fields of a Result that come from a finished run."""
    metrics, history = record.metrics, record.history
    lines = curve_lines("rounds", history.rounds, history.noisy_sites)
    noisy = [line["noisy_weight"] for line in lines if line["noisy_weight"] is not None]
    figures = {
        **{name: getattr(metrics.test, name) for name in _OF_TEST_ROWS},
        "literals": metrics.literals,
        "rules": len(record.model.form.rules),
        "exchanges": metrics.exchanges,
        "test_rows": metrics.test.rows,
        "train_accuracy": metrics.train.accuracy,
        "train_macro_f1": metrics.train.macro_f1,
        "noisy_weight": fmean(noisy) if noisy else None,
        "cpu_seconds": round(cpu_seconds, 2),
        **dict(_numbers(metrics.learner)),
    }
    return {
        "figures": {name: value for name, value in figures.items() if value is not None},
        "rules": format_rules(record.model.form, record.model.vocabulary),
        "warnings": history.warnings,
        "rounds": [played.model_copy(update={"classes": {}}) for played in history.rounds],
        "noisy_sites": history.noisy_sites,
    }


def _numbers(figures: Mapping[str, JsonValue], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield f"{prefix or 'learner.'}{name}", value


class CellFolder:
    """One file for each cell, named by a hash of its settings and of its data's content."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "cells"
        if self._folder.is_dir():  # a folder of that name may as well be the user's
            files = [path for path in self._folder.rglob("*") if path.is_file()]
            is_foreign = bool(files) and not any(_CELL_FILE.fullmatch(f.name) for f in files)
        else:
            is_foreign = any(not path.name.startswith(".") for path in out.glob("*"))
        if is_foreign:
            raise InputError(f"{out} holds other files than a sweep's. Choose another --out.")

    def create(self) -> None:
        """Make the folder, which is put off until a cell is sure to run."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to {self._folder.parent}: {error.strerror}.") from None

    def load(self, key: str) -> Result | None:
        """Return the stored result, or None if it is absent or damaged."""
        path = self._path(key)
        try:
            return read_stored(path, Result, RESULT_VERSION) if path.exists() else None
        except NewerFormat:
            raise
        except InputError as error:
            log.warning("%s Its cell counts as unfinished.", error)
            return None

    def discard(self, key: str, *, keep: bool) -> None:
        """Remove a cell's file, if it has one. With `keep`, it moves to `cells/earlier`."""
        if keep and (result := self.load(key)):
            (earlier := self._folder / "earlier").mkdir(exist_ok=True)
            self._path(key).replace(earlier / f"{key}-{result.code}.json")
        self._path(key).unlink(missing_ok=True)

    def save(self, key: str, result: Result) -> None:
        """Write a cell's file whole, or not at all."""
        write_stored(self._path(key), result, RESULT_VERSION)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.json"
