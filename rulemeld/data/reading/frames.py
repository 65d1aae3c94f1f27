"""Sources whose columns have names and types already: Parquet, DataFrames, Stata, SPSS and SAS."""

import io
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulemeld.data.reading.cells import EMPTY, Cells, RawTable, Values, spread
from rulemeld.data.reading.files import check_unpacked
from rulemeld.errors import InputError
from rulemeld.logic.table import Column, Style

if TYPE_CHECKING:
    import pandas as pd

# The first bytes of each format, by the name of its reader in pyreadstat.
STATISTICS_FILE = re.compile(
    rb"(?P<read_dta><stata_dta>|[\x68-\x73][\x01\x02]\x01)|(?P<read_sav>\$FL[23])"
    rb"|(?P<read_sas7bdat>\0{12}\xc2\xea\x81\x60)|(?P<read_xport>HEADER RECORD\*{7}LIB)"
)
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_MAX_LIST = 100_000  # values in a cell, on average
_BATCH = 256  # rows of text, each of which may be a long one that the file holds only once


def read_parquet(raw: RawTable, content: bytes) -> None:
    """Fill `raw` one column at a time, without an unnamed pandas index or nested columns."""
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(pa.BufferReader(content))
    about, schema = parquet.metadata, parquet.schema_arrow
    if not about.num_rows:
        return
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    check_unpacked(raw.source, sum(own.total_uncompressed_size for own in chunks), len(content))
    if any(chunk.num_values > _MAX_LIST * about.num_rows for chunk in chunks):
        raise InputError(f"{raw.source} has lists of more than the limit of {_MAX_LIST:,} values.")
    if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
        raw.notes.append(f"left out the column(s) {nested}, whose cells hold lists or records")
    fields = [n for n in schema.names if n not in nested and not n.startswith("__index_level_")]
    # As a dictionary, a text takes its room once, however many rows have it.
    texts = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
    texts -= {own.path_in_schema for own in chunks if "DELTA" in str(own.encodings)}
    parquet = ParquetFile(pa.BufferReader(content), read_dictionary=texts)
    kinds = {field.name: str(field.type) for field in parquet.schema_arrow}
    for position, name in enumerate(_start(raw, about.num_rows, fields)):
        field, parts, size = fields[position], [], 0
        rows = _BATCH if re.match(r"\w*(string|binary)", kinds[field]) else about.num_rows
        for batch in parquet.iter_batches(rows, columns=[field]):
            parts.append(batch.column(fields[:position].count(field)))
            distinct = getattr(parts[-1], "dictionary", parts[-1])
            size += len(batch) * distinct.nbytes // max(len(distinct), 1)
            check_unpacked(raw.source, size, len(content))
        _add(raw, name, pa.chunked_array(parts).combine_chunks(), is_declared=field not in texts)
    for own in (schema.pandas_metadata or {}).get("columns", ()):  # for categories of numbers
        if (own["metadata"] or {}).get("ordered") is False:
            raw.declared[own["name"]] = {"type": "category"}


def read_frame(raw: RawTable, frame: "pd.DataFrame") -> None:
    """Fill `raw` with the columns, without the index. Those labelled 0, 1, ... are c1, c2, ..."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table is a path or a pandas DataFrame, not {type(frame).__name__}.")
    is_unnamed = set(frame.columns) == set(range(frame.shape[1]))
    headings = [f"c{int(name) + 1}" if is_unnamed else str(name) for name in frame.columns]
    for name, (_, series) in zip(_start(raw, len(frame), headings), frame.items(), strict=True):
        try:
            _add(raw, name, pa.table([series], ["0"])[0].combine_chunks())
        except (pa.ArrowException, TypeError, OverflowError):  # mixed types, or sparse
            values = [own.item() if isinstance(own, np.generic) else own for own in series]
            raw.columns[name] = Cells.of_values(values).blank(series.isna().to_numpy(bool))


def read_statistics_file(raw: RawTable, content: bytes, reader: str) -> None:
    """Fill `raw` with the stored codes. Declared missing values are missing, and labels noted."""
    import pyreadstat  # it takes a second to import

    def read(**options: Any) -> Any:
        stream = io.BytesIO(content)
        return getattr(pyreadstat, reader)(stream, encoding=raw.reading.encoding, **options)

    try:
        _, about = read(metadataonly=True, **{"user_missing": True} if "sav" in reader else {})
        raw.check_size(about.number_rows or 0, about.number_columns)
        read_frame(raw, read()[0])
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"{raw.source} cannot be read: {error}. Try --encoding.") from None
    for name, own in zip(raw.columns, about.column_names, strict=True):
        spans = [(span["lo"], span["hi"]) for span in about.missing_ranges.get(own, ())]
        labels = about.variable_value_labels.get(own, {})
        codes = dict.fromkeys([*labels, *(low for low, high in spans if low == high)])
        spelt = dict(zip(codes, Cells.of_values(list(codes)).as_column().cells(), strict=True))
        gaps = [code for code in codes if any(low <= code <= high for low, high in spans)]
        entry = {
            "display-name": about.column_names_to_labels.get(own),
            "labels": {spelt[code]: str(text) for code, text in labels.items() if code not in gaps},
            "missing": [spelt[code] for code in gaps],
            "ordered": about.variable_measure.get(own) == "ordinal",
        }
        raw.declared[name] = {key: value for key, value in entry.items() if value}
    if about.variable_value_labels:
        raw.notes.append("read codes, not their labels; `rulemeld codebook` drafts those")


def _start(raw: RawTable, rows: int, headings: list[str]) -> list[str]:
    raw.check_size(rows, len(headings))
    raw.number_rows(rows)
    return raw.unique_names(headings)


def _add(raw: RawTable, name: str, column: pa.Array, is_declared: bool = True) -> None:
    """A dictionary `is_declared` as categories, unless it was only read as one to save room."""
    if not pa.types.is_dictionary(column.type):
        raw.columns[name] = _from_arrow(column)
        return
    levels = _from_arrow(column.dictionary)
    codes = column.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    if isinstance(levels, Column) and column.type.ordered:  # numbers have an order of their own
        raw.columns[name] = replace(levels, values=spread(levels.values, codes))
        return
    levels = Cells.of(levels)
    raw.columns[name] = levels.with_codes(spread(levels.codes, codes, EMPTY))
    order = levels.as_column().names if column.type.ordered else ()
    raw.declared[name] = {"type": "category", "order": order} if is_declared else {}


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
        return Column("number", _floats(column.cast(pa.string())))  # so that 0.1 stays 0.1
    is_exact = pa.types.is_integer(kind) and (pc.max(column).as_py() or 0) <= 2**53
    if pa.types.is_floating(kind) or is_exact:
        return Column("number", _floats(column))
    if kind in (pa.string(), pa.large_string(), pa.bool_()):
        return Cells.of_texts(column.cast(pa.string()))
    return Cells.of_values(column.to_pylist())


def _floats(column: pa.Array) -> Values:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
