"""Tables as people save them: delimited text, workbooks, Parquet, statistics files, DataFrames."""

import lzma
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from rulemeld.data.reading import packages
from rulemeld.data.reading.cells import Cells, RawTable, Wanted
from rulemeld.data.reading.columns import type_columns
from rulemeld.data.reading.delimited import read_delimited
from rulemeld.data.reading.files import ZIP, as_utf8, read_bytes
from rulemeld.data.reading.frames import read_frame, read_parquet
from rulemeld.data.reading.mapping import convert_units, map_cells
from rulemeld.data.reading.workbooks import read_workbook
from rulemeld.errors import InputError
from rulemeld.logic.table import Table
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ColumnSettings, FileMapping, ReadingSettings

if TYPE_CHECKING:
    import pandas as pd

_DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException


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
    names = [*expected, *(feature.name for feature in features)]
    names += [own.source or name for name, own in mapping.columns.items()] if mapping else []
    wanted = Wanted(names, features, by_model, every_row=keys is not None)
    if isinstance(source, Table):
        own = {n: Cells.of(c) if c.kind == "text" else c for n, c in source.columns.items()}
        raw = RawTable(source.source, own, np.arange(1, len(source) + 1))
    elif isinstance(source, str | Path):
        try:
            _read_file(raw := RawTable(str(source)), reading, wanted)
        except _DAMAGE as error:
            reason = getattr(error, "strerror", None) or str(error).rstrip(".")
            raise InputError(f"{source} cannot be read: {reason}.") from None
    else:
        read_frame(raw := RawTable("the DataFrame"), source)
    if not raw.columns or not len(raw.lines):
        raise InputError(f"{raw.source} has no rows of data.")
    raw.excess = raw.excess if raw.separator else np.zeros(len(raw.lines), np.int64)
    found = map(Table(raw.source, dict.fromkeys(raw.columns)).require, keys or ())  # type: ignore[arg-type]
    carried = {name: Cells.of(raw.columns[name]).as_column() for name in found}
    if mapping:
        map_cells(raw, mapping, needs_all=not features)
    table = replace(type_columns(raw, reading, columns, wanted), carried=carried)
    return convert_units(table, mapping) if mapping else table


def _read_file(raw: RawTable, reading: ReadingSettings, wanted: Wanted) -> None:
    content = read_bytes(raw.source)
    if content.startswith(b"PAR1") and b"\0" in content[:4096]:
        read_parquet(raw, content)
    elif content.startswith((ZIP, b"\xd0\xcf\x11\xe0")):
        read_workbook(raw, content, reading, wanted)
    elif reader := packages.reader_for(content):
        packages.read_package(raw, content, reader, reading.encoding)
    else:
        content = as_utf8(content, reading.encoding, raw.source, raw.notes)
        read = packages.read_arff if packages.ARFF.match(content) else read_delimited
        read(raw, content, reading, wanted)
