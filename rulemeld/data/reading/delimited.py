"""Delimited text: its separator, its records and their line numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import closing
from itertools import islice

from rulemeld.data.reading.cells import RawTable, check_size, spell
from rulemeld.data.reading.files import File, guess_encoding
from rulemeld.data.reading.header import SAMPLE_ROWS, Record, find_layout
from rulemeld.data.reading.numbers import is_number
from rulemeld.data.reading.rows import collect, keep_data
from rulemeld.errors import InputError
from rulemeld.settings.tables import ReadingSettings

# Below this size, importing Arrow takes longer than it saves.
LARGE_BYTES = 4_000_000
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "pipes"}
_ANY_SEPARATOR = re.compile('[\t;,|"]')
_ONE_CELL = re.compile(r'"(?:[^"]|"")*+"')
_DECLARATION = re.compile(r'"?sep=(.)"?[\t;,]*\s*', re.IGNORECASE)


def read_delimited(
    file: File, reading: ReadingSettings, expected: Sequence[str], categories: Set[str]
) -> RawTable:
    """Read CSV and its kin. Whatever `reading` leaves open is guessed."""
    raw = RawTable(file.name)
    encoding = reading.encoding or guess_encoding(file, raw.notes)
    try:
        _read(raw, file, encoding, reading, expected, categories)
    except UnicodeError:
        raise InputError(
            f"{file.name}, line {_undecodable_line(file, encoding)}: this is not {encoding} text. "
            "Set --encoding to the file's encoding, such as cp1252 or utf-16."
        ) from None
    return raw


def _read(
    raw: RawTable,
    file: File,
    encoding: str,
    reading: ReadingSettings,
    expected: Sequence[str],
    categories: Set[str],
) -> None:
    skipped = reading.skip_lines or 0
    with closing(_open_text(file, encoding)) as stream:
        head = list(islice(stream, skipped, skipped + SAMPLE_ROWS))
    declared = _DECLARATION.fullmatch(head[0]) if head else None
    if head and head[0].lstrip().lower().startswith(("<?xml", "<html", "<!doctype", '{"', "[{")):
        raise InputError(f"{file.name} holds HTML, XML or JSON. Save it as CSV, Excel or Parquet.")
    skipped += bool(declared)
    is_wrapped = _is_wrapped(head)
    if is_wrapped:
        raw.notes.append("each line was saved as one quoted cell, and is split")
        head = list(map(_unwrap, head))
    separator = reading.separator or (declared[1] if declared else _guess_separator(head))
    raw.separator = separator
    if separator != "," and not reading.separator and not declared:
        raw.notes.append(f"columns are separated by {_SEPARATORS.get(separator, 'spaces')}")

    def records() -> Iterator[Record]:
        with closing(_open_text(file, encoding)) as stream:
            lines = islice(stream, skipped, None)
            yield from _records(
                map(_unwrap, lines) if is_wrapped else lines, separator, skipped, file.name
            )

    sample = _first_records(records(), file.name)
    layout = find_layout(sample, reading, expected, raw.unit, raw.notes)
    if _measure(file, layout.width, layout.first_line) < LARGE_BYTES:
        columns = collect(raw, records(), layout)
    else:
        from rulemeld.data.reading.large import LargeText

        large = LargeText(raw, layout, sample, reading.decimal, categories)
        columns = large.read(file, encoding) or collect(raw, records(), layout, large.add_cells)
    keep_data(raw, columns, layout, expected)


def _open_text(file: File, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(file.open(), "utf-8-sig" if encoding == "utf-8" else encoding)


def _undecodable_line(file: File, encoding: str) -> int:
    with io.TextIOWrapper(file.open(), encoding, errors="replace") as stream:
        try:
            return next((number for number, line in enumerate(stream, 1) if "\ufffd" in line), 1)
        except UnicodeError:  # UTF-16 without its byte order mark
            return 1


def _first_records(records: Iterable[Record], source: str) -> list[Record]:
    sample: list[Record] = []
    filled = 0
    for record in records:
        check_size(source, len(sample), len(record.cells) if any(record.cells[-9:]) else 0)
        sample.append(record)
        filled += any(record.cells)
        if filled == SAMPLE_ROWS:
            break
    return sample


def _measure(file: File, width: int, first_line: int) -> int:
    """Return the size in bytes, and refuse too many rows before any is parsed."""
    size = lines = 0
    for block in file.blocks():
        size += len(block)
        lines += block.count(b"\n") or block.count(b"\r")
        check_size(file.name, lines - first_line + 1, width)
    return size


def _is_wrapped(head: list[str]) -> bool:
    """Whether a spreadsheet took each line for one cell, and saved it in quotes."""
    lines = [line.rstrip() for line in head if line.strip()]
    return len(lines) > 1 and all(
        _ONE_CELL.fullmatch(line) and _ANY_SEPARATOR.search(line[1:-1].replace('"', ""))
        for line in lines
    )


def _unwrap(line: str) -> str:
    return line.rstrip().removeprefix('"').removesuffix('"').replace('""', '"') + "\n"


def _guess_separator(lines: list[str]) -> str:
    lines = [line[:20_000] for line in lines if spell(line)][:80]
    scores = {separator: _score(lines, separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] > 0:
        return best
    widths = [len(row) for row in _split(lines, " ")]
    is_regular = len(widths) > 1 and widths[1:].count(widths[-1]) >= 0.9 * len(widths[1:])
    return " " if is_regular and min(widths[0], widths[-1]) > 1 else ","


def _split(lines: list[str], separator: str) -> list[list[str]]:
    """Split each line by itself, forgiving misplaced quotes."""
    return [
        next(csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True), [])
        for line in lines
    ]


def _score(lines: list[str], separator: str) -> float:
    """The right separator gives rows of one width, and cells free of other separators."""
    rows = _split(lines, separator)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths or (widths.total() < len(rows) / 4 and len(rows[-1]) < 2):
        return 0
    cells = [cell.strip() for row in rows[:20] + rows[-5:] for cell in row[:50]]
    clean = sum(not _ANY_SEPARATOR.search(cell) or is_number(cell) for cell in cells)
    return max(widths.values()) / len(rows) + clean / len(cells)


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether two stray quotation marks have made one cell of what are really whole rows."""
    for cell in cells:
        breaks = len(cell.splitlines()) - 1
        expected = breaks * (len(cells) - 1)
        if expected >= 4 and cell.count(separator) == expected:
            return True
    return False


def _records(lines: Iterable[str], separator: str, skipped: int, source: str) -> Iterator[Record]:
    latest = ""

    def remembered() -> Iterator[str]:
        nonlocal latest
        for latest in lines:
            yield latest.replace("\t", " ").strip() + "\n" if separator == " " else latest

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        start = skipped + reader.line_num + 1
        try:
            cells = next(reader)
            if skipped + reader.line_num > start and _swallows_rows(cells, separator):
                raise csv.Error
            yield Record(start, cells)
        except StopIteration:
            return
        except csv.Error as error:
            one_line = skipped + reader.line_num == start
            if one_line and "expected after" in str(error) and latest.count('"') % 2 == 0:
                yield Record(start, _split([latest], separator)[0])
                continue
            problem = (
                f"a cell is longer than the limit of {csv.field_size_limit():,} characters"
                if one_line and "limit" in str(error)
                else 'a quotation mark (") opens a cell and is not closed. Close or remove it'
            )
            raise InputError(f"{source}, line {start}: {problem}.") from None
