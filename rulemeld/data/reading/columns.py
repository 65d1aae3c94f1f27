"""From a raw table to a typed one, with a word on every cell and row that could not be read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from rulemeld.data.reading.cells import Cells, Mask, RawTable, Wanted, matching, name_places
from rulemeld.data.reading.dates import Dates
from rulemeld.data.reading.kinds import type_cells
from rulemeld.data.reading.numbers import Context, is_number, shown_mark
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
    _report_rows(raw, broken := raw.excess > 0, "more cells than there are columns", reading)
    assumed = {";": ",", ",": "."}.get(raw.separator or "")
    usual = Context("", reading, raw.separator, assumed, None, [], [], _habits(raw), (), False)
    typed, levels, strays, doubts, guessed = {}, {}, {}, [], dict[str, list[str]]()
    for name, cells in raw.columns.items():
        context = _context(raw, usual._replace(name=name), settings[name], known.get(name))
        if wanted.by_model and (own := known.get(name)):
            context = context._replace(assumed=None, style=own.style, span=own.cuts, is_fixed=True)
        cells = Cells.of(cells).blank(broken) if broken.any() else cells
        column, strays[name], parsed = type_cells(cells, context)
        if name in known and column.missing.all():
            if strays[name].sum() >= 10:  # so many remarks and no value: it is another column
                column, strays[name], parsed = type_cells(cells, context._replace(kind="category"))
            elif not known[name].has_missing:
                parsed.guesses.append("no values here, though none was missing in training")
        if wanted.every_row and name not in known:  # it has no say in a prediction
            strays[name][:] = False
        typed[name] = column
        levels[name] = set(context.categories if context.is_fixed else column.names[:1000])
        for guess in parsed.guesses:
            guessed.setdefault(guess, []).append(name)
        for flag, values in parsed.rivals:
            if (rows := abs(values - column.values) > 1e-6 * abs(values)).any():
                rival = replace(column, values=np.where(rows, values, column.values))
                doubts.append(Doubt(name, rival, raw.quote(name, rows), flag))
    shifted = _shifted_rows(raw, strays, levels)
    _report_rows(raw, shifted, "cells are shifted out of their columns", reading)
    if (short := (raw.excess < 0) & ~shifted).any():
        problem = f"{raw.place(short)}: fewer cells than there are columns"
        _report(raw, problem, "the last ones are read as missing", reading)
    for guess, names in guessed.items():
        raw.notes.append(f"{name_places(list(map(repr, names)), 'column')}: {guess}")
    for name, column in typed.items():
        typed[name] = _blank(column, shifted) if shifted.any() else column
        _report_cells(raw, name, typed[name], strays[name] & ~shifted, reading, settings[name].type)
    return Table(raw.source, typed, tuple(raw.notes), declared=raw.declared, doubts=tuple(doubts))


def _context(raw: RawTable, usual: Context, own: ColumnSettings, known: Feature | None) -> Context:
    declared, cells = raw.declared.get(usual.name, {}), raw.columns[usual.name]
    kind, categories = own.type or declared.get("type"), declared.get("order", ())
    if known and (known.kind == "category" or known.codes):
        kind, categories = "category", known.codes or known.values
    elif known:
        kind = "time" if known.clock else "flag" if known.is_flag else known.kind
    elif kind == "flag" and not any(map(is_number, Cells.of(cells).sample())):
        kind = "category"
    context = usual._replace(
        kind=kind,
        categories=list(own.categories or categories),
        codes=[*(usual.reading.missing or ()), *own.missing],
    )
    if not own.type:
        return context._replace(style=replace(usual.style, order=tuple(declared.get("order", ()))))
    span = () if own.max is None else (own.min or own.max / 100, own.max)
    return context._replace(style=Style(), span=span, is_fixed=True)


def _under_own_names(raw: RawTable, by_name: Mapping[str, Found]) -> dict[str, Found]:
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


def _shifted_rows(raw: RawTable, strays: dict[str, Mask], levels: dict[str, set[str]]) -> Mask:
    """Find rows in which a lost or added separator has moved cells to other columns."""
    shifted, names = np.zeros(len(raw.lines), dtype=bool), list(strays)
    columns = list(map(Cells.of, raw.columns.values())) if raw.separator else []
    for at, (name, cells) in enumerate(zip(names, columns, strict=False)):
        shifted |= strays[name] & (raw.excess < 0)
        for row in np.flatnonzero(strays[name] & ~shifted):
            words = (stray := cells.at(row)).split()
            is_fused = len(words) == 2 and all(map(is_number, words))
            shifted[row] = is_fused and not all(later.at(row) for later in columns[at:])
            for near in (at - 1, at + 1):
                if 0 <= near < len(names) and stray in levels[names[near]]:
                    shifted[row] |= is_number(columns[near].at(row) or "0")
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
    kind: str = "time" if column.style.clock else column.kind
    if declared == "probability":
        kind = "probability between 0 and 1"
        strays = strays | (column.values < 0) | (column.values > 1)
    if strays.any():
        problem = f"{raw.quote(name, strays)} is not a {kind}"
        if declared:
            raise InputError(f"{raw.source}, {problem}. Correct it, or add it to `missing`.")
        _report(raw, problem, "read as missing", reading)


def _blank(column: Column, rows: Mask) -> Column:
    if column.kind != "text":
        return replace(column, values=np.where(rows, np.nan, column.values))
    return replace(Cells.of(column).blank(rows).as_column(), style=column.style)
