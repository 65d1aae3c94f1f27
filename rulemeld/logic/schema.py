"""What kind of table a site holds, and whether the sites' tables fit together."""

import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rulemeld.errors import InputError
from rulemeld.logic.table import (
    MAX_CLASSES,
    Column,
    DateOrder,
    Table,
    category_key,
    distinct_names,
    is_yes_no,
    key_for,
    name_key,
)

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
    """What a site tells of its table: no cell's value other than the names of the classes."""

    rows: int
    label: str
    classes: tuple[str, ...]
    columns: tuple[Heading, ...]
    date_order: DateOrder | None = None


def describe(table: Table, label: str) -> Schema:
    """Return one site's schema, with the label apart from the other columns."""
    columns = (Heading(n, _kind(column)) for n, column in table.columns.items() if n != label)
    order = common_order(column.date_order for column in table.columns.values())
    return Schema(len(table), label, names_in(table.columns[label]), tuple(columns), order)


def names_in(column: Column) -> tuple[str, ...]:
    """The categories that occur, sorted so that their order says nothing about the rows."""
    text = column.as_text()
    counts = np.bincount(text.values + 1, minlength=len(text.names) + 1)[1:]
    return tuple(sorted(text.names[code] for code in np.flatnonzero(counts)))


def reconcile(schemas: Mapping[str, Schema], classes: tuple[str, ...] = ()) -> Schema:
    """Return the columns that any site has, or name the site and column that do not fit."""
    first_site, first = next(iter(schemas.items()))
    kinds: dict[str, dict[str, ColumnKind]] = {}
    for site, schema in schemas.items():
        if name_key(schema.label) != name_key(first.label):
            raise InputError(
                f"The label is {first.label!r} at {first_site} but {schema.label!r} at {site}. "
                "Name it with --label."
            )
        spelled_here = {name for name, _ in schema.columns}
        known = {name_key(name): name for name in kinds.keys() - spelled_here}
        for name, kind in schema.columns:
            common = name if name in kinds else known.pop(name_key(name), name)
            kinds.setdefault(common, {})[site] = kind
    columns = tuple(Heading(name, _common_kind(name, found)) for name, found in kinds.items())
    rows = sum(schema.rows for schema in schemas.values())
    order = common_order(schema.date_order for schema in schemas.values())
    return Schema(
        rows, first.label, classes or _common_classes(first.label, schemas), columns, order
    )


def common_order(orders: Iterable[DateOrder | None]) -> DateOrder | None:
    """The order of dates, if all that have one agree."""
    found = {order for order in orders if order}
    return found.pop() if len(found) == 1 else None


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
        f"The column {column!r} holds {found}. Recode it in a mapping, or leave it out with "
        f"--drop {column!r}."
    )


def _common_classes(label: str, schemas: Mapping[str, Schema]) -> tuple[str, ...]:
    holders = {name: site for site, schema in schemas.items() for name in schema.classes}
    classes = distinct_names(holders, key_for(holders))
    if len(classes) < 2:
        raise InputError(
            f"The label {label!r} has only one class, {classes[0]!r}. Rules need at least two."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"The label {label!r} has more than {MAX_CLASSES:,} classes.")
    stems: dict[str, str] = {}
    for name in classes:
        other = stems.setdefault(category_key(name).rstrip(".,;" + string.whitespace), name)
        if other != name:
            raise InputError(
                f"The label {label!r} is spelled {other!r} at {holders[other]} and {name!r} at "
                f"{holders[name]}. Spell each class in one way."
            )
    return classes
