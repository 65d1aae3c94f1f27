"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from rulemeld.data.reading.cells import RawTable, as_cell, check_size, spell
from rulemeld.data.reading.files import File
from rulemeld.data.reading.header import SAMPLE_ROWS, Record, find_layout
from rulemeld.data.reading.rows import collect, keep_data
from rulemeld.errors import InputError, suggest
from rulemeld.logic.table import name_key, text_key
from rulemeld.settings.tables import ReadingSettings


def read_workbook(file: File, reading: ReadingSettings, expected: Sequence[str]) -> RawTable:
    """Read the sheet that `reading` names, or else the likeliest."""
    raw = RawTable(file.name, unit="row")
    try:
        with file.open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
        if reading.sheet is None:
            sheet = _guess_sheet(book, expected, raw.notes)
        else:
            sheet = book.get_sheet_by_name(_sheet_name(book.sheet_names, reading.sheet, file.name))
    except CalamineError as error:
        raise InputError(
            f"{file.name} cannot be read as a workbook ({error}). Unpack it if it is an archive, "
            "or save it again without a password."
        ) from None
    check_size(file.name, sheet.height - 1, sheet.width)
    records = list(islice(_records(sheet), reading.skip_lines, None))
    filled = (record for record in records if any(cell != "" for cell in record.cells))
    last_sampled = max((record.line for record in islice(filled, SAMPLE_ROWS)), default=0)
    sample = [record for record in records if record.line <= last_sampled + 1]
    layout = find_layout(sample, reading, expected, raw.unit, raw.notes)
    keep_data(raw, collect(raw, records, layout), layout, expected)
    return raw


def _sheet_name(names: list[str], wanted: str, source: str) -> str:
    for name in names:
        if text_key(name) == text_key(wanted):
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(f"{source} has no sheet {wanted!r}. {suggest(wanted, names)}")


def _guess_sheet(
    book: CalamineWorkbook, expected: Sequence[str], notes: list[str]
) -> CalamineSheet:
    """Take the sheet that has the expected columns, and among equals the first sizeable one."""
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = [book.get_sheet_by_name(name) for name in visible or book.sheet_names]
    sheets = [sheet for sheet in sheets if sheet.height > 1] or sheets[:1]
    if len(sheets) == 1:
        return sheets[0]
    keys = set(map(name_key, expected))
    largest = max(sheet.height * sheet.width for sheet in sheets)

    def merit(sheet: CalamineSheet) -> tuple[int, bool]:
        rows = [record.cells for record in islice(_records(sheet), 30)]
        named = max(len(keys & {name_key(spell(cell)) for cell in row}) for row in rows)
        return named, sheet.height * sheet.width > largest / 2

    best = max(sheets, key=merit)
    others = ", ".join(repr(sheet.name) for sheet in sheets if sheet is not best)
    notes.append(f"read the sheet {best.name!r} and not {others}; set --sheet if that is wrong")
    return best


def _records(sheet: CalamineSheet) -> Iterator[Record]:
    """Yield every row from the sheet's first, without the empty columns at the left."""
    top = sheet.start[0] if sheet.start else 0
    for line in range(1, top + 1):
        yield Record(line, [])
    for line, row in enumerate(sheet.to_python(), top + 1):
        yield Record(line, [as_cell(value) for value in row])
