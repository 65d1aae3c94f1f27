"""From a raw table to a typed one, with a word on every cell and row that could not be read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from rulemeld.data.reading.cells import Cells, Mask, RawTable
from rulemeld.data.reading.dates import date_order
from rulemeld.data.reading.kinds import Habits, Typed, type_cells
from rulemeld.data.reading.numbers import decimal_mark, is_number
from rulemeld.errors import InputError
from rulemeld.logic.table import Column, Table, name_key
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ColumnSettings, ReadingSettings

Found = TypeVar("Found")


def type_columns(
    raw: RawTable,
    reading: ReadingSettings,
    columns: Mapping[str, ColumnSettings],
    features: Sequence[Feature],
) -> Table:
    """Read each column as the settings or `features` say, and else as its cells suggest."""
    settings = dict.fromkeys(raw.columns, ColumnSettings()) | _under_own_names(raw, columns)
    known = _under_own_names(raw, {feature.name: feature for feature in features})
    habits = _habits(raw)
    if habits.decimal == "," and not reading.decimal:
        raw.notes.append("numbers have a decimal comma")
    broken = np.isin(raw.lines, list(raw.too_long))
    _report_rows(raw, broken, "more cells than there are columns", reading)
    typed = {
        name: type_cells(cells.blank(broken), reading, settings[name], habits, known.get(name))
        for name, cells in raw.columns.items()
    }
    short = np.isin(raw.lines, list(raw.too_short))
    shifted = _shifted_rows(raw, typed, short)
    _report_rows(raw, shifted, "cells are shifted out of their columns", reading)
    if (short := short & ~shifted).any():
        problem = f"{raw.place(short)}: fewer cells than there are columns"
        _report(raw, problem, "the last ones are read as missing", reading)
    for name, feature in known.items():
        if not feature.has_missing and typed[name].column.missing.all():
            typed[name].guesses.append("no values here, though none was missing in training")
    _note_guesses(raw, typed)
    for name, result in typed.items():
        _report_cells(raw, name, result, shifted, reading, settings[name])
    blanked = {name: _blank(result.column, shifted) for name, result in typed.items()}
    return Table(raw.source, blanked, tuple(raw.notes))


def _under_own_names(raw: RawTable, by_name: Mapping[str, Found]) -> dict[str, Found]:
    loose = {name_key(name): value for name, value in by_name.items() if name not in raw.columns}
    found = {name: by_name.get(name, loose.get(name_key(name))) for name in raw.columns}
    return {name: value for name, value in found.items() if value is not None}


def _habits(raw: RawTable) -> Habits:
    texts = {text for cells in raw.columns.values() for text in cells.spellings[:40]}
    decimal = raw.decimal or decimal_mark(texts)
    return Habits(decimal, date_order(texts), decimal == "," or raw.separator == ";")


def _shifted_rows(raw: RawTable, typed: Mapping[str, Typed], short: Mask) -> Mask:
    """Find rows in which a lost or added separator has moved cells to other columns."""
    shifted = np.zeros(len(raw.lines), dtype=bool)
    if raw.separator is None:
        return shifted
    columns, results = list(raw.columns.values()), list(typed.values())
    for position, result in enumerate(results):
        if result.strays is None or not result.strays.any():
            continue
        shifted |= result.strays & short
        neighbours = [
            (columns[i], set(results[i].column.names))
            for i in (position - 1, position + 1)
            if 0 <= i < len(columns)
        ]
        for row in np.flatnonzero(result.strays & ~shifted)[:1000]:
            stray = columns[position].at(row)
            is_fused = len(stray.split()) == 2 and all(map(is_number, stray.split()))
            leaves_gap = is_fused and any(not later.at(row) for later in columns[position + 1 :])
            belongs_next_door = any(
                stray in categories and (not cells.at(row) or is_number(cells.at(row)))
                for cells, categories in neighbours
            )
            shifted[row] = leaves_gap or belongs_next_door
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
    settings: ColumnSettings,
) -> None:
    def first_of(rows: Mask) -> str:
        return (
            f"{raw.place(rows)}, column {name!r}: {raw.columns[name].at(int(rows.argmax()))[:40]!r}"
        )

    if result.strays is not None and (strays := result.strays & ~shifted).any():
        problem = f"{first_of(strays)} is not a {result.column.kind}"
        if settings.type in ("number", "probability", "date"):
            raise InputError(
                f"{raw.source}, {problem}. Correct it, or add it to the column's `missing` setting."
            )
        _report(raw, problem, "read as missing", reading)
    if settings.type == "probability":
        outside = ((result.column.values < 0) | (result.column.values > 1)) & ~shifted
        if outside.any():
            raise InputError(
                f"{raw.source}, {first_of(outside)} is not a probability between 0 and 1. "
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
    cells = Cells(list(column.names), column.values).blank(rows)
    return Column("text", cells.codes, tuple(cells.spellings))
