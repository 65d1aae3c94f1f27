"""Parquet files and DataFrames, whose columns have names and types already."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulemeld.data.reading.cells import (
    CellCollector,
    Cells,
    RawTable,
    as_cell,
    check_size,
    spell,
    unique_names,
)
from rulemeld.data.reading.files import File
from rulemeld.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_TICKS_PER_DAY = {"s": 86400, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


def read_parquet(file: File) -> RawTable:
    """Read one column at a time, and leave out an unnamed pandas index."""
    from pyarrow.parquet import ParquetFile

    try:
        with file.open() as stream:
            parquet = ParquetFile(stream)
            fields = [n for n in parquet.schema_arrow.names if not n.startswith("__index_level_")]
            raw, names = _start(file.name, parquet.metadata.num_rows, fields)
            for position, (name, field) in enumerate(zip(names, fields, strict=True)):
                column = parquet.read([field]).column(fields[:position].count(field))
                raw.columns[name] = _from_arrow(column.combine_chunks())
    except pa.ArrowException as error:
        raise InputError(f"{file.name} cannot be read as Parquet: {error}") from None
    return raw


def read_frame(frame: "pd.DataFrame") -> RawTable:
    """Take the columns without the index. Columns labelled 0, 1, ... count as unnamed."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table is a path or a pandas DataFrame, not {type(frame).__name__}.")
    is_unnamed = list(frame.columns) == list(range(frame.shape[1]))
    headings = ["" if is_unnamed else str(name) for name in frame.columns]
    raw, names = _start("the DataFrame", len(frame), headings)
    for name, (_, series) in zip(names, frame.items(), strict=True):
        try:
            raw.columns[name] = _from_arrow(pa.table([series], ["0"])[0].combine_chunks())
        except (pa.ArrowException, TypeError, OverflowError):  # mixed types, or sparse
            values = zip(series.tolist(), series.isna().tolist(), strict=True)
            raw.columns[name] = _from_values([None if gap else value for value, gap in values])
    return raw


def _start(source: str, rows: int, headings: list[str]) -> tuple[RawTable, list[str]]:
    check_size(source, rows, len(headings))
    raw = RawTable(source, lines=np.arange(1, rows + 1), unit="row")
    return raw, unique_names([" ".join(spell(name).split()) for name in headings], raw.notes)


def _from_arrow(column: pa.Array) -> Cells:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_date(kind):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        days = _floats(column.cast(pa.int64())) / _TICKS_PER_DAY[column.type.unit]
        return Cells.of_numbers(days, holds_dates=True)
    if pa.types.is_float32(kind) or pa.types.is_decimal(kind):
        # Through its digits, so that a stored 0.1 does not come out above a cut point of 0.1.
        return Cells.of_numbers(_floats(column.cast(pa.string())))
    is_exact = pa.types.is_integer(kind) and (pc.max(column).as_py() or 0) <= 2**53
    if pa.types.is_floating(kind) or is_exact:
        return Cells.of_numbers(_floats(column))
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        return _from_values(column.to_pylist())
    encoded = column.dictionary_encode()
    collector = CellCollector()
    texts = map(as_cell, encoded.dictionary.to_pylist())
    collector.add_encoded(texts, encoded.indices.fill_null(-1).to_numpy())
    return collector.finish()


def _floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _from_values(values: list[Any]) -> Cells:
    plain = (value.item() if isinstance(value, np.generic) else value for value in values)
    collector = CellCollector()
    collector.add(["" if value is None else as_cell(value) for value in plain])
    return collector.finish()
