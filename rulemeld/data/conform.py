"""Spell a table as the vocabulary does, so that rules apply to it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rulemeld.errors import InputError, listed
from rulemeld.logic.schema import names_in
from rulemeld.logic.spelling import is_yes_no, key_for, yes_no_key
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature
from rulemeld.progress import log

_UNLISTED = "\0"  # stands for every category that the vocabulary does not list


def conform(table: Table, features: Iterable[Feature]) -> Table:
    """Return the features' columns under their agreed names, kinds and spellings."""
    columns = {}
    for feature in features:
        column = table.columns[table.require(feature.name)]
        if feature.kind == "category":
            columns[feature.name] = recode(column, tuple(map(str, feature.values)))
        elif feature.codes and column.kind == "text":
            columns[feature.name] = positions_in(column, feature.codes)
        else:
            columns[feature.name] = _as_numbers(column, feature, table.source)
    return Table(table.source, columns, keys=table.keys)


def blanked(table: Table, features: Iterable[Feature], site: str | None) -> Table:
    """Empty the columns that are blanked at this site, and those that it lacks."""
    empty = Column.of_numbers(np.full(len(table), np.nan))
    names = [
        table.find(feature.name) or feature.name
        for feature in features
        if site in feature.blanked_at or not table.find(feature.name)
    ]
    return replace(table, columns={**table.columns, **dict.fromkeys(names, empty)})


def warn_of_new_categories(table: Table, features: Iterable[Feature]) -> None:
    """Warn of unlisted categories; if training had rare ones too, only when most rows have one."""
    for feature in features:
        known = feature.codes or tuple(map(str, feature.values)) * (feature.kind == "category")
        name = table.find(feature.name)
        if known and name and (column := table.columns[name]).kind == "text":
            is_new = recode(column, known).values == len(known)
            if is_new.sum() > feature.has_others * len(table) / 2:
                log.warning(
                    "%s: in %d row(s), %r has a category that the rules do not know: %s.",
                    table.source,
                    is_new.sum(),
                    name,
                    listed(names_in(column.take(is_new))),
                )


def recode(column: Column, categories: Sequence[str]) -> Column:
    """Return text whose codes are positions in `categories`; any other text comes after them."""
    text = column.as_text()
    key = key_for(categories, exact=True)
    positions = {key(name): position for position, name in enumerate(categories)}
    codes = [positions.get(key(name), len(categories)) for name in text.names]
    return Column("text", np.array([*codes, -1], np.int32)[text.values], (*categories, _UNLISTED))


def positions_in(column: Column, codes: Sequence[str]) -> Column:
    """Return ordered categories as numbers, and any other text as missing."""
    positions = recode(column, codes).values
    is_known = (positions >= 0) & (positions < len(codes))
    return Column.of_numbers(np.where(is_known, positions, np.nan))


def class_positions(table: Table, label: str, classes: Sequence[str]) -> NDArray[np.int32]:
    """Return each row's class, `(rows,)`, with -1 where the label is missing."""
    column = table.columns[table.require(label, "label column")]
    positions = recode(column, classes).values
    if (unknown := positions == len(classes)).any():
        raise InputError(
            f"{table.source} has labels that the training rows do not have: "
            f"{listed(names_in(column.take(unknown)))}. The classes are {listed(classes)}. "
            "Spell them alike."
        )
    return positions


def _as_numbers(column: Column, feature: Feature, source: str) -> Column:
    wanted = "date" if feature.kind == "date" else "number"
    if column.kind == wanted:
        return column
    if column.missing.all():
        return Column.of_numbers(np.full(len(column.values), np.nan))
    found = names_in(column)
    if column.kind == "text" and feature.is_flag and is_yes_no(found):
        flags = [float(yes_no_key(name) == "yes") for name in column.names]
        return Column.of_numbers(np.array([*flags, np.nan])[column.values])
    odd_first = sorted(found, key=lambda name: name[:1].isdigit())
    raise InputError(
        f"In {source}, the column {feature.name!r} should hold {wanted}s, "
        f"but has {listed(odd_first)}."
    )
