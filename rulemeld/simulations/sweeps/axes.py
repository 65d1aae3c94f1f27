"""The axes of a sweep's `[grid]`, and the settings that each of their entries stands for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rulemeld.errors import InputError
from rulemeld.settings.loading import layered, nested
from rulemeld.settings.run import Settings
from rulemeld.simulations.sweeps.results import COLUMNS

SEED = "seed"

Label = str | int | float


class Entry(NamedTuple):
    """One place on an axis. With `seeds`, its cells have those and not the grid's."""

    label: Label
    settings: Mapping[str, Any]
    is_named: bool = False
    seeds: Sequence[Any] | None = None


Axes = dict[str, list[Entry]]


def read_axes(grid: Mapping[str, Any]) -> Axes:
    axes = {}
    for axis, values in dotted(grid):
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


def dotted(settings: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{section}{key}.")
        else:
            yield section + key, value


def _entry(axis: str, value: Any) -> Entry:
    if not isinstance(value, dict) or axis == SEED:
        return Entry(_label(value), layered(nested(axis.split("."), value)))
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
    return Entry(
        name, layered(nested(axis.split("."), name) if field else {}, settings), True, seeds
    )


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
