"""From a raw table to a typed one, with a word on every cell and row that could not be read."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from rulemeld.data.reading.cells import Cells, Mask, RawTable
from rulemeld.data.reading.dates import Dates
from rulemeld.data.reading.header import Wanted
from rulemeld.data.reading.kinds import Typed, type_cells
from rulemeld.data.reading.numbers import decimal_mark, is_number
from rulemeld.data.reading.values import Context, shown_order
from rulemeld.errors import InputError
from rulemeld.logic.table import Column, Doubt, Style, Table, name_key
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ColumnSettings, ReadingSettings

Found = TypeVar("Found")


def type_columns(
    raw: RawTable, reading: ReadingSettings, columns: Mapping[str, ColumnSettings], wanted: Wanted
) -> Table:
    """Read each column as the settings, the model or the file declare, or as its cells suggest."""
    settings = dict.fromkeys(raw.columns, ColumnSettings()) | _under_own_names(raw, columns)
    known = _under_own_names(raw, {feature.name: feature for feature in wanted.features})
    has_model, habits = wanted.needed is not None, _habits(raw)
    broken = np.isin(raw.lines, raw.too_long)
    _report_rows(raw, broken, "more cells than there are columns", reading)
    typed = {}
    for name, cells in raw.columns.items():
        own, feature = settings[name], known.get(name)
        context = Context(name, reading, raw.separator, habits, (), False)
        if own.type:  # the other rows have no say, whatever they show
            style = Style(decimal={";": ",", ",": "."}.get(raw.separator or ""))  # type: ignore[arg-type]
            span = () if own.min is None or own.max is None else (own.min or own.max / 100, own.max)
            context = context._replace(style=style, span=span, is_fixed=True)
        if feature and has_model:
            context = context._replace(style=feature.style, span=feature.cuts, is_fixed=True)
        cells = cells.blank(broken) if isinstance(cells, Cells) else cells
        typed[name] = _type(cells, own, feature, raw.declared.get(name, {}), context)
    needed = _under_own_names(raw, dict.fromkeys(wanted.needed or (), True)) if has_model else typed
    short = np.isin(raw.lines, raw.too_short)
    shifted = _shifted_rows(raw, typed, known if has_model else None, short)
    _report_rows(raw, shifted, "cells are shifted out of their columns", reading)
    if (short := short & ~shifted).any():
        problem = f"{raw.place(short)}: fewer cells than there are columns"
        _report(raw, problem, "the last ones are read as missing", reading)
    _note_guesses(raw, typed)
    doubts = []
    for name, result in typed.items():
        _report_cells(raw, name, result, shifted, reading, settings[name])
        for flag, values in result.rivals if name in needed else ():
            if (rows := (abs(values - result.column.values) > 1e-7 * abs(values)) & ~shifted).any():
                rival = replace(result.column, values=np.where(rows, values, result.column.values))
                doubts.append(Doubt(name, rival, raw.quote(name, rows), flag))
    blanked = {name: _blank(result.column, shifted) for name, result in typed.items()}
    return Table(raw.source, blanked, tuple(raw.notes), declared=raw.declared, doubts=tuple(doubts))


def _type(
    cells: Cells | Column,
    own: ColumnSettings,
    feature: Feature | None,
    declared: Mapping[str, Any],
    context: Context,
) -> Typed:
    kind: str | None = own.type
    categories = [*own.categories, *own.categories.values()]
    if feature and (feature.kind == "category" or feature.codes):
        kind, categories = (
            kind or "category",
            categories or list(feature.codes or map(str, feature.values)),
        )
    elif feature and kind in (None, "number"):
        is_flag = feature.values and set(feature.values) <= {0.0, 1.0}
        kind = (
            "time"
            if feature.clock
            else "date"
            if feature.kind == "date"
            else "flag"
            if is_flag
            else "number"
        )
    elif not kind and ("type" in declared or "categories" in declared):
        kind, categories = "category", [*declared.get("categories", ())]
    elif kind == "flag" and isinstance(cells, Cells) and not any(map(is_number, cells.sample())):
        kind = "category"
    codes = list(dict.fromkeys([*(context.reading.missing or ()), *own.missing]))
    typed = type_cells(cells, kind, categories, codes, context)
    if feature and typed.strays is not None and typed.column.missing.all():
        if typed.strays.sum() >= 10:  # so many remarks and not one value: it is another column
            return type_cells(cells, "category", (), codes, context)
        typed.guesses += ["no values here, though none was missing in training"] * (
            not feature.has_missing
        )
    if "categories" in declared and not own.categories:
        typed.column = replace(typed.column, style=Style(order=tuple(declared["categories"])))
    return typed


def _under_own_names(raw: RawTable, by_name: Mapping[str, Found]) -> dict[str, Found]:
    loose = {name_key(name): value for name, value in by_name.items() if name not in raw.columns}
    found = {name: by_name.get(name, loose.get(name_key(name))) for name in raw.columns}
    return {name: value for name, value in found.items() if value is not None}


def _habits(raw: RawTable) -> Style:
    """What the whole file shows, for a column that shows nothing itself."""
    own = [cells for cells in raw.columns.values() if isinstance(cells, Cells)][:200]
    texts = sorted({text for cells in own for text in cells.sample(40)})
    mark: Any = "." if raw.separator == "," else decimal_mark(texts)
    days = [text for text in texts if re.match(r"\d\d?[-/]\d\d?[-/]", text)]
    order = shown_order(Dates(pa.array(days))) if days else None
    return Style(mark or ("," if raw.separator == ";" else None), None if order == "ymd" else order)


def _shifted_rows(
    raw: RawTable, typed: Mapping[str, Typed], known: Mapping[str, Feature] | None, short: Mask
) -> Mask:
    """Find rows in which a lost or added separator has moved cells to other columns."""
    shifted, names = np.zeros(len(raw.lines), dtype=bool), list(typed)

    def categories(name: str) -> tuple[Any, ...]:
        return typed[name].column.names if known is None else getattr(known.get(name), "values", ())

    for position, name in enumerate(names if raw.separator else ()):
        strays = typed[name].strays
        if strays is None or not strays.any() or name not in (known or typed):
            continue
        shifted |= strays & short
        neighbours = [
            (raw.cells(n), set(categories(n))) for n in names[max(position - 1, 0) : position + 2]
        ]
        for row in np.flatnonzero(strays & ~shifted):
            stray = raw.cells(name).at(row)
            is_fused = len(stray.split()) == 2 and all(map(is_number, stray.split()))
            leaves_gap = is_fused and not all(raw.cells(n).at(row) for n in names[position:])
            shifted[row] = leaves_gap or any(
                stray in own and (not cells.at(row) or is_number(cells.at(row)))
                for cells, own in neighbours
            )
    return shifted


def _report(raw: RawTable, problem: str, remedy: str, reading: ReadingSettings) -> None:
    if reading.malformed == "error":
        raise InputError(f"{raw.source}, {problem}. Correct the file, or use --malformed warn.")
    raw.notes.append(f"{problem}; {remedy}")


def _report_rows(raw: RawTable, rows: Mask, problem: str, reading: ReadingSettings) -> None:
    if rows.sum() > max(2, len(rows) / 5):
        raise InputError(
            f"{raw.source}, {raw.place(rows)}: {problem}. Put quotes around cells that hold the "
            "separator, or set --separator or --skip-lines."
        )
    if rows.any():
        # The row keeps its place, so that predictions stay in step with the input.
        _report(raw, f"{raw.place(rows)}: {problem}", "the whole row is read as missing", reading)


def _report_cells(
    raw: RawTable,
    name: str,
    result: Typed,
    shifted: Mask,
    reading: ReadingSettings,
    own: ColumnSettings,
) -> None:
    column = result.column
    if result.strays is not None and (strays := result.strays & ~shifted).any():
        problem = (
            f"{raw.quote(name, strays)} is not a {'time' if column.style.clock else column.kind}"
        )
        if own.type:
            raise InputError(
                f"{raw.source}, {problem}. Correct it, or add it to the column's `missing` setting."
            )
        _report(raw, problem, "read as missing", reading)
    if own.type == "probability" and (outside := (abs(column.values - 0.5) > 0.5) & ~shifted).any():
        raise InputError(
            f"{raw.source}, {raw.quote(name, outside)} is not a probability between 0 and 1. "
            'Correct it, or set the column\'s type to "number".'
        )


def _note_guesses(raw: RawTable, typed: Mapping[str, Typed]) -> None:
    names_by_guess: dict[str, list[str]] = {}
    for name, result in typed.items():
        for guess in result.guesses:
            names_by_guess.setdefault(guess, []).append(name)
    for guess, names in names_by_guess.items():
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        shown = ", ".join(map(repr, names[:3]))
        raw.notes.append(f"column{'s' if len(names) > 1 else ''} {shown}{more}: {guess}")


def _blank(column: Column, rows: Mask) -> Column:
    if not rows.any():
        return column
    if column.kind != "text":
        return replace(column, values=np.where(rows, np.nan, column.values))
    return replace(Cells.of_column(column).blank(rows).as_column(), style=column.style)
