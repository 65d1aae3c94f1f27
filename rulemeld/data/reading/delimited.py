"""Delimited text: its separator, and what Arrow needs to read it as people save it."""

import re
from collections import Counter, defaultdict
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rulemeld.data.reading.cells import Cells, RawTable, Wanted, check_size, tidy
from rulemeld.data.reading.files import MAX_LINE
from rulemeld.data.reading.header import SAMPLE_ROWS, Record, find_layout
from rulemeld.data.reading.numbers import is_number
from rulemeld.data.reading.rows import keep_data
from rulemeld.errors import InputError
from rulemeld.settings.tables import ReadingSettings

_MAX_CELL, _MAX_RAGGED = 131_072, 2_000_000  # bytes, and rows of another width than the rest
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "pipes"}
_ANY_SEPARATOR = re.compile('[\t;,|"]')
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'
_DECLARATION = re.compile(r'"?sep=(.)"?[\t;,]*\s*', re.IGNORECASE)
_UNCLOSED = 'a quotation mark (") opens a cell and is not closed. Close or remove it'


def read_delimited(raw: RawTable, text: bytes, reading: ReadingSettings, wanted: Wanted) -> None:
    """Fill `raw` from CSV or its kin, in UTF-8. Whatever `reading` leaves open is guessed."""
    raw.unit, skipped = "line", reading.skip_lines or 0
    if re.match(rb'\s*(<\?xml|<html|<!doctype|\{"|\[\{)', text, re.IGNORECASE):
        raise InputError(f"{raw.source} holds HTML, XML or JSON. Save it as CSV, Excel or Parquet.")
    if b"\r" in text and re.search(rb"\r(?!\n)", text):
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = text.count(b"\n")
    check_size(raw.source, lines - 1, 1)
    head = _head(text, skipped)
    declared = _DECLARATION.fullmatch(head[0].decode()) if head else None
    skipped += bool(declared)
    if _is_wrapped(head):
        raw.notes.append("each line was saved as one quoted cell, and is split")
        text = re.sub(rb'(?m)^"|" *\r?$', b"", text).replace(b'""', b'"')
    separator = reading.separator or (declared and declared[1])
    raw.separator = separator or _guess_separator(_head(text, skipped))
    if raw.separator != "," and not separator:
        raw.notes.append(f"columns are separated by {_SEPARATORS.get(raw.separator, 'spaces')}")
    text, separator = _regular(text, raw.separator)

    rows = _rows(b"".join(_head(text, skipped)), separator, raw.source)
    spans = (1 + "".join(cells).count("\n") for cells in rows)
    tidied = (tidy(pa.array(cells, pa.string())).to_pylist() for cells in rows)
    sample = list(map(Record, accumulate(spans, initial=skipped + 1), tidied))
    layout = find_layout(sample, reading, wanted, raw)
    check_size(raw.source, lines - layout.first_line + 1, layout.width)
    if layout.width:
        usual = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
        columns = _body(raw, text, separator, layout.first_line, max(usual, layout.width), lines)
        keep_data(raw, columns, layout, wanted)


def _offset(text: bytes, lines: int) -> int:
    """Where the text goes on after so many lines."""
    return next(re.finditer(rb"(?:[^\n]*+\n?){%d}+" % min(lines, len(text), 2**30), text)).end()


def _head(text: bytes, skipped: int) -> list[bytes]:
    """The first lines, of which enough hold more than separators."""
    start, lines, filled = _offset(text, skipped), list[bytes](), 0
    for line in re.compile(rb"[^\n]*\n|[^\n]+").finditer(text, start):
        lines.append(line[0])
        filled += bool(line[0].strip(b" \t\r\n,;"))
        if filled > SAMPLE_ROWS or (line.end() - start) * filled > 2**25 or len(lines) > 100_000:
            break
    return lines


def _is_wrapped(head: list[bytes]) -> bool:
    """Whether a spreadsheet took each line for one cell, and saved it in quotes."""
    lines = [line.rstrip() for line in head if line.strip()]
    return len(lines) > 1 and all(re.fullmatch(rb"(?=.*[\t;,|])" + _QUOTED, own) for own in lines)


def _regular(text: bytes, separator: str) -> tuple[bytes, str]:
    """Arrow takes one byte between cells, and no space before a quotation mark."""
    if separator == " ":
        spaces = rb'(?m)("[^"\n]*")|^ ++| ++(?=\r?$)|( ) *+'
        return re.sub(spaces, rb"\1\2", text.replace(b"\t", b" ")), " "
    if not separator.isascii():
        text, separator = text.replace(separator.encode(), b"\x1f"), "\x1f"
    if text.find(b' "', 0, text.rfind(b'"') + 1) >= 0:
        before = re.escape(separator.encode())
        text = re.sub(rb"(?m)(^|%s) *+(%s)" % (before, _QUOTED), rb"\1\2", text)
    return text, separator


def _guess_separator(head: list[bytes]) -> str:
    text = b"\n".join([line[:20_000].strip(b" \r\n") for line in head if line.strip()][:80])
    text = text.decode(errors="ignore").encode()
    scores = {separator: _score(_rows(*_regular(text, separator))) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] > 0:
        return best
    widths = [len(row) for row in _rows(*_regular(text, " "))]
    is_regular = len(widths) > 1 and widths[1:].count(widths[-1]) >= 0.9 * len(widths[1:])
    return " " if is_regular and min(widths[0], widths[-1]) > 1 else ","


def _score(rows: list[list[str]]) -> float:
    """The right separator gives rows of one width, and cells free of other separators."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths or (widths.total() < len(rows) / 4 and len(rows[-1]) < 2):
        return 0
    cells = [cell.strip() for row in rows[:20] + rows[-5:] for cell in row[:50]]
    clean = sum(not _ANY_SEPARATOR.search(cell) or is_number(cell) for cell in cells)
    return max(widths.values()) / len(rows) + clean / len(cells)


def _parse(text: bytes, separator: str, width: int, start: int = 0, end: int | None = None) -> Any:
    """Return the columns of the rows that have this width, and the other rows unsplit."""
    names, ragged = list(map(str, range(width))), []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip" if len(ragged) <= _MAX_RAGGED else "error"

    parsing = csv.ParseOptions(delimiter=separator, ignore_empty_lines=False)
    parsing.newlines_in_values, parsing.invalid_row_handler = text.find(b'"', start) >= 0, set_aside
    table = csv.read_csv(
        pa.BufferReader(memoryview(text)[start:end] or b"\n"),
        csv.ReadOptions(use_threads=False, block_size=2 * MAX_LINE, column_names=names),
        parsing,
        csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    return table.columns, ragged


def _rows(text: bytes, separator: str, source: str = "") -> list[list[str]]:
    """Split rows of any widths, by parsing those of each width together."""
    (single,), ragged = _parse(text, separator, 1)
    by_width, rows = defaultdict(list), dict[int, list[str]]()
    for row in ragged:
        by_width[row.actual_columns].append(row)
    for width, group in by_width.items():
        check_size(source, 0, width // 3)  # a spreadsheet may add its empty columns
        columns, _ = _parse("\n".join(row.text for row in group).encode(), separator, width)
        split = zip(*(column.to_pylist() for column in columns), strict=True)
        rows |= {row.number: list(cells) for row, cells in zip(group, split, strict=False)}
    alone = iter(single.to_pylist())
    return [rows.get(n + 1) or [next(alone, "")] for n in range(len(single) + len(ragged))]


def _body(
    raw: RawTable, text: bytes, separator: str, first_line: int, width: int, lines: int
) -> list[Cells]:
    """Return the columns, and record in `raw` each row's line and excess of cells."""
    start, end = _offset(text, first_line - 1), len(text)
    while end > start and text[end - 1] in b" \r\n\x1a":
        end -= 1
    if start == end:
        return []
    try:
        columns, ragged = _parse(text, separator, width, start, end)
    except pa.ArrowInvalid:
        _check_quotes(raw, text, separator, start)
        problem = f"more than the limit of {_MAX_RAGGED:,} rows of other widths, or a huge row"
        raise InputError(f"{raw.source} has {problem}.") from None
    count = len(columns[0]) + len(ragged)
    raw.lines, raw.excess = np.arange(count) + first_line, np.zeros(count, np.int64)
    if ragged:
        split = _rows("\n".join(row.text for row in ragged).encode(), separator, raw.source)
        places = np.array([row.number - 1 for row in ragged])
        raw.excess[places] = [min(len(r) - width, any(map(str.strip, r[width:]))) for r in split]
        order = np.concatenate([np.delete(np.arange(count), places), places]).argsort()
        for i, column in enumerate(columns):
            added = pa.array([row[i] if i < len(row) else "" for row in split], pa.string())
            columns[i] = pa.chunked_array([*column.chunks, added]).take(order)
    spans_lines = first_line + count - 2 < lines - text.count(b"\n", end)
    if spans_lines or text.count(b'"', max(text.rfind(b"\n", start, end), start)) % 2:
        _check_quotes(raw, text, separator, start)
        _count_inner_lines(raw, columns, separator)
    for column in columns:
        if pc.max(lengths := pc.binary_length(column)).as_py() > _MAX_CELL:
            place = f"{raw.source}, line {raw.lines[np.argmax(lengths)]}"
            raise InputError(f"{place}: a cell is longer than the limit of {_MAX_CELL:,} bytes.")
    return [Cells.of_texts(columns.pop(0).combine_chunks()) for _ in range(width)]


def _check_quotes(raw: RawTable, text: bytes, separator: str, start: int) -> None:
    """Arrow lets a stray quotation mark take in the lines after it."""
    cell = rb'Q *+\r?(?=[S\n]|\Z)|"[^"\n]*+"[^S\n]*+|[^"S\n][^S\n]*+|'.replace(b"Q", _QUOTED)
    cells = (rb"(?:(?>%s)(?:[S\n]|\Z))*+" % cell).replace(b"S", b"\\x%02x" % ord(separator))
    if (end := next(re.compile(cells).finditer(text, start)).end()) < len(text):
        line = text.count(b"\n", 0, end) + 1
        raise InputError(f"{raw.source}, line {line}: {_UNCLOSED}.")


def _count_inner_lines(raw: RawTable, columns: list[pa.ChunkedArray], separator: str) -> None:
    """Two stray quotation marks may make one cell of what are really whole rows."""
    joined = pc.binary_join_element_wise(*columns, "")
    breaks, found = (pc.count_substring(joined, own).to_numpy() for own in ("\n", separator))
    raw.lines += breaks.cumsum() - breaks
    if (is_swallowed := (found >= 4) & (found == breaks * (len(columns) - 1))).any():
        raise InputError(f"{raw.source}, line {raw.lines[is_swallowed][0]}: {_UNCLOSED}.")
