"""Delimited text and ARFF: the separator, and what Arrow needs to read them as people save them."""

import io
import re
from collections import Counter, defaultdict
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rulemeld.data.reading.cells import Cells, RawTable, tidy
from rulemeld.data.reading.files import MAX_LINE
from rulemeld.data.reading.header import SAMPLE_ROWS, find_layout
from rulemeld.data.reading.numbers import is_number
from rulemeld.data.reading.rows import keep_data
from rulemeld.errors import InputError

_ARFF = re.compile(rb"(?:\s++|%[^\n]*+)*+@relation\s", re.IGNORECASE)
_ARFF_WORD = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_MAX_CELL = 131_072  # bytes
_MAX_RAGGED = 2_000_000  # rows of another width than the rest
_HEAD_LINES, _HEAD_BYTES = 100_000, 2**25  # the most in which a table's layout is looked for
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "pipes"}
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'
_DECLARATION = re.compile(r'"?sep=(.)"?[\t;,]*\s*', re.IGNORECASE)
_UNCLOSED = 'a quotation mark (") opens a cell and is not closed. Close or remove it'


def read_delimited(raw: RawTable, text: bytes) -> None:
    """Fill `raw` from CSV or its kin, in UTF-8. Whatever the settings leave open is guessed."""
    if re.match(rb'\s*(<\?xml|<html|<!doctype|\{"|\[\{)', text, re.IGNORECASE):
        raise InputError(f"{raw.source} holds HTML, XML or JSON. Save it as CSV, Excel or Parquet.")
    if _ARFF.match(text):
        text = _arff_as_csv(raw, text)
    if b"\r" in text and re.search(rb"\r(?!\n)", text):
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    raw.unit, lines = "line", text.count(b"\n")
    raw.check_size(lines - 1, 1)
    skipped, given = raw.reading.skip_lines or 0, raw.reading.separator
    head = _head(text, skipped)
    if head and (declared := _DECLARATION.fullmatch(head[0].decode())):
        skipped, given = skipped + 1, given or declared[1]
    filled = [line.rstrip() for line in head if line.strip()]
    if len(filled) > 1 and all(re.fullmatch(rb"(?=.*[\t;,|])" + _QUOTED, own) for own in filled):
        raw.notes.append("each line was saved as one quoted cell, and is split")
        text = re.sub(rb'(?m)^"|" *\r?$', b"", text).replace(b'""', b'"')
    raw.separator = given or _guess_separator(raw, _head(text, skipped))
    if raw.separator != "," and not given:
        raw.notes.append(f"columns are separated by {_SEPARATORS.get(raw.separator, 'spaces')}")
    text, separator = _regular(text, raw.separator)
    rows = _split(raw, b"".join(_head(text, skipped)), separator)
    starts = accumulate((1 + "".join(row).count("\n") for row in rows), initial=skipped + 1)
    tidied = (tidy(pa.array(row, pa.string())).to_pylist() for row in rows)
    layout = find_layout(raw, dict(zip(starts, tidied, strict=False)))
    raw.check_size(lines - layout.first_line + 1, layout.width)
    if layout.width:
        usual = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
        columns = _body(raw, text, separator, layout.first_line, max(usual, layout.width), lines)
        keep_data(raw, columns, layout)


def _offset(text: bytes, lines: int) -> int:
    """Where the text goes on after so many lines."""
    return sum(map(len, islice(io.BytesIO(text), min(lines, len(text)))))


def _head(text: bytes, skipped: int) -> list[bytes]:
    """The first lines, of which enough hold more than separators."""
    (stream := io.BytesIO(text)).seek(start := _offset(text, skipped))
    lines, filled = [], 0
    for line in islice(stream, _HEAD_LINES):
        lines.append(line)
        filled += bool(line.strip(b" \t\r\n,;"))
        if filled > SAMPLE_ROWS or (stream.tell() - start) * filled > _HEAD_BYTES:
            break
    return lines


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


def _split(raw: RawTable, text: bytes, separator: str) -> list[list[str]]:
    """Split rows of any widths, by parsing those of each width together."""
    (single,), ragged = _parse(text, separator, 1)
    by_width, rows = defaultdict(list), dict[int, list[str]]()
    for row in ragged:
        by_width[row.actual_columns].append(row)
    for width, group in by_width.items():
        raw.check_size(0, width // 3)  # a spreadsheet may add its empty columns
        columns, _ = _parse("\n".join(row.text for row in group).encode(), separator, width)
        split = zip(*(column.to_pylist() for column in columns), strict=True)
        rows |= {row.number: list(cells) for row, cells in zip(group, split, strict=False)}
    alone = iter(single.to_pylist())
    return [rows.get(n + 1) or [next(alone, "")] for n in range(len(single) + len(ragged))]


def _guess_separator(raw: RawTable, head: list[bytes]) -> str:
    text = b"\n".join([line[:20_000].strip(b" \r\n") for line in head if line.strip()][:80])
    text = text.decode(errors="ignore").encode()
    scores = {own: _score(_split(raw, *_regular(text, own))) for own in _SEPARATORS}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    first, *others = map(len, _split(raw, *_regular(text, " ")))
    is_regular = others and others.count(others[-1]) >= 0.9 * len(others)
    return " " if is_regular and min(first, others[-1]) > 1 else ","


def _score(rows: list[list[str]]) -> float:
    """The right separator gives rows of one width, and cells free of other separators."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths or (widths.total() < len(rows) / 4 and len(rows[-1]) < 2):
        return 0
    cells = [cell.strip() for row in rows[:20] + rows[-5:] for cell in row[:50]]
    clean = sum(not re.search('[\t;,|"]', cell) or is_number(cell) for cell in cells)
    return max(widths.values()) / len(rows) + clean / len(cells)


def _body(
    raw: RawTable, text: bytes, separator: str, first_line: int, width: int, lines: int
) -> list[Cells]:
    """Return the columns, and record in `raw` each row's line and excess of cells."""
    start, end = _offset(text, first_line - 1), len(text)
    while end > start and text[end - 1] in b" \r\n\x1a":
        end -= 1
    if start == end:
        raw.number_rows(0)
        return []
    try:
        columns, ragged = _parse(text, separator, width, start, end)
    except pa.ArrowInvalid:
        _check_quotes(raw, text, separator, start)
        problem = f"more than the limit of {_MAX_RAGGED:,} rows of other widths, or a huge row"
        raise InputError(f"{raw.source} has {problem}.") from None
    raw.number_rows(len(columns[0]) + len(ragged), first_line)
    if ragged:
        _put_back(raw, columns, ragged, separator)
    has_inner_lines = raw.lines[-1] <= lines - text.count(b"\n", end)
    if has_inner_lines or text.count(b'"', max(text.rfind(b"\n", start, end), start)) % 2:
        _check_quotes(raw, text, separator, start)
        _count_inner_lines(raw, columns, separator)
    for column in columns:
        if pc.max(lengths := pc.binary_length(column)).as_py() > _MAX_CELL:
            place = f"{raw.source}, line {raw.lines[np.argmax(lengths)]}"
            raise InputError(f"{place}: a cell is longer than the limit of {_MAX_CELL:,} bytes.")
    return [Cells.of_texts(columns.pop(0).combine_chunks()) for _ in range(width)]


def _put_back(raw: RawTable, columns: list[Any], ragged: list[Any], separator: str) -> None:
    """Fill or cut the rows that Arrow set aside to the table's width, and put them in place."""
    rows = _split(raw, "\n".join(row.text for row in ragged).encode(), separator)
    places, width = np.array([row.number - 1 for row in ragged]), len(columns)
    raw.excess[places] = [len(row) - width for row in rows]
    raw.overflows[places] = [any(map(str.strip, row[width:])) for row in rows]
    order = np.concatenate([np.delete(np.arange(len(raw.lines)), places), places]).argsort()
    for i, column in enumerate(columns):
        added = pa.array([row[i] if i < len(row) else "" for row in rows], pa.string())
        columns[i] = pa.chunked_array([*column.chunks, added]).take(order)


def _check_quotes(raw: RawTable, text: bytes, separator: str, start: int) -> None:
    """Arrow lets a stray quotation mark take in the lines after it. S is the separator."""
    cell = _QUOTED + rb' *+\r?(?=[S\n]|\Z)|"[^"\n]*+"[^S\n]*+|[^"S\n][^S\n]*+|'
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


def _arff_as_csv(raw: RawTable, text: bytes) -> bytes:
    """Return the data section under a header of the attributes' names."""

    def unquoted(word: str) -> str:
        return re.sub(r"\\(.)", r"\1", word[1:-1]) if word[0] in "'\"" else word

    def quoted(word: str) -> str:
        return '"' + unquoted(word).replace('"', '""') + '"'

    head, *body = re.split(r"(?im)^[ \t]*@data\b.*", text.decode(), maxsplit=1)
    attributes = re.findall(rf"(?im)^[ \t]*@attribute\s+({_ARFF_WORD}|[^\s{{]+)\s*(\S)", head)
    if not body or not attributes or re.search(r"(?m)^[ \t]*\{", body[0]):
        raise InputError(f"{raw.source} is sparse ARFF, or has no data. Save it in the dense form.")
    words = re.compile(rf"(?m)^[ \t]*%.*\n?|(?<![^\s,])({_ARFF_WORD})")
    data = words.sub(lambda found: quoted(found[1]) if found[1] else "", body[0]).lstrip()
    layout = {"separator": ",", "header": True, "skip_lines": head.count("\n")}
    header = "\n" * head.count("\n") + ",".join(quoted(name) for name, _ in attributes)
    raw.reading = raw.reading.model_copy(update=layout)
    raw.declared = {unquoted(own): {"type": "category"} for own, kind in attributes if kind == "{"}
    return f"{header}\n{data}".encode()
