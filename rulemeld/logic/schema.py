"""What kind of table a site holds, and whether the sites' tables fit together."""

import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from rulemeld.errors import InputError
from rulemeld.logic.spelling import distinct_names, is_yes_no, key_for, name_key
from rulemeld.logic.table import MAX_CLASSES, Column, DateOrder, Style, Table, common_style

# "binary" holds only 0 and 1, "yes/no" only words for them, and "empty" nothing at all.
ColumnKind = Literal["number", "binary", "date", "text", "yes/no", "empty"]
_FAMILIES: tuple[tuple[ColumnKind, set[ColumnKind]], ...] = (
    ("empty", set()),
    ("binary", {"binary"}),
    ("number", {"binary", "number"}),
    ("date", {"date"}),
    ("yes/no", {"binary", "yes/no"}),
    ("text", {"yes/no", "text"}),
)
_PLURALS = {
    "number": "numbers",
    "binary": "numbers",
    "date": "dates",
    "yes/no": "text",
    "text": "text",
}


class Heading(NamedTuple):
    """A column's name and kind."""

    name: str
    kind: ColumnKind


@dataclass(frozen=True)
class Schema:
    """What a site tells of its table: no cell's value other than the names of the classes.

    `styles` are those of the columns that have one. `date_order` is in release 0.1.0's answers.
    """

    rows: int
    label: str
    classes: tuple[str, ...]
    columns: tuple[Heading, ...]
    styles: dict[str, Style] = field(default_factory=dict)
    date_order: DateOrder | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names, without the label's."""
        return tuple(name for name, _ in self.columns)

    def without(self, keys: Collection[str]) -> "Schema":
        """Leave out the columns whose `name_key` is one of these."""
        return replace(self, columns=tuple(h for h in self.columns if name_key(h.name) not in keys))


def describe(table: Table, label: str) -> Schema:
    """Return one site's schema, with the label apart from the other columns."""
    columns = (Heading(n, _kind(column)) for n, column in table.columns.items() if n != label)
    styles = {n: c.style for n, c in table.columns.items() if c.style != Style() and n != label}
    return Schema(len(table), label, names_in(table.columns[label]), tuple(columns), styles)


def names_in(column: Column) -> tuple[str, ...]:
    """The categories that occur, sorted so that their order says nothing about the rows."""
    text = column.as_text()
    counts = np.bincount(text.values + 1, minlength=len(text.names) + 1)[1:]
    return tuple(sorted(text.names[code] for code in np.flatnonzero(counts)))


def reconcile(schemas: Mapping[str, Schema], classes: tuple[str, ...] = ()) -> Schema:
    """Return the columns that any site has, or name the site and column that do not fit."""
    first_site, first = next(iter(schemas.items()))
    kinds: dict[str, dict[str, ColumnKind]] = {}
    styles: dict[str, dict[str, Style]] = {}
    for site, schema in schemas.items():
        if name_key(schema.label) != name_key(first.label):
            raise InputError(
                f"The label is {first.label!r} at {first_site} but {schema.label!r} at {site}. "
                "Name it with --label."
            )
        spelled_here = set(schema.names)
        known = {name_key(name): name for name in kinds.keys() - spelled_here}
        for name, kind in schema.columns:
            common = name if name in kinds else known.pop(name_key(name), name)
            kinds.setdefault(common, {})[site] = kind
            if kind != "empty":
                styles.setdefault(common, {})[site] = schema.styles.get(name, Style())
    columns = tuple(Heading(name, _common_kind(name, found)) for name, found in kinds.items())
    rows = sum(schema.rows for schema in schemas.values())
    agreed = {name: _common_style(name, found) for name, found in styles.items()}
    classes = classes or _common_classes(first.label, schemas)
    return Schema(
        rows, first.label, classes, columns, {n: s for n, s in agreed.items() if s != Style()}
    )


def _common_style(column: str, styles: Mapping[str, Style]) -> Style:
    holders = {style.clock: site for site, style in styles.items()}
    if len(holders) > 1:
        raise InputError(
            f"The column {column!r} holds times at {holders[True]} but not at {holders[False]}. "
            f"Write it alike, or leave it out with --drop {column!r}."
        )
    return common_style(styles.values())


def _kind(column: Column) -> ColumnKind:
    present = column.values[~column.missing]
    if not len(present):
        return "empty"
    if column.kind == "number":
        return "number" if np.count_nonzero(present != present.astype(bool)) else "binary"
    if column.kind == "text" and is_yes_no(names_in(column)):
        return "yes/no"
    return column.kind


def _common_kind(column: str, kinds: Mapping[str, ColumnKind]) -> ColumnKind:
    holders = {kind: site for site, kind in kinds.items() if kind != "empty"}
    for common, members in _FAMILIES:
        if holders.keys() <= members:
            return common
    found = " but ".join(f"{_PLURALS[kind]} at {site}" for kind, site in holders.items())
    raise InputError(
        f"The column {column!r} holds {found}. Set its type, recode it in a mapping, or "
        f"leave it out with --drop {column!r}."
    )


def _common_classes(label: str, schemas: Mapping[str, Schema]) -> tuple[str, ...]:
    holders = {name: site for site, schema in schemas.items() for name in schema.classes}
    key = key_for(*(schema.classes for schema in schemas.values()))
    classes = distinct_names(holders, key)
    if len(classes) < 2:
        raise InputError(
            f"The label {label!r} has only one class, {classes[0]!r}. Rules need at least two."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"The label {label!r} has more than {MAX_CLASSES:,} classes.")
    stems: dict[str, str] = {}
    for name in classes:
        other = stems.setdefault(key(name).rstrip(".,;" + string.whitespace), name)
        if other != name:
            raise InputError(
                f"The label {label!r} is spelled {other!r} at {holders[other]} and {name!r} at "
                f"{holders[name]}. Spell each class in one way."
            )
    return classes
