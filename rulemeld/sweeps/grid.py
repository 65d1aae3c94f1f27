"""A sweep file, and the cells of its grid. docs/sweeps.md describes the file."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from glob import glob
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from rulemeld.errors import InputError, suggest
from rulemeld.learners.registry import LEARNERS
from rulemeld.settings.base import Section
from rulemeld.settings.loading import layered, read_versioned, validate
from rulemeld.settings.run import Settings
from rulemeld.strategies.registry import strategy_type
from rulemeld.sweeps.results import COLUMNS, FIGURES

SWEEP_VERSION = 1
MAX_CELLS = 100_000
SEED = "seed"

_NOT_FOR_CELLS = ("out", "overwrite", "resume", "report", "engine")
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
    seeds: Sequence[Any] | None = None


@dataclass(frozen=True)
class Cell:
    """One run. `labels` gives its place on every axis, and ends with its seed."""

    labels: Mapping[str, Label]
    settings: Settings

    def __str__(self) -> str:
        return ", ".join(f"{axis} {label}" for axis, label in self.labels.items())


@dataclass(frozen=True)
class Sweep:
    """Differences are taken along the axis `compare`, and shown against its entry `reference`."""

    title: str
    figures: tuple[str, ...]
    axes: tuple[str, ...]
    compare: str | None
    reference: Label | None
    cells: tuple[Cell, ...]


def read_sweep(
    path: Path, overrides: Sequence[Mapping[str, Any]] = (), only: Sequence[tuple[str, str]] = ()
) -> Sweep:
    """`overrides` are laid over every cell. `only` keeps these (axis, entry) pairs of an axis."""
    content = read_versioned(path, SWEEP_VERSION)
    try:
        return _plan(_checked(content), path.stem, overrides, only)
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


def _plan(
    file: _File, name: str, overrides: Sequence[Mapping[str, Any]], only: Sequence[tuple[str, str]]
) -> Sweep:
    axes = dict(_axes(file.grid))
    compare = _compared_axis(file, axes)
    if file.reference is not None:
        _find(file.reference, axes[compare] if compare else [], "reference")
    wanted: dict[str, list[_Entry]] = {}
    for axis, label in only:
        if axis not in axes:
            raise InputError(f"--only names an axis {axis!r}. {suggest(axis, axes)}")
        wanted.setdefault(axis, []).append(_find(label, axes[axis], f"--only {axis}"))
    for axis, entries in wanted.items():
        axes[axis] = [entry for entry in axes[axis] if entry in entries]
    for key in (key for override in overrides for key in _leaves(override)):
        if key in axes:
            raise InputError(
                f"{key!r} is an axis of the grid. Choose among its entries with --only."
            )
    seeds = [entry.label for entry in axes.pop(SEED, [])]
    cells = _cells(file, axes, seeds, overrides)
    cells = tuple(c for c in cells if SEED not in wanted or c.labels[SEED] in seeds)
    if not cells:
        raise InputError("--only leaves no cell.")
    labels = [entry.label for entry in axes[compare]] if compare else [None]
    reference = next((label for label in labels if str(label) == file.reference), labels[0])
    figures = tuple(dict.fromkeys(file.figures))
    return Sweep(file.title or name, figures, tuple(axes), compare, reference, cells)


def _cells(
    file: _File,
    axes: Mapping[str, list[_Entry]],
    seeds: Sequence[Label],
    overrides: Sequence[Mapping[str, Any]],
) -> Iterator[Cell]:
    counts = [len(entry.seeds or ()) for entries in axes.values() for entry in entries]
    if (size := prod(map(len, axes.values())) * max(1, len(seeds), *counts)) > MAX_CELLS:
        raise InputError(f"The grid has {size:,} cells, and at most {MAX_CELLS:,} are allowed.")
    for entries in product(*axes.values()):
        labels = {axis: entry.label for axis, entry in zip(axes, entries, strict=True)}
        given = layered(file.settings, *(entry.settings for entry in entries), *overrides)
        given = _with_variables(given, file.variables)
        if "data" in given:
            given["data"] = _matching_files(given["data"])
        own_seeds = next((entry.seeds for entry in reversed(entries) if entry.seeds), seeds)
        for seed in own_seeds or [given.get(SEED, 0)]:
            settings = _settings(given | {SEED: seed})
            yield Cell(labels | {SEED: settings.seed}, settings)


def _settings(given: Mapping[str, Any]) -> Settings:
    for key in filter(given.__contains__, _NOT_FOR_CELLS):
        raise InputError(f"The setting {key!r} is for single runs, not for a sweep. Remove it.")
    settings = validate(Settings, given)
    strategy_type(settings.strategy)
    if settings.learner not in LEARNERS:
        name = settings.learner
        raise InputError(f"There is no learner {name!r}. {suggest(name, LEARNERS)}")
    return settings


def _axes(grid: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, list[_Entry]]]:
    for key, values in grid.items():
        axis = section + key
        if isinstance(values, dict):
            yield from _axes(values, f"{axis}.")
            continue
        if not isinstance(values, list) or not values:
            raise InputError(
                f"The axis {axis!r} should be a list of values. Put a single one under [settings]."
            )
        if axis in COLUMNS:
            raise InputError(f"{axis!r} names a column of the results. Call the axis otherwise.")
        entries = [_entry(axis, value) for value in values]
        _refuse_repeats([entry.label for entry in entries], f"The axis {axis!r}")
        yield axis, entries


def _entry(axis: str, value: Any) -> _Entry:
    if not isinstance(value, dict) or axis == SEED:
        return _Entry(_label(value), _setting(axis, value))
    settings = dict(value)
    if not isinstance(name := settings.pop("name", None), Label):
        raise InputError(f"Each table on the axis {axis!r} needs a name, beside its settings.")
    if (seeds := settings.pop(SEED, None)) is not None:
        seeds = seeds if isinstance(seeds, list) else [seeds]
        _refuse_repeats(seeds, f"The seed of {name!r}")
    if axis.split(".")[0].replace("-", "_") in Settings.model_fields:
        return _Entry(name, layered(_setting(axis, name), settings), seeds)
    return _Entry(name, settings, seeds)


def _setting(dotted_key: str, value: Any) -> dict[str, Any]:
    for part in reversed(dotted_key.split(".")):
        value = {part: value}
    return value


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


def _compared_axis(file: _File, axes: Mapping[str, list[_Entry]]) -> str | None:
    names = [axis for axis in axes if axis != SEED]
    if file.compare is None:
        return "strategy" if "strategy" in names else None
    if file.compare not in names:
        raise InputError(f"compare names no axis of the grid. {suggest(file.compare, names)}")
    return file.compare


def _find(label: str, entries: Sequence[_Entry], purpose: str) -> _Entry:
    by_label = {str(entry.label): entry for entry in entries}
    if label not in by_label:
        hint = suggest(label, by_label) if entries else "Name the axis with compare."
        raise InputError(f"{purpose} names {label!r}, which is not on its axis. {hint}")
    return by_label[label]


def _leaves(settings: Mapping[str, Any], section: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{section}{key}.")
        else:
            yield section + key


def _with_variables(value: Any, defaults: Mapping[str, str]) -> Any:
    """Replace each `${NAME}` from the environment, or else from `[variables]`."""

    def look_up(found: re.Match[str]) -> str:
        name = found[1]
        if os.environ.get(name):
            return os.environ[name]
        if name not in defaults:
            raise InputError(f"${{{name}}} has no value. Set it in the environment.")
        return _with_variables(defaults[name], {k: v for k, v in defaults.items() if k != name})

    if isinstance(value, dict):
        return {key: _with_variables(item, defaults) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_variables(item, defaults) for item in value]
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value


def _matching_files(data: Any) -> list[Any]:
    """Expand patterns such as `heart/*.csv`, as a shell would have."""
    found = []
    for source in data if isinstance(data, list) else [data]:
        is_pattern = isinstance(source, str) and not os.path.lexists(source)
        found += (is_pattern and sorted(glob(source))) or [source]  # noqa: PTH207
    return found
