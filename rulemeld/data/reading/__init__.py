"""Tables as people save them: delimited text, workbooks, Parquet, statistics files, DataFrames.

`delimited`, `workbooks` and `frames` each fill a `RawTable`; `header` and `rows` find the table
among a file's rows. `columns` then has `kinds` type each column, with `numbers` and `dates`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rulemeld.data.reading import files, frames
from rulemeld.data.reading.cells import Cells, RawTable
from rulemeld.data.reading.columns import type_columns
from rulemeld.data.reading.delimited import read_delimited
from rulemeld.data.reading.mapping import convert_units, map_cells
from rulemeld.data.reading.workbooks import read_workbook
from rulemeld.errors import InputError
from rulemeld.logic.spelling import name_key
from rulemeld.logic.table import Table
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ColumnSettings, FileMapping, ReadingSettings

if TYPE_CHECKING:
    import pandas as pd


def read_table(
    source: "str | Path | pd.DataFrame | Table",
    reading: ReadingSettings,
    columns: Mapping[str, ColumnSettings],
    *,
    expected: Sequence[str] = (),
    features: Sequence[Feature] = (),
    by_model: bool = False,
    keys: Sequence[str] | None = None,
    mapping: FileMapping | None = None,
) -> Table:
    """Read a table. Its notes say what was guessed, left out or could not be read.

    `expected` holds column names that the caller knows of, as a hint for finding the header.
    `features` are read as their kinds, since a few new rows may not show that `01` is a number.
    With `by_model`, they are read just as in training, whatever the other rows show. With `keys`,
    which may be empty, it is to be predicted: every row stays, and those columns are carried.
    """
    known = set(map(name_key, [*expected, *(feature.name for feature in features)]))
    mapped = {name_key(own.source or n) for n, own in mapping.columns.items()} if mapping else set()
    categories = {value for feature in features for value in feature.values}
    raw = RawTable(reading, known | mapped, categories, every_row=keys is not None)
    if isinstance(source, Table):
        raw.source = source.source
        raw.columns = {n: Cells.of(c) if c.kind == "text" else c for n, c in source.columns.items()}
        raw.number_rows(len(source))
    elif isinstance(source, str | Path):
        raw.source = str(source)
        _read_file(raw)
    else:
        frames.read_frame(raw, source)
    if not raw.columns or not len(raw.lines):
        raise InputError(f"{raw.source} has no rows of data.")
    found = map(Table(raw.source, dict.fromkeys(raw.columns)).require, keys or ())  # type: ignore[arg-type]
    carried = {name: Cells.of(raw.columns[name]).as_column() for name in found}
    if mapping:
        map_cells(raw, mapping, known if features else None)
    table = replace(type_columns(raw, columns, features, by_model), carried=carried)
    return convert_units(table, raw, mapping) if mapping else table


def _read_file(raw: RawTable) -> None:
    """The content decides the format."""
    try:
        content = files.read_bytes(raw.source)
        if content.startswith(b"PAR1") and b"\0" in content[:4096]:
            frames.read_parquet(raw, content)
        elif content.startswith((files.ZIP, files.OLD_OFFICE)):
            read_workbook(raw, content)
        elif found := frames.STATISTICS_FILE.match(content):
            frames.read_statistics_file(raw, content, str(found.lastgroup))
        else:
            content = files.as_utf8(raw, content)  # so that only one copy is held
            read_delimited(raw, content)
    except files.DAMAGE as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"{raw.source} cannot be read: {reason}.") from None
