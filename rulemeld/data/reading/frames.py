"""Parquet files and DataFrames, whose columns have names and types already."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulemeld.data.reading.cells import Cells, RawTable, check_size, unique_names
from rulemeld.data.reading.files import check_unpacked
from rulemeld.errors import InputError
from rulemeld.logic.table import Column, Style

if TYPE_CHECKING:
    import pandas as pd

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MAX_TEXT = 2**31  # bytes in one column
_MAX_LIST = 100_000  # values in a cell, on average


def read_parquet(raw: RawTable, content: bytes) -> None:
    """Fill `raw` one column at a time, without an unnamed pandas index or nested columns."""
    from pyarrow.parquet import ParquetFile

    plain = ParquetFile(pa.BufferReader(content))
    about, schema = plain.metadata, plain.schema_arrow
    check_size(raw.source, about.num_rows, len(schema))
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    check_unpacked(raw.source, sum(chunk.total_uncompressed_size for chunk in chunks), len(content))
    if any(chunk.num_values > _MAX_LIST * about.num_rows for chunk in chunks):
        raise InputError(f"{raw.source} has lists of more than the limit of {_MAX_LIST:,} values.")
    fields = [field for field in schema if not field.name.startswith("__index_level_")]
    if nested := [field.name for field in fields if pa.types.is_nested(field.type)]:
        raw.notes.append(f"left out the column(s) {nested}, whose cells hold lists or records")
    fields = [field for field in fields if field.name not in nested]
    # Numbers that pandas held as categories come back as plain numbers.
    described = (schema.pandas_metadata or {}).get("columns", ())
    coded = {own["name"] for own in described if (own["metadata"] or {}).get("ordered") is False}
    # As a dictionary, a text takes its room once, however many rows have it.
    headings = [field.name for field in fields]
    delta = {chunk.path_in_schema for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings}
    delta |= {own.path_in_schema for own in chunks if "DELTA_LENGTH_BYTE_ARRAY" in own.encodings}
    parquet = ParquetFile(pa.BufferReader(content), read_dictionary=set(headings) - delta)
    for position, (name, field) in enumerate(
        zip(_start(raw, about.num_rows, headings), fields, strict=True)
    ):
        is_compact = field.name not in delta and not pa.types.is_fixed_size_binary(field.type)
        parts, size = [], 0
        for batch in parquet.iter_batches(
            about.num_rows or 1 if is_compact else 1000, columns=[field.name]
        ):
            parts.append(part := batch.column(headings[:position].count(field.name)))
            if (size := size + _text_bytes(part)) > _MAX_TEXT // (1 if is_compact else 2):
                raise InputError(f"In {raw.source}, {name!r} holds more than the limit of text.")
        column = pa.chunked_array(parts, None if parts else field.type).combine_chunks()
        _add(raw, name, column, pa.types.is_dictionary(field.type) or field.name in coded)


def _text_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type):
        return column.nbytes
    with suppress(pa.ArrowNotImplementedError):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    return column.nbytes


def read_frame(raw: RawTable, frame: "pd.DataFrame") -> None:
    """Fill `raw` with the columns, without the index. Those labelled 0, 1, ... are c1, c2, ..."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table is a path or a pandas DataFrame, not {type(frame).__name__}.")
    is_unnamed = set(frame.columns) == set(range(frame.shape[1]))
    headings = [f"c{int(name) + 1}" if is_unnamed else str(name) for name in frame.columns]
    for name, (_, series) in zip(_start(raw, len(frame), headings), frame.items(), strict=True):
        try:
            column = pa.table([series], ["0"])[0].combine_chunks()
            _add(raw, name, column, pa.types.is_dictionary(column.type))
        except (pa.ArrowException, TypeError, OverflowError):  # mixed types, or sparse
            values = zip(series.tolist(), series.isna().tolist(), strict=True)
            plain = (None if gap else value for value, gap in values)
            raw.columns[name] = Cells.of_values(
                [value.item() if isinstance(value, np.generic) else value for value in plain]
            )


def _start(raw: RawTable, rows: int, headings: list[str]) -> list[str]:
    check_size(raw.source, rows, len(headings))
    raw.lines = np.arange(1, rows + 1)
    return unique_names(headings, raw.notes)


def _add(raw: RawTable, name: str, column: pa.Array, is_category: bool) -> None:
    if not pa.types.is_dictionary(column.type):
        raw.columns[name] = _from_arrow(column)
        raw.declared |= {name: {"type": "category"}} if is_category else {}
        return
    levels = _from_arrow(column.dictionary)
    codes = column.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    if isinstance(levels, Column):
        values = np.append(levels.values, np.nan)[codes]
        raw.columns[name] = Column(levels.kind, values, style=levels.style)
        raw.declared |= {} if column.type.ordered else {name: {"type": "category"}}
        return
    codes = np.append(levels.codes, np.int32(-1))[codes]
    raw.columns[name] = Cells(levels.spellings, codes, levels.stored).compact()
    if is_category:
        names = levels.as_column().names if column.type.ordered else ()
        order = {"categories": dict(zip(names, names, strict=True)), "ordered": True}
        raw.declared[name] = order if names else {"type": "category"}


def _from_arrow(column: pa.Array) -> Cells | Column:
    kind = column.type
    if pa.types.is_date(kind) or pa.types.is_time(kind):
        column = column.cast(pa.timestamp("ms") if pa.types.is_date(kind) else pa.time64("ns"))
    if hasattr(column.type, "unit"):
        ticks, second = _floats(column.cast(pa.int64())), _PER_SECOND[column.type.unit]
        if pa.types.is_timestamp(column.type):
            return Column("date", ticks / (86400 * second))
        return Column("number", ticks / (60 * second), style=Style(clock=True))
    if pa.types.is_float32(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string()).cast(pa.float64())  # so that a stored 0.1 stays 0.1
    is_exact = pa.types.is_integer(kind) and (pc.max(column).as_py() or 0) <= 2**53
    if pa.types.is_floating(column.type) or is_exact:
        return Column("number", _floats(column))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return Cells.of_texts(column.cast(pa.string()))
    if pa.types.is_boolean(kind):
        return Cells.of_texts(column.cast(pa.string()))
    return Cells.of_values(column.to_pylist())


def _floats(column: pa.Array) -> Any:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
