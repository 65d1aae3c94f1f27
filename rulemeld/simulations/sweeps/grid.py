"""A sweep file, and the cells of its grid. docs/sweeps.md describes the file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from glob import glob
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from pydantic import Field

from rulemeld.errors import InputError, suggest
from rulemeld.learners import check_learner
from rulemeld.settings.loading import layered, read_versioned, validate
from rulemeld.settings.run import Section, Settings
from rulemeld.simulations.sweeps.axes import SEED, Axes, Entry, Label, dotted, read_axes
from rulemeld.simulations.sweeps.results import FIGURES
from rulemeld.simulations.sweeps.variables import Variables
from rulemeld.strategies import find_strategy

SWEEP_VERSION = 1
MAX_CELLS = 100_000

_NOT_FOR_CELLS = ("out", "overwrite", "resume", "report", "engine")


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


@dataclass(frozen=True)
class Cell:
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
    cells: tuple[Cell, ...]


def read_sweep(
    path: Path, overrides: Sequence[Mapping[str, Any]] = (), only: Sequence[tuple[str, str]] = ()
) -> Sweep:
    """`overrides` are laid over every cell. `only` lists the wanted (axis, entry) pairs."""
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
    variables = Variables(file.variables)
    shared, axes = variables.expand(file.settings), read_axes(variables.expand(file.grid))
    own_seeds = [entry.seeds for entries in axes.values() for entry in entries if entry.seeds]
    varied = {axis.replace("_", "-") for axis in axes} | ({SEED} if own_seeds else set())
    for key in varied.intersection(dict(dotted(overrides))):
        raise InputError(f"{key!r} is an axis of the grid. Choose among its entries with --only.")
    seeds = [entry.label for entry in axes.pop(SEED, [])]
    size = prod(map(len, axes.values())) * max(1, len(seeds), *map(len, own_seeds))
    if size > MAX_CELLS:
        raise InputError(f"The grid has {size:,} cells, and at most {MAX_CELLS:,} are allowed.")
    cells = tuple(_cells(shared, axes, seeds, overrides))
    choices = variables.used | dict(dotted(overrides))
    figures = tuple(dict.fromkeys(file.figures))
    return Sweep(file.title or name, figures, tuple(axes), *_compared(file, axes), choices, cells)


def _cells(
    shared: Mapping[str, Any], axes: Axes, seeds: Sequence[Label], overrides: Mapping[str, Any]
) -> Iterator[Cell]:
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
            yield Cell(labels | {SEED: settings.seed}, settings)


def _check_labels_hold(place: Mapping[str, Entry], given: Mapping[str, Any]) -> None:
    """A plain value is its own label, so overriding it would make the tables lie."""
    final = dict(dotted(given))
    for axis, entry in place.items():
        if not entry.is_named and any(final.get(k) != v for k, v in dotted(entry.settings)):
            raise InputError(
                f"An entry of a later axis overrides the axis {axis!r}. Put that axis last, or "
                "take the setting out of the entry."
            )


def _settings(given: Mapping[str, Any]) -> Settings:
    for key in filter(given.__contains__, _NOT_FOR_CELLS):
        raise InputError(f"The setting {key!r} is for single runs, not for a sweep. Remove it.")
    settings = validate(Settings, given)
    find_strategy(settings.strategy)
    check_learner(settings.learner)
    return settings


def _compared(file: _File, axes: Axes) -> tuple[str | None, Label | None]:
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


def _marked(cells: Sequence[Cell], only: Sequence[tuple[str, str]]) -> tuple[Cell, ...]:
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
        found += (is_pattern and sorted(glob(source))) or [source]  # noqa: PTH207
    return found
