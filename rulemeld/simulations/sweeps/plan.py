"""From a sweep file to its cells: one run for each combination of entries of its axes.

docs/sweeps.md describes the file.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from glob import glob
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from rulemeld.errors import InputError, suggest
from rulemeld.learners.own import choose_learner
from rulemeld.settings.loading import layered, nested, read_versioned, validate
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import Section
from rulemeld.simulations.sweeps.results import COLUMNS, FIGURES
from rulemeld.strategies import STRATEGIES
from rulemeld.strategies.own import choose_strategy

SWEEP_VERSION = 1
MAX_CELLS = 100_000  # the settings of every cell are checked before the first runs
SEED = "seed"

_NOT_FOR_CELLS = ("out", "overwrite", "resume", "report", "engine")
_HOOKS = {"weighting", "aggregator"}
_VARIABLE = re.compile(r"\$\{(\w+)\}")

Label = str | int | float


class _File(Section):
    title: str | None = None
    figures: tuple[str, ...] = Field(
        default=("accuracy", "macro_f1", "literals", "majority_accuracy"), min_length=1
    )
    compare: str | None = None
    reference: str | None = None
    variables: dict[str, str] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)


class _Entry(NamedTuple):
    """One place on an axis. With `seeds`, its cells have those and not the grid's."""

    label: Label
    settings: Mapping[str, Any]
    is_named: bool = False
    seeds: Sequence[Any] | None = None


_Axes = dict[str, list[_Entry]]


@dataclass(frozen=True)
class SweepCell:
    """One run. `labels` gives its place on every axis, and ends with its seed."""

    labels: Mapping[str, Label]
    settings: Settings
    is_wanted: bool = True

    def __str__(self) -> str:
        return ", ".join(f"{axis} {label}" for axis, label in self.labels.items())


@dataclass(frozen=True)
class Sweep:
    """Differences are taken along the axis `compare`, and shown against its entry `reference`.

    `choices` are what the file alone does not tell: its variables' values, and the overrides.
    """

    title: str
    figures: tuple[str, ...]
    axes: tuple[str, ...]
    compare: str | None
    reference: Label | None
    choices: Mapping[str, Any]
    cells: tuple[SweepCell, ...]


def read_sweep(
    path: Path, overrides: Sequence[Mapping[str, Any]] = (), only: Sequence[tuple[str, str]] = ()
) -> Sweep:
    """Read and check a file. `overrides` go over every cell; `only` has (axis, entry) pairs."""
    content = read_versioned(path, SWEEP_VERSION)
    try:
        sweep = _plan(_checked(content), path.stem, layered(*overrides))
        return replace(sweep, cells=_marked(sweep.cells, only))
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def _checked(content: Mapping[str, Any]) -> _File:
    for key in content.keys() - _File.model_fields.keys():
        if key.replace("-", "_") in Settings.model_fields:
            raise InputError(f"Put {key!r} under [settings], or a list of its values under [grid].")
    file = validate(_File, content)
    for figure in file.figures:
        if figure not in FIGURES and "." not in figure:
            raise InputError(f"There is no figure {figure!r}. {suggest(figure, FIGURES)}")
    return file


def _plan(file: _File, name: str, overrides: Mapping[str, Any]) -> Sweep:
    variables = _Variables(file.variables)
    shared, axes = variables.expand(file.settings), _read_axes(variables.expand(file.grid))
    own_seeds = [entry.seeds for entries in axes.values() for entry in entries if entry.seeds]
    varied = {axis.replace("_", "-") for axis in axes} | ({SEED} if own_seeds else set())
    for key in varied.intersection(dict(_dotted(overrides))):
        raise InputError(f"{key!r} is an axis of the grid. Choose among its entries with --only.")
    seeds = [entry.label for entry in axes.pop(SEED, [])]
    size = prod(map(len, axes.values())) * max(1, len(seeds), *map(len, own_seeds))
    if size > MAX_CELLS:
        raise InputError(f"The grid has {size:,} cells, and at most {MAX_CELLS:,} are allowed.")
    cells = tuple(_cells(shared, axes, seeds, overrides))
    choices = variables.used | dict(_dotted(overrides))
    figures = tuple(dict.fromkeys(file.figures))
    return Sweep(file.title or name, figures, tuple(axes), *_compared(file, axes), choices, cells)


def _read_axes(grid: Mapping[str, Any]) -> _Axes:
    axes = {}
    for axis, values in _dotted(grid):
        if not isinstance(values, list) or not values:
            raise InputError(
                f"The axis {axis!r} should be a list of values. Put a single one under [settings]."
            )
        if axis in COLUMNS:
            hint = "Did you mean 'seed'?" if axis == "seeds" else "Call the axis otherwise."
            raise InputError(
                f"{axis!r} names a column of the results, so no axis can have it. {hint}"
            )
        axes[axis] = [_entry(axis, value) for value in values]
        _refuse_repeats([entry.label for entry in axes[axis]], f"The axis {axis!r}")
    _refuse_repeats([axis.replace("_", "-") for axis in axes], "The grid")
    return axes


def _dotted(settings: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{section}{key}.")
        else:
            yield section + key, value


def _entry(axis: str, value: Any) -> _Entry:
    if not isinstance(value, dict) or axis == SEED:
        return _Entry(_label(value), layered(nested(axis.split("."), value)))
    settings = dict(value)
    if not isinstance(name := settings.pop("name", None), Label):
        raise InputError(f"Each table on the axis {axis!r} needs a name, beside its settings.")
    if (seeds := settings.pop(SEED, None)) is not None:
        seeds = seeds if isinstance(seeds, list) else [seeds]
        _refuse_repeats(seeds, f"The seed of {name!r}")
    section, dot, _ = axis.partition(".")
    field = Settings.model_fields.get(section.replace("-", "_"))
    if field and field.default_factory and not dot:
        raise InputError(f"[{axis}] is a section. Call the axis otherwise, and write {axis}.KEY.")
    implied = nested(axis.split("."), name) if field else {}  # on a setting's axis, its value
    if axis == "strategy" and settings.keys() & _HOOKS and name not in STRATEGIES:
        implied = {}  # The name is then only a label, and a hook implies its strategy.
    return _Entry(name, layered(implied, settings), is_named=True, seeds=seeds)


def _label(value: Any) -> Label:
    if isinstance(value, list):
        return " + ".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, Label) else str(value)


def _refuse_repeats(labels: Sequence[Any], place: str) -> None:
    seen = set()
    for label in labels:
        if (key := label if isinstance(label, Label) else str(label)) in seen:
            raise InputError(f"{place} lists {label!r} twice.")
        seen.add(key)


def _cells(
    shared: Mapping[str, Any], axes: _Axes, seeds: Sequence[Label], overrides: Mapping[str, Any]
) -> Iterator[SweepCell]:
    for entries in product(*axes.values()):
        place = dict(zip(axes, entries, strict=True))
        given = layered(shared, *(entry.settings for entry in entries), overrides)
        _check_labels_hold(place, given)
        if "data" in given:
            given["data"] = _matching_files(given["data"])
        labels = {axis: entry.label for axis, entry in place.items()}
        own_seeds = next((entry.seeds for entry in reversed(entries) if entry.seeds), seeds)
        for seed in own_seeds or [given.get(SEED, 0)]:
            settings = _settings(given | {SEED: seed})
            yield SweepCell(labels | {SEED: settings.seed}, settings)


def _check_labels_hold(place: Mapping[str, _Entry], given: Mapping[str, Any]) -> None:
    """A plain value is its own label, so overriding it would make the tables lie."""
    final = dict(_dotted(given))
    for axis, entry in place.items():
        if not entry.is_named and any(final.get(k) != v for k, v in _dotted(entry.settings)):
            raise InputError(
                f"An entry of a later axis overrides the axis {axis!r}. Put that axis last, or "
                "take the setting out of the entry."
            )


def _settings(given: Mapping[str, Any]) -> Settings:
    for key in _NOT_FOR_CELLS:
        if key in given:
            raise InputError(f"The setting {key!r} is for single runs, not for a sweep. Remove it.")
    settings = validate(Settings, given)
    choose_strategy(settings)
    choose_learner(settings.learner)(settings)
    return settings


def _compared(file: _File, axes: _Axes) -> tuple[str | None, Label | None]:
    """Return the axis along which differences are taken, and its reference."""
    axis = file.compare or "strategy"
    if axis not in axes:
        if file.compare or file.reference:
            raise InputError(f"compare names no axis of the grid. {suggest(axis, axes)}")
        return None, None
    labels = {str(entry.label): entry.label for entry in axes[axis]}
    reference = file.reference or next(iter(labels))
    _check_on_axis(reference, list(labels), "reference")
    return axis, labels[reference]


def _marked(cells: Sequence[SweepCell], only: Sequence[tuple[str, str]]) -> tuple[SweepCell, ...]:
    wanted: dict[str, set[str]] = {}
    for axis, label in only:
        if axis not in cells[0].labels:
            raise InputError(f"--only names an axis {axis!r}. {suggest(axis, cells[0].labels)}")
        labels = dict.fromkeys(str(cell.labels[axis]) for cell in cells)
        _check_on_axis(label, list(labels), f"--only {axis}")
        wanted.setdefault(axis, set()).add(label)
    marked = tuple(
        replace(cell, is_wanted=all(str(cell.labels[axis]) in wanted[axis] for axis in wanted))
        for cell in cells
    )
    if not any(cell.is_wanted for cell in marked):
        raise InputError("--only leaves no cell.")
    return marked


def _check_on_axis(label: str, labels: Sequence[str], purpose: str) -> None:
    if label not in labels:
        hint = suggest(label, labels)
        raise InputError(f"{purpose} names {label!r}, which is not on its axis. {hint}")


def _matching_files(data: Any) -> list[Any]:
    """Expand patterns such as `heart/*.csv`, as a shell would have."""
    found = []
    for source in data if isinstance(data, list) else [data]:
        is_pattern = isinstance(source, str) and not os.path.lexists(source)
        matches = sorted(glob(source)) if is_pattern else []  # noqa: PTH207
        found += matches or [source]
    return found


class _Variables:
    """`${NAME}` is a variable of the environment, or else the file's own default.

    `used` holds the value that each of the file's own variables turned out to have.
    """

    def __init__(self, defaults: Mapping[str, str]) -> None:
        self._defaults = defaults
        self.used: dict[str, str] = {}

    def expand(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        """Fill in every text inside `value`. `within` names the defaults being filled in."""
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item) for item in value]
        if isinstance(value, str):
            return _VARIABLE.sub(lambda found: self._look_up(found[1], within), value)
        return value

    def _look_up(self, name: str, within: tuple[str, ...]) -> str:
        if not (value := os.environ.get(name)):
            if name not in self._defaults or name in within:
                raise InputError(f"${{{name}}} has no value. Set it in the environment.")
            value = self.expand(self._defaults[name], (*within, name))
        if name in self._defaults:
            self.used[name] = value
        return value
