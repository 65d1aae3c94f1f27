"""Tables as people save them: delimited text, workbooks, Parquet and DataFrames."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rulemeld.data.reading.cells import RawTable
from rulemeld.data.reading.columns import type_columns
from rulemeld.data.reading.delimited import read_delimited
from rulemeld.data.reading.files import File
from rulemeld.errors import InputError
from rulemeld.logic.table import Table, name_key
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.run import ColumnSettings, ReadingSettings

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["read_table"]


def read_table(
    source: "str | Path | pd.DataFrame",
    reading: ReadingSettings,
    columns: Mapping[str, ColumnSettings],
    *,
    expected: Sequence[str] = (),
    features: Sequence[Feature] = (),
) -> Table:
    """Read a table. Its notes say what was guessed, left out or could not be read.

    `expected` holds column names that the caller knows of, as a hint for finding the header.
    `features` are a model's columns: they are read as the kinds that the model knows, since a few
    new rows may not show that `01` is a number or that `5+` is a category.
    """
    expected = [*expected, *(feature.name for feature in features)]
    categories = {name_key(name) for name, given in columns.items() if given.type == "category"}
    categories |= {name_key(feature.name) for feature in features if feature.kind == "category"}
    if isinstance(source, str | Path):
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
    return type_columns(raw, reading, columns, features)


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
