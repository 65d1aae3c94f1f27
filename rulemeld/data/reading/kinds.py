"""Whether one column holds numbers, dates or text, and its values."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.reading import dates, numbers
from rulemeld.data.reading.cells import Cells, Mask
from rulemeld.data.reading.missing import MAY_BE_A_CATEGORY, MISSING, is_missing_number
from rulemeld.logic.table import (
    MAX_CATEGORIES,
    Column,
    DateOrder,
    category_key,
    is_yes_no,
    yes_no_key,
)
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ColumnSettings, ReadingSettings

_FEW_DISTINCT = 10
_PROBE = 200


@dataclass(frozen=True)
class Habits:
    """What the rest of the file shows, and what its region suggests where it shows nothing."""

    decimal: str | None
    date_order: DateOrder | None
    continental: bool


@dataclass
class Typed:
    """`strays` marks the cells that could not be read, and are missing in `column`."""

    column: Column
    strays: Mask | None = None
    guesses: list[str] = field(default_factory=list)


def type_cells(
    cells: Cells,
    reading: ReadingSettings,
    settings: ColumnSettings,
    habits: Habits,
    known: Feature | None,
) -> Typed:
    """Give a column the type in its settings or in a model, or else what its cells suggest."""
    wanted = _wanted_type(cells, settings, known)
    codes = {category_key(code) for code in (*(reading.missing or ()), *settings.missing)}
    usual = reading.missing is None
    if codes:
        cells = cells.blank(cells.where(lambda text: category_key(text) in codes))
    gaps = np.array([usual and is_missing_number(text) for text in cells.spellings], dtype=bool)
    if cells.holds_dates and cells.numbers is not None:
        column = Column("date", cells.numbers)
        return Typed(column.as_text() if wanted == "category" else column)
    typed = None
    if wanted not in ("category", "date"):
        typed = _as_numbers(cells, gaps, reading, wanted, habits, known)
    if typed is None and wanted in (None, "date"):
        typed = _as_dates(cells, gaps, reading, wanted, habits, known)
    coded = [value for code in codes if not np.isnan(value := numbers.parse_number(code))]
    if typed is None:
        categories = set(known.values) if known else set()
        return _as_text(cells, MISSING - categories if usual else frozenset(), coded, wanted)
    if coded and typed.column.kind == "number":
        values = typed.column.values
        typed.column = Column("number", np.where(np.isin(values, coded), np.nan, values))
    return typed


def _wanted_type(cells: Cells, settings: ColumnSettings, known: Feature | None) -> str | None:
    if settings.type is not None or known is None:
        return settings.type
    if known.kind in ("category", "date"):
        return known.kind
    # Words alone may be spellings of yes and no, or else the wrong column: neither is a gap.
    words = [text for text in cells.spellings if not is_missing_number(text)]
    has_numbers = cells.numbers is not None or any(map(numbers.is_number, words))
    return "number" if has_numbers or not words else None


def _probe(cells: Cells, test: Callable[[str], bool]) -> bool:
    """Whether any of an even sample of the spellings passes, to spare parsing plain text."""
    return any(map(test, cells.spellings[:: 1 + len(cells.spellings) // _PROBE]))


def _as_numbers(
    cells: Cells,
    gaps: Mask,
    reading: ReadingSettings,
    wanted: str | None,
    habits: Habits,
    known: Feature | None,
) -> Typed | None:
    texts = cells.spellings
    forced = wanted in ("number", "probability")
    if not forced and cells.numbers is None and not _probe(cells, numbers.is_number):
        is_empty = all(gap and text in MISSING for text, gap in zip(texts, gaps, strict=True))
        return Typed(Column("number", np.full(len(cells.codes), np.nan))) if is_empty else None
    shown = reading.decimal or numbers.decimal_mark(texts[:: 1 + len(texts) // 2000])
    has_comma = any("," in text for text in texts)
    mark = shown or habits.decimal or (_continental_mark(texts) if habits.continental else ".")
    unsure = not shown and not habits.decimal and (has_comma or habits.continental)
    if unsure and known:
        mark = _mark_of_known_size(texts, known) or mark
    parsed = np.array([numbers.parse_number(text, mark) for text in texts])
    if not reading.decimal:  # 12,5 among numbers with a point can mean only one thing
        for i in np.flatnonzero(np.isnan(parsed)):
            parsed[i] = numbers.parse_number(texts[i], numbers.OTHER_MARK[mark])
    stored = parsed if cells.numbers is None or not texts else np.append(parsed, cells.numbers)
    if np.unique(stored[~np.isnan(stored)]).tolist() in ([0], [1], [0, 1]):
        _read_flags(texts, gaps, parsed)
    values, strays = _spread(cells, parsed, gaps, cells.numbers)
    if not forced and (_are_codes(texts, values) or not _strays_are_few(cells, values, strays)):
        return None
    guesses = []
    if unsure and (example := next(filter(numbers.is_ambiguous, texts), None)):
        value = numbers.parse_number(example, mark)
        guesses.append(f"read {example!r} as {value:g}; set --decimal if that is wrong")
    elif mark == "," and "," not in (reading.decimal, habits.decimal):
        guesses.append("read numbers with a decimal comma")
    if any(text.endswith("%") for text in texts[:_PROBE]):
        guesses.append("read percentages as fractions, so that 5% is 0.05")
    return Typed(Column("number", values), strays, guesses)


def _read_flags(texts: list[str], gaps: Mask, parsed: NDArray[np.float64]) -> None:
    """Where only zeros and ones stand beside `yes` and `no`, read the words as numbers too."""
    given = np.flatnonzero(~gaps)
    if len(given) < 20 and is_yes_no(texts[i] for i in given):
        parsed[given] = [yes_no_key(texts[i]) == "yes" for i in given]


def _continental_mark(texts: list[str]) -> str:
    """Choose between 1.787 and 1,787 where nothing else in the file settles it."""
    marked = [text for text in texts if numbers.is_ambiguous(text)]
    if not marked:
        return "."
    written = "," if "," in marked[0] else "."
    # Beside 950 and 12, cells with exactly three digits after the mark are grouped thousands.
    bare = [len(digits) for text in texts if (digits := text.lstrip("-")).isdecimal()]
    return numbers.OTHER_MARK[written] if max(bare, default=0) == 3 else written


def _mark_of_known_size(texts: list[str], known: Feature) -> str | None:
    """The two readings of 1,250 differ a thousandfold, so a model's cut points often rule one out.

    Unlike the mark of the training files, that holds however the new file was saved.
    """
    sizes = [abs(cut) for cut in known.cuts if cut]
    marked = list(filter(numbers.is_ambiguous, texts[:_PROBE]))
    if not sizes or not marked:
        return None
    low, high = min(sizes) / 10, max(sizes) * 10
    fitting = [
        mark
        for mark in ".,"
        if all(low <= abs(numbers.parse_number(text, mark)) <= high for text in marked)
    ]
    return fitting[0] if len(fitting) == 1 else None


def _are_codes(texts: list[str], values: NDArray[np.float64]) -> bool:
    are_grades = all(len(text.rstrip("+-")) <= 1 for text in texts)
    if are_grades and any(text[0].isdigit() and text[-1] == "-" for text in texts if text):
        return True  # `2-` beside `2` and `3` is no negative number
    return any(map(numbers.is_code, texts)) and not (values % 1 > 0).any()


def _as_dates(
    cells: Cells,
    gaps: Mask,
    reading: ReadingSettings,
    wanted: str | None,
    habits: Habits,
    known: Feature | None,
) -> Typed | None:
    texts = cells.spellings
    if not wanted and not _probe(cells, dates.is_date):
        return None
    shown = reading.date_order or dates.date_order(texts) or habits.date_order
    example = None if shown else next(filter(dates.depends_on_order, texts), None)
    regional: DateOrder = "dmy" if habits.continental or "/" not in (example or "") else "mdy"
    order = shown or (known.date_order if known and example else None) or regional
    is_ordered = bool(shown or example)
    parsed = np.array([dates.parse_date(text, order) for text in texts])
    serials = None
    if wanted:
        for i in np.flatnonzero(np.isnan(parsed)):
            parsed[i] = dates.number_as_date(numbers.parse_number(texts[i]))
        if cells.numbers is not None:
            serials = np.array([dates.number_as_date(value) for value in cells.numbers.tolist()])
    values, strays = _spread(cells, parsed, gaps, serials)
    if not wanted and not _strays_are_few(cells, values, strays):
        return None
    if not reading.date_order and not example and dates.may_start_with_year(texts):
        example = next(filter(dates.is_date, texts))
    guess = f"read {example!r} with the {dates.ORDER_NAMES[order]}; set --date-order if wrong"
    column = Column("date", values, date_order=order if is_ordered else None)
    return Typed(column, strays, [guess] if example else [])


def _spread(
    cells: Cells, parsed: NDArray[np.float64], gaps: Mask, native: NDArray[np.float64] | None
) -> tuple[NDArray[np.float64], Mask]:
    """Return each row's value, and whether the row holds something that gave none."""
    if not cells.spellings and native is not None and not np.isinf(native).any():
        return native, np.isnan(native) & cells.filled()
    values = cells.spread(parsed, np.nan)
    if native is not None:
        values = np.where(np.isfinite(native), native, values)
    return values, np.isnan(values) & cells.filled() & ~cells.spread(gaps, False)


def _strays_are_few(cells: Cells, values: NDArray[np.float64], strays: Mask) -> bool:
    """Tell measurements with a few remarks from categories such as 2, 3, 4 and `5+`."""
    read = values[~np.isnan(values)]
    words = cells.codes[strays & (cells.codes >= 0)]
    if not len(words):
        return len(read) > 0 or not cells.spellings
    if len(np.unique(read)) > _FEW_DISTINCT:
        return len(words) <= len(read) / 9 or len(np.unique(words)) <= 3
    return len(words) <= max(1, len(read) / 100) and len(read) > len(words)


def _as_text(cells: Cells, gaps: frozenset[str], coded: list[float], wanted: str | None) -> Typed:
    guesses = [
        f"read {text!r} as missing; set --missing to keep it as a category"
        for text in MAY_BE_A_CATEGORY
        if text in gaps and text in cells.spellings
    ]
    names: dict[str, int] = {}

    def code(text: str) -> int:
        is_gap = text in gaps or (coded and numbers.parse_number(text) in coded)
        return -1 if is_gap else names.setdefault(text, len(names))

    codes = cells.spread([code(text) for text in cells.spellings], np.int32(-1))
    if cells.numbers is not None:
        native = Column("number", cells.numbers).as_text()
        recoded = np.array([*map(code, native.names), -1], np.int32)[native.values]
        codes = np.where(cells.codes < 0, recoded, codes)
    column = Column("text", codes, tuple(names))
    if wanted is None:
        guesses += _doubts(column)
    guesses += _merged_by_case(column.names)
    return Typed(column, guesses=guesses)


def _doubts(column: Column) -> list[str]:
    """Say so where a column is text although most of its cells are numbers."""
    sample = column.values[column.values >= 0]
    sample = sample[:: 1 + len(sample) // _PROBE].tolist()
    is_word = {code: not numbers.is_number(column.names[code]) for code in set(sample)}
    words = [code for code in sample if is_word[code]]
    if not words or len(words) >= len(sample) / 2:
        return []
    return [f"read numbers as categories, because of cells such as {column.names[words[0]]!r}"]


def _merged_by_case(names: tuple[str, ...]) -> list[str]:
    """Case is nearly always an accident of typing, but not in genotypes such as `AA` and `Aa`."""
    if len(names) > MAX_CATEGORIES or is_yes_no(names):
        return []
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(name.casefold(), name)) != name:
            return [f"{other!r} and {name!r} count as one category; rename one if they are not"]
    return []
