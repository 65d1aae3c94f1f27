"""Large delimited text, through Arrow.

Only cells that are plain numbers are converted here. Every other cell takes the same path as
those of a small file, so the size of a file does not change how it is read.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rulemeld.data.reading.cells import Cell, CellCollector, Cells, RawTable, spell
from rulemeld.data.reading.files import File
from rulemeld.data.reading.header import Layout, Record
from rulemeld.data.reading.numbers import PLAIN, decimal_mark, is_code, is_number
from rulemeld.settings.reading import ReadingSettings

_BLOCK_BYTES = 8 << 20


class LargeText:
    def __init__(
        self, raw: RawTable, layout: Layout, sample: Sequence[Record], reading: ReadingSettings
    ) -> None:
        self._raw, self._layout = raw, layout
        rows = [cells for line, cells in sample if line >= layout.first_line]
        columns = [{spell(row[i]) for row in rows if i < len(row)} for i in range(layout.width)]
        self._marks = [_mark_of_measurements(texts, reading.decimal) for texts in columns]
        raw.decimal = decimal_mark(text for texts in columns for text in list(texts)[:20])

    def read(self, file: File, encoding: str) -> list[Cells] | None:
        """Return the columns, or None where a row is ragged or its quotes need care."""
        names = [str(position) for position in range(self._layout.width)]
        collectors = [CellCollector() for _ in names]
        separator = self._raw.separator or ","
        if separator == " " or not separator.isascii() or not names:
            return None
        rows = 0
        try:
            with file.open() as stream:
                for batch in csv.open_csv(
                    stream,
                    csv.ReadOptions(
                        use_threads=False,
                        block_size=_BLOCK_BYTES,
                        skip_rows=self._layout.first_line - 1,
                        column_names=names,
                        encoding="utf8" if encoding.startswith("utf-8") else encoding,
                    ),
                    csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                    csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                ):
                    rows += len(batch)
                    for mark, collector, column in zip(
                        self._marks, collectors, batch.columns, strict=True
                    ):
                        texts = _add(collector, column, mark)
                        if pc.any(pc.match_substring_regex(texts, '[\r\n]|^ +"')).as_py():
                            return None
        except pa.ArrowInvalid:
            return None
        self._raw.lines = np.arange(rows, dtype=np.int64) + self._layout.first_line
        return [collector.finish() for collector in collectors]

    def add_cells(self, position: int, collector: CellCollector, cells: Sequence[Cell]) -> None:
        """Add a batch that Python has split."""
        _add(collector, pa.array(cells, pa.string()), self._marks[position])


def _mark_of_measurements(texts: set[str], decimal: str | None) -> str | None:
    """Return the decimal mark of a column of many distinct numbers; None for any other."""
    numbers = [text for text in texts if is_number(text)]
    if len(numbers) < max(50, 0.9 * len(texts)) or any(map(is_code, numbers)):
        return None
    is_whole = not any("." in text or "," in text for text in numbers)
    return decimal or decimal_mark(numbers) or ("whole" if is_whole else None)


def _add(collector: CellCollector, column: pa.Array, mark: str | None) -> pa.Array:
    """Add a batch of strings, and return those that were kept as text."""
    numbers = None
    if mark is not None:
        numbers = _plain_numbers(column, mark)
        column = column.filter(pa.array(np.isnan(numbers)))
    encoded = column.dictionary_encode()
    rows = encoded.indices.to_numpy()
    if numbers is not None:
        positions, rows = rows, np.full(len(numbers), -1, np.int32)
        rows[np.isnan(numbers)] = positions
    collector.add_encoded(encoded.dictionary.to_pylist(), rows, numbers)
    return encoded.dictionary


def _plain_numbers(column: pa.Array, mark: str) -> np.ndarray:
    """Convert the plain numbers, and leave NaN for codes and for everything else."""
    column = pc.ascii_trim_whitespace(column)
    try:
        numbers = column.cast(pa.float64()) if mark == "." else None
    except pa.ArrowInvalid:
        numbers = None
    if numbers is None:
        pattern = "-?(?:0|[1-9][0-9]*)" if mark == "whole" else PLAIN.format(mark)
        plain = pc.if_else(pc.match_substring_regex(column, f"^{pattern}$"), column, None)
        numbers = (pc.replace_substring(plain, ",", ".") if mark == "," else plain).cast("float64")
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.abs(values) < 2**53, values, np.nan)
