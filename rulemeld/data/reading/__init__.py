"""Tables as people save them: delimited text, workbooks, Parquet and DataFrames."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rulemeld.data.reading.cells import Cells, RawTable
from rulemeld.data.reading.columns import type_columns
from rulemeld.data.reading.delimited import read_delimited
from rulemeld.data.reading.files import File
from rulemeld.data.reading.mapping import convert_units, map_cells
from rulemeld.errors import InputError
from rulemeld.logic.table import Table, name_key
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ColumnSettings, FileMapping, ReadingSettings

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["read_table"]


def read_table(
    source: "str | Path | pd.DataFrame | Table",
    reading: ReadingSettings,
    columns: Mapping[str, ColumnSettings],
    *,
    expected: Sequence[str] = (),
    features: Sequence[Feature] = (),
    mapping: FileMapping | None = None,
) -> Table:
    """Read a table. Its notes say what was guessed, left out or could not be read.

    `expected` holds column names that the caller knows of, as a hint for finding the header.
    `features` are a model's columns: they are read as the kinds that the model knows, since a few
    new rows may not show that `01` is a number or that `5+` is a category.
    """
    expected = [*expected, *(feature.name for feature in features)]
    categories = {name_key(name) for name, given in columns.items() if given.type == "category"}
    categories |= {name_key(feature.name) for feature in features if feature.kind == "category"}
    for name, own in mapping.columns.items() if mapping else ():
        expected.append(own.source or name)
        if own.recode or name_key(name) in categories:
            categories.add(name_key(own.source or name))
    if isinstance(source, Table):
        raw = _untyped(source)
    elif isinstance(source, str | Path):
        try:
            raw = _read_file(File.at(source), reading, expected, categories)
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{source} cannot be read: {reason}.") from None
    else:
        from rulemeld.data.reading.frames import read_frame

        raw = read_frame(source)
    if not raw.columns or not len(raw.lines):
        raise InputError(f"{raw.source} has no rows of data.")
    if mapping is None:
        return type_columns(raw, reading, columns, features)
    map_cells(raw, mapping, needs_all=not features)
    return convert_units(type_columns(raw, reading, columns, features), mapping)


def _untyped(table: Table) -> RawTable:
    columns = {
        name: Cells(list(own.names), own.values)
        if own.kind == "text"
        else Cells.of_numbers(own.values, holds_dates=own.kind == "date")
        for name, own in table.columns.items()
    }
    return RawTable(table.source, columns, np.arange(1, len(table) + 1), unit="row")


def _read_file(
    file: File, reading: ReadingSettings, expected: Sequence[str], categories: set[str]
) -> RawTable:
    if file.start.startswith(b"PAR1") and b"\0" in file.start:
        from rulemeld.data.reading.frames import read_parquet

        return read_parquet(file)
    if file.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from rulemeld.data.reading.workbooks import read_workbook

        return read_workbook(file, reading, expected)
    return read_delimited(file, reading, expected, categories)
