"""Large delimited text, through Arrow.

Only cells that are plain numbers are converted here. Every other cell takes the same path as
those of a small file, so the size of a file does not change how it is read.
"""

from collections.abc import Sequence, Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rulemeld.data.reading.cells import Cell, CellCollector, Cells, RawTable, spell, unique_names
from rulemeld.data.reading.files import File
from rulemeld.data.reading.header import Layout, Record
from rulemeld.data.reading.missing import is_missing_number
from rulemeld.data.reading.numbers import PLAIN, decimal_mark, is_code, is_number
from rulemeld.logic.table import name_key

_SAMPLE_CELLS = 200_000


class LargeText:
    """`categories` holds the keys of the columns in which `1.10` must not become `1.1`."""

    def __init__(
        self,
        raw: RawTable,
        layout: Layout,
        sample: Sequence[Record],
        decimal: str | None,
        categories: Set[str],
    ) -> None:
        self._raw, self._layout = raw, layout
        rows = [cells for line, cells in sample if line >= layout.first_line]
        rows = rows[: _SAMPLE_CELLS // max(layout.width, 1)]
        columns = [{spell(row[i]) for row in rows if i < len(row)} for i in range(layout.width)]
        raw.decimal = decimal_mark(text for texts in columns for text in sorted(texts)[::10])
        usual = raw.decimal or (None if raw.separator == ";" else ".")
        names = unique_names(layout.header or [""] * layout.width, [])
        self._marks = [
            None if name_key(name) in categories else _mark_of_measurements(texts, decimal, usual)
            for name, texts in zip(names, columns, strict=True)
        ]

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
                        block_size=max(8 << 20, 8192 * len(names)),  # a thousand rows or so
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


def _mark_of_measurements(texts: set[str], given: str | None, usual: str | None) -> str | None:
    """Return the decimal mark of a column of measurements; None for any other column."""
    numbers = [text for text in texts if is_number(text)]
    words = [text for text in texts.difference(numbers) if not is_missing_number(text)]
    if len(words) > len(numbers) / 9 or any(map(is_code, numbers)):
        return None
    if not any("." in text or "," in text for text in numbers):
        return "whole" if len(numbers) > 10 else None
    return given or decimal_mark(numbers) or usual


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
    pointed = pc.replace_substring(column, ",", ".") if mark == "," else column
    likely = _ends_in_a_digit(column, allow_zero_first=mark != "whole")
    if mark == ",":
        likely &= ~pc.match_substring(column, ".").to_numpy(zero_copy_only=False)
    try:
        numbers = _only(pointed, likely).cast(pa.int64() if mark == "whole" else pa.float64())
    except pa.ArrowInvalid:  # the pattern is surer, and three times slower
        pattern = "-?[0-9]+" if mark == "whole" else PLAIN.format(mark)
        likely &= pc.match_substring_regex(column, f"^{pattern}$").to_numpy(zero_copy_only=False)
        numbers = _only(pointed, likely).cast(pa.float64())
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.abs(values) < 2**53, values, np.nan)


def _ends_in_a_digit(column: pa.Array, allow_zero_first: bool) -> np.ndarray:
    _, offsets, text = column.buffers()
    edges = np.frombuffer(offsets, np.int32, len(column) + 1)
    characters = np.append(np.frombuffer(text, np.uint8), np.uint8(0))
    lengths, last = np.diff(edges), characters[edges[1:] - 1]
    found = (lengths > 0) & (last >= ord("0")) & (last <= ord("9"))
    if allow_zero_first:
        return found
    return found & ((lengths == 1) | (characters[edges[:-1]] != ord("0")))


def _only(column: pa.Array, rows: np.ndarray) -> pa.Array:
    """Return the strings with the other rows null, without copying them."""
    valid = pa.py_buffer(np.packbits(rows, bitorder="little"))
    return pa.Array.from_buffers(pa.string(), len(column), [valid, *column.buffers()[1:]])
