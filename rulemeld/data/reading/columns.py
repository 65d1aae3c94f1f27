"""From a raw table to a typed one, with a word on every cell and row that could not be read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rulemeld.data.conform import recode
from rulemeld.data.reading.cells import Cells, Mask, RawTable, matching, name_places
from rulemeld.data.reading.dates import Dates
from rulemeld.data.reading.kinds import type_cells
from rulemeld.data.reading.numbers import Context, is_number, shown_mark
from rulemeld.errors import InputError
from rulemeld.logic.spelling import name_key
from rulemeld.logic.table import MAX_CATEGORIES, Column, Doubt, Style, Table
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ColumnSettings

_MANY_REMARKS = 10  # with so many and no value, a model's column of numbers holds something else
_UNEVEN = (
    (-1, "fewer", "the last are read as missing, so check that no earlier one was lost"),
    (1, "more", "the last are empty and left out, so check that no earlier one was split"),
)


def type_columns(
    raw: RawTable,
    codebook: Mapping[str, ColumnSettings],
    features: Sequence[Feature],
    by_model: bool,
) -> Table:
    """Read each column as the codebook, the model or the file declare, or as its cells suggest."""
    entries = dict.fromkeys(raw.columns, ColumnSettings()) | _under_own_names(raw, codebook)
    known = _under_own_names(raw, {feature.name: feature for feature in features})
    _report_rows(raw, raw.overflows, "more cells than there are columns")
    habits, typed, strays, levels, doubts = _habits(raw), {}, {}, {}, []
    guessed: dict[str, list[str]] = {}
    is_new = np.zeros(len(raw.lines), bool)  # the row has a value unlike any in training
    for name, cells in raw.columns.items():
        feature = known.get(name)
        context = _context(raw, name, entries[name], feature, habits)
        if by_model and feature:
            context.style, context.span = feature.style, feature.cuts
            context.assumed_mark, context.is_fixed = None, True
        cells = Cells.of(cells).blank(raw.overflows) if raw.overflows.any() else cells
        column, strays[name], parsed = type_cells(cells, context)
        if feature and column.missing.all():
            if strays[name].sum() >= _MANY_REMARKS:
                column, strays[name], parsed = type_cells(cells, replace(context, kind="category"))
            elif not feature.has_missing:
                parsed.guesses.append("no values here, though none was missing in training")
        if raw.every_row and not feature:  # it has no say in a prediction
            strays[name][:] = False
        if by_model and feature and column.kind == "text" and not feature.has_others:
            is_new |= recode(column, context.categories).values == len(context.categories)
        if by_model and feature and feature.range and column.kind == "number":
            low, high = feature.range
            floor = low / 2 if low > 0 else 2 * low - high
            is_new |= (column.values < floor) | (column.values > 2 * high - low)
        typed[name] = column
        levels[name] = context.categories if context.is_fixed else column.names[:MAX_CATEGORIES]
        for guess in parsed.guesses:
            guessed.setdefault(guess, []).append(repr(name))
        for flag, values in parsed.rivals:
            if (rows := abs(values - column.values) > 1e-6 * abs(values)).any():
                rival = replace(column, values=np.where(rows, values, column.values))
                doubts.append(Doubt(name, rival, raw.quote(name, rows), flag))

    shifted = _shifted_rows(raw, strays, levels) | (is_new & (raw.excess != 0))
    _report_rows(raw, shifted, "cells are shifted out of their columns")
    for sign, problem, remedy in _UNEVEN:
        if (rows := (np.sign(raw.excess) == sign) & ~shifted).any():
            raw.report(f"{raw.place(rows)}: {problem} cells than there are columns", remedy)
    raw.notes += [f"{name_places(names, 'column')}: {guess}" for guess, names in guessed.items()]
    for name, column in typed.items():
        typed[name] = _blank(column, shifted) if shifted.any() else column
        _report_cells(raw, name, typed[name], strays[name] & ~shifted, entries[name])
    return Table(raw.source, typed, tuple(raw.notes), declared=raw.declared, doubts=tuple(doubts))


def _context(
    raw: RawTable, name: str, entry: ColumnSettings, feature: Feature | None, habits: Style
) -> Context:
    declared = raw.declared.get(name, {})
    kind = entry.type or declared.get("type")
    categories = order = tuple(declared.get("order", ()))
    if feature and (feature.kind == "category" or feature.codes):
        kind, categories = "category", feature.codes or feature.values
    elif feature and feature.clock:
        kind = "time"
    elif feature:
        kind = "flag" if feature.is_flag else feature.kind
    elif kind == "flag" and not any(map(is_number, Cells.of(raw.columns[name]).sample())):
        kind = "category"
    return Context(
        name,
        raw.reading,
        raw.separator,
        assumed_mark={";": ",", ",": "."}.get(raw.separator or ""),
        kind=kind,
        categories=list(entry.categories or categories),
        missing_codes=[*(raw.reading.missing or ()), *entry.missing],
        style=Style() if entry.type else replace(habits, order=order),
        span=(entry.min or entry.max / 100, entry.max)
        if entry.type and entry.max is not None
        else (),
        is_fixed=bool(entry.type),
    )


def _under_own_names(raw: RawTable, by_name: Mapping[str, Any]) -> dict[str, Any]:
    loose = {name_key(name): value for name, value in by_name.items() if name not in raw.columns}
    found = {name: by_name.get(name, loose.get(name_key(name))) for name in raw.columns}
    return {name: value for name, value in found.items() if value is not None}


def _habits(raw: RawTable) -> Style:
    """What the whole file shows, for a column that shows nothing itself."""
    columns = [own for own in list(raw.columns.values())[:200] if isinstance(own, Cells)]
    texts = pa.array([text for own in columns for text in own.sample(40)], pa.string())
    mark = None if raw.separator == "," else shown_mark(texts)
    days = texts.filter(matching(texts, r"^\d\d?[-/]\d\d?[-/]"))
    return Style(mark, Dates(days).shown_order() if len(days) else None)


def _shifted_rows(raw: RawTable, strays: dict[str, Mask], levels: dict[str, Any]) -> Mask:
    """Find rows in which a lost or added separator has moved cells to other columns.

    Such a row has a stray and another width, or its stray is two numbers or a neighbour's category.
    """
    shifted = np.zeros(len(raw.lines), dtype=bool)
    if not raw.separator:
        return shifted
    names, columns = list(raw.columns), list(map(Cells.of, raw.columns.values()))
    for at, name in enumerate(names):
        shifted |= strays[name] & (raw.excess != 0)
        for row in np.flatnonzero(strays[name] & ~shifted):
            words = (stray := columns[at].at(row)).split()
            is_fused = len(words) == 2 and all(map(is_number, words))
            shifted[row] = is_fused and not all(later.at(row) for later in columns[at:])
            for near in (at - 1, at + 1):
                if 0 <= near < len(names) and stray in levels[names[near]]:
                    shifted[row] |= is_number(columns[near].at(row) or "0")
    return shifted


def _report_rows(raw: RawTable, rows: Mask, problem: str) -> None:
    if rows.sum() > max(2, len(rows) / 5):
        raise InputError(
            f"{raw.source}, {raw.place(rows)}: {problem}. Put quotes around cells that hold the "
            "separator, or set --separator or --skip-lines."
        )
    if rows.any():  # The row keeps its place, so that predictions stay in step with the input.
        raw.report(f"{raw.place(rows)}: {problem}", "the whole row is read as missing")


def _report_cells(
    raw: RawTable, name: str, column: Column, strays: Mask, entry: ColumnSettings
) -> None:
    kind: str = "time" if column.style.clock else column.kind
    if entry.type == "probability":
        kind = "probability between 0 and 1"
        strays = strays | (column.values < 0) | (column.values > 1)
    if strays.any():
        problem = f"{raw.quote(name, strays)} is not a {kind}"
        if entry.type:
            raise InputError(f"{raw.source}, {problem}. Correct it, or add it to `missing`.")
        raw.report(problem, "read as missing")


def _blank(column: Column, rows: Mask) -> Column:
    if column.kind != "text":
        return replace(column, values=np.where(rows, np.nan, column.values))
    return replace(Cells.of(column).blank(rows).as_column(), style=column.style)
