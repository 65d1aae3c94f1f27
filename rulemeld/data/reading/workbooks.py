"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from functools import cache, reduce
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from rulemeld.data.reading.cells import Cells, RawTable
from rulemeld.data.reading.files import ZIP, check_unpacked
from rulemeld.data.reading.header import SAMPLE_ROWS, find_layout
from rulemeld.data.reading.rows import keep_data
from rulemeld.errors import InputError, suggest
from rulemeld.logic.spelling import name_key, text_key

_CELL = re.compile(rb'<c [^>]*?\br="([A-Z]+)(\d+)"[^>]*+(?<!/)>.*?</c>', re.DOTALL)
_FAR_ROWS, _FAR_COLUMNS, _MOST_STRAYS = 1000, 50, 20
# Cells merged downwards, in the two formats for which calamine does not report them.
_MERGED = re.compile(rb'(?s)rows-spanned="(?!1")|\xb0\x01\x10(.{4})(?!\1).{12}[\xb0\xb2]\x01')


def read_workbook(raw: RawTable, content: bytes) -> None:
    """Fill `raw` from the sheet that the settings name, or else the likeliest."""
    try:
        if content.startswith(ZIP):
            content = _without_strays(raw, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = _guess_sheet(raw, book) if raw.reading.sheet is None else _named_sheet(raw, book)
    except CalamineError as error:
        raise InputError(
            f"{raw.source} cannot be read as a workbook ({error}). Save the table alone, as .xlsx "
            "without a password or as CSV."
        ) from None
    raw.check_size(sheet.height - 1, sheet.width)
    top, left = sheet.start or (0, 0)
    rows: list[list[Any]] = [[None] * sheet.width for _ in range(top)] + sheet.to_python()
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        for row in rows[first + 1 : last + 1] if 0 <= column - left < sheet.width else ():
            row[column - left] = rows[first][column - left]
    columns = list(map(Cells.of_values, zip(*rows, strict=True)))
    filled = np.flatnonzero(sum(cells.codes >= 0 for cells in columns))
    end = min(filled[:SAMPLE_ROWS].max(initial=0) + 2, len(rows))
    sampled = range(raw.reading.skip_lines or 0, end)
    layout = find_layout(raw, {row + 1: [cells.at(row) for cells in columns] for row in sampled})
    start = layout.first_line - 1
    raw.number_rows(max(len(rows) - start, 0), layout.first_line)
    keep_data(raw, [cells.with_codes(cells.codes[start:]) for cells in columns], layout)


def _without_strays(raw: RawTable, content: bytes) -> bytes:
    """Take out the few cells far from a table, since calamine fills the space between."""
    archive, changed = zipfile.ZipFile(io.BytesIO(content)), {}
    check_unpacked(raw.source, sum(part.file_size for part in archive.infolist()), len(content))
    for name in archive.namelist():
        if re.fullmatch(r"content\.xml|xl/worksheets/[^/]+\.bin", name):
            if _MERGED.search(archive.read(name)):
                raise InputError(f"{raw.source} has cells merged downwards. Save it as .xlsx.")
        elif name.startswith("xl/worksheets/") and (strays := _strays(sheet := archive.read(name))):
            changed[name] = _CELL.sub(lambda c: b"" if c[1] + c[2] in strays else c[0], sheet)
            shown = b", ".join(sorted(strays)[:5]).decode()
            raw.notes.append(f"left out {len(strays)} cell(s) far from the table: {shown}")
    if not changed:
        return content
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, changed.get(name) or archive.read(name))
    return saved.getvalue()


def _strays(sheet: bytes) -> set[bytes]:
    """The names, such as `XFD2`, of a sheet's last few cells that lie beyond a wide gap."""
    last = re.compile(rb'<row [^>]*?\br="(\d+)"').match(sheet, sheet.rfind(b"<row "))
    is_tall = last and int(last[1]) > _FAR_ROWS + sheet.count(b"</row>")
    if not is_tall and not re.search(rb' r="[A-Z]{2,3}\d+"[^>]*+(?<!/)>', sheet):
        return set()
    cells, strays = _CELL.findall(sheet), set()
    number = cache(lambda letters: reduce(lambda n, own: 26 * n + own - ord("@"), letters, 0))
    axes = [number(own) for own, _ in cells], [int(row) for _, row in cells]
    for places, gap in zip(map(np.array, axes), (_FAR_COLUMNS, _FAR_ROWS), strict=True):
        order = places.argsort()[-1 - min(_MOST_STRAYS, len(cells) // 3) :]
        is_beyond = np.maximum.accumulate(np.diff(places[order]) > gap)
        strays |= {b"".join(cells[i]) for i in order[1:][is_beyond]}
    return strays


def _named_sheet(raw: RawTable, book: CalamineWorkbook) -> CalamineSheet:
    wanted, names = str(raw.reading.sheet), book.sheet_names
    for name in names:
        if text_key(name) == text_key(wanted):
            return book.get_sheet_by_name(name)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return book.get_sheet_by_name(names[int(wanted) - 1])
    raise InputError(f"{raw.source} has no sheet {wanted!r}. {suggest(wanted, names)}")


def _guess_sheet(raw: RawTable, book: CalamineWorkbook) -> CalamineSheet:
    """Take the sheet that has the expected columns, and among equals the first sizeable one."""
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = [book.get_sheet_by_name(name) for name in visible or book.sheet_names]
    sheets = [sheet for sheet in sheets if sheet.height > 1] or sheets[:1]
    if len(sheets) == 1:
        return sheets[0]
    largest = max(sheet.height * sheet.width for sheet in sheets)

    def merit(sheet: CalamineSheet) -> tuple[int, bool]:
        rows = sheet.to_python(nrows=30)
        named = max(len(raw.expected & {name_key(str(cell)) for cell in row}) for row in rows)
        return named, sheet.height * sheet.width > largest / 2

    best = max(sheets, key=merit)
    others = ", ".join(repr(sheet.name) for sheet in sheets if sheet is not best)
    raw.notes.append(f"read the sheet {best.name!r} and not {others}; set --sheet if that is wrong")
    return best
