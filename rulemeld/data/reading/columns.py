"""From a raw table to a typed one, with a word on every cell and row that could not be read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from rulemeld.data.reading.cells import Cells, Mask, RawTable, Wanted, matching
from rulemeld.data.reading.dates import Dates
from rulemeld.data.reading.kinds import type_cells
from rulemeld.data.reading.numbers import Context, is_number, shown_mark
from rulemeld.errors import InputError
from rulemeld.logic.table import Column, Doubt, Style, Table, name_key
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ColumnSettings, ReadingSettings

Found = TypeVar("Found")

_USUAL_MARKS: dict[str | None, Any] = {";": ",", ",": "."}  # by the separator


def type_columns(
    raw: RawTable, reading: ReadingSettings, columns: Mapping[str, ColumnSettings], wanted: Wanted
) -> Table:
    """Read each column as the settings, the model or the file declare, or as its cells suggest."""
    settings = dict.fromkeys(raw.columns, ColumnSettings()) | _under_own_names(raw, columns)
    known = _under_own_names(raw, {feature.name: feature for feature in wanted.features})
    needed = _under_own_names(
        raw, dict.fromkeys(raw.columns if wanted.needed is None else wanted.needed, True)
    )
    broken, short = (
        np.broadcast_to(own, len(raw.lines)) for own in (raw.excess > 0, raw.excess < 0)
    )
    _report_rows(raw, broken, "more cells than there are columns", reading)
    usual = Context("", reading, raw.separator, None, [], [], _habits(raw), (), False)
    typed, strays, doubts, guessed = {}, {}, [], dict[str, list[str]]()
    for name, cells in raw.columns.items():
        context = _context(raw, usual._replace(name=name), settings[name], known.get(name))
        if (feature := known.get(name)) and wanted.needed is not None:
            context = context._replace(style=feature.style, span=feature.cuts, is_fixed=True)
        column, strays[name], parsed = type_cells(
            cells.blank(broken) if isinstance(cells, Cells) else cells, context
        )
        if feature and column.missing.all():
            if strays[name].sum() >= 10:  # so many remarks and no value: it is another column
                column, strays[name], parsed = type_cells(cells, context._replace(kind="category"))
            elif not feature.has_missing:
                parsed.guesses.append("no values here, though none was missing in training")
        order = tuple(
            raw.declared.get(name, {}).get("order", ()) if not settings[name].type else ()
        )
        typed[name] = replace(column, style=Style(order=order)) if order else column
        for guess in parsed.guesses:
            guessed.setdefault(guess, []).append(name)
        for flag, values in parsed.rivals if name in needed else ():
            if (rows := abs(values - column.values) > 1e-6 * abs(values)).any():
                rival = replace(column, values=np.where(rows, values, column.values))
                doubts.append(Doubt(name, rival, raw.quote(name, rows), flag))
    shifted = _shifted_rows(raw, typed, strays, known if wanted.needed is not None else {}, short)
    _report_rows(raw, shifted, "cells are shifted out of their columns", reading)
    if (short := short & ~shifted).any():
        problem = f"{raw.place(short)}: fewer cells than there are columns"
        _report(raw, problem, "the last ones are read as missing", reading)
    for guess, names in guessed.items():
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        shown = ", ".join(map(repr, names[:3]))
        raw.notes.append(f"column{'s' if len(names) > 1 else ''} {shown}{more}: {guess}")
    for name, column in typed.items():
        typed[name] = _blank(column, shifted) if shifted.any() else column
        _report_cells(raw, name, typed[name], strays[name] & ~shifted, reading, settings[name].type)
    return Table(raw.source, typed, tuple(raw.notes), declared=raw.declared, doubts=tuple(doubts))


def _context(
    raw: RawTable, usual: Context, own: ColumnSettings, feature: Feature | None
) -> Context:
    declared, cells = raw.declared.get(usual.name, {}), raw.columns[usual.name]
    kind, categories = own.type or declared.get("type"), declared.get("order", ())
    if feature and (feature.kind == "category" or feature.codes):
        kind, categories = "category", feature.codes or feature.values
    elif feature and own.type in (None, "number", "flag"):
        kind = (
            "time"
            if feature.clock
            else "flag"
            if feature.is_flag
            else feature.kind.replace("probability", "number")
        )
    elif (
        kind == "flag"
        and isinstance(cells, Cells)
        and not any(map(is_number, cells.sample().to_pylist()))
    ):
        kind = "category"
    codes = [*(usual.reading.missing or ()), *own.missing]
    context = usual._replace(kind=kind, categories=[*(own.categories or categories)], codes=codes)
    if not own.type:
        return context
    span = () if own.max is None else (own.min or own.max / 100, own.max)
    return context._replace(style=Style(_USUAL_MARKS.get(raw.separator)), span=span, is_fixed=True)


def _under_own_names(raw: RawTable, by_name: Mapping[str, Found]) -> dict[str, Found]:
    loose = {name_key(name): value for name, value in by_name.items() if name not in raw.columns}
    found = {name: by_name.get(name, loose.get(name_key(name))) for name in raw.columns}
    return {name: value for name, value in found.items() if value is not None}


def _habits(raw: RawTable) -> Style:
    """What the whole file shows, for a column that shows nothing itself."""
    samples = [own.sample(40) for own in list(raw.columns.values())[:200] if isinstance(own, Cells)]
    texts = pa.chunked_array(samples, pa.string()).combine_chunks()
    mark = (raw.separator != "," and shown_mark(texts)) or _USUAL_MARKS.get(raw.separator)
    days = texts.filter(matching(texts, r"^\d\d?[-/]\d\d?[-/]"))
    return Style(mark, Dates(days).shown_order() if len(days) else None)


def _shifted_rows(
    raw: RawTable,
    typed: dict[str, Column],
    strays: dict[str, Mask],
    known: dict[str, Feature],
    short: Mask,
) -> Mask:
    """Find rows in which a lost or added separator has moved cells to other columns."""
    shifted, names = np.zeros(len(raw.lines), dtype=bool), list(typed)
    for position, name in enumerate(names):
        if not raw.separator or name not in (known or typed) or not strays[name].any():
            continue
        shifted |= strays[name] & short
        cells = {other: Cells.of(raw.columns[other]) for other in names[max(position - 1, 0) :]}
        near = [
            (cells[n], set(getattr(known.get(n), "values", ()) if known else typed[n].names))
            for n in list(cells)[: 2 + bool(position)]
        ]
        for row in np.flatnonzero(strays[name] & ~shifted)[: None if known else 1000]:
            words = (stray := cells[name].at(row)).split()
            is_fused = len(words) == 2 and all(map(is_number, words))
            shifted[row] = (
                is_fused and not all(cells[n].at(row) for n in names[position:])
            ) or any(
                stray in categories and is_number(own.at(row) or "0") for own, categories in near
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
    raw: RawTable, name: str, column: Column, strays: Mask, reading: ReadingSettings, declared: Any
) -> None:
    kind = "time" if column.style.clock else column.kind
    if declared == "probability":
        kind, strays = (
            "probability between 0 and 1",
            strays | (column.values < 0) | (column.values > 1),
        )
    if strays.any():
        problem = f"{raw.quote(name, strays)} is not a {kind}"
        if declared:
            raise InputError(
                f"{raw.source}, {problem}. Correct it, or the column's `type` or `missing`."
            )
        _report(raw, problem, "read as missing", reading)


def _blank(column: Column, rows: Mask) -> Column:
    if column.kind != "text":
        return replace(column, values=np.where(rows, np.nan, column.values))
    return replace(Cells.of(column).blank(rows).as_column(), style=column.style)
