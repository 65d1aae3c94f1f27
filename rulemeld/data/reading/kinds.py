"""Whether one column holds numbers, dates, times or categories."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rulemeld.data.reading import dates, numbers
from rulemeld.data.reading.cells import Cells, Mask, Values, matching, signs_in, spread
from rulemeld.data.reading.numbers import MISSING, Context, Parsed, is_missing_number
from rulemeld.errors import InputError
from rulemeld.logic.spelling import NO, YES, category_key, is_yes_no, twin_key
from rulemeld.logic.table import Column, Style

_SEASON = re.compile(r"^(\d{4})[-/](\d\d)$")  # such as 2012-13
_FEW, _MANY = 20, 2000  # distinct values; with many, a column is free text
_BOUND = "^[<>≤≥\uff1c\uff1e]|\\d ?\\+$"


def type_cells(cells: Cells | Column, context: Context) -> tuple[Column, Mask, Parsed]:
    """Return the column, its strays, and what was guessed or doubted.

    A stray is a cell that could not be read. Here the strays and the rivals are `(rows,)`.
    """
    wanted = "number" if context.kind in ("probability", "flag") else context.kind
    if isinstance(cells, Column) and wanted in (None, "time" if cells.style.clock else cells.kind):
        return _without_codes(cells, context), np.isinf(cells.values), Parsed(cells.values)
    cells = Cells.of(cells)
    key = twin_key(context.missing_codes, exact=True)
    codes = set(map(key, context.missing_codes))

    def is_gap(text: str) -> bool:
        return key(text) in codes or (context.reading.missing is None and is_missing_number(text))

    for kind, read in ("number", _as_numbers), ("date", _as_dates), ("time", _as_times):
        if wanted in (None, kind) and (parsed := read(cells, context)):
            if any(re.search(_BOUND, code) for code in codes):
                parsed.values[cells.passing(matching(cells.spellings, _BOUND), is_gap)] = np.nan
            strays = cells.passing(np.isnan(parsed.values), lambda text: not is_gap(text))
            if wanted or _strays_are_few(cells, parsed.values, strays):
                values = spread(parsed.values, cells.codes)
                column = Column("date" if kind == "date" else "number", values, style=parsed.style)
                parsed.rivals = [(f, spread(own, cells.codes)) for f, own in parsed.rivals]
                return _without_codes(column, context), cells.rows(strays), parsed
    if codes:
        cells = cells.blank(cells.rows(cells.passing(cells.counts > 0, lambda t: key(t) in codes)))
    parsed = Parsed(np.empty(0))
    return _as_text(cells, context, parsed.guesses), np.zeros(len(cells.codes), bool), parsed


def code_values(kind: str, style: Style, codes: list[str]) -> Values:
    """The value of each code for missing in a column of numbers, dates or times, or else NaN."""
    texts = pa.array(codes, pa.string())
    if kind == "date":
        return dates.Dates(texts).read(style.date_order or "dmy", dates.USUAL_LAST_YEAR)
    if style.clock:
        return dates.parse_times(texts)
    return np.where(matching(texts, _BOUND), np.nan, numbers.parse_numbers(texts))


def _without_codes(column: Column, context: Context) -> Column:
    values = numbers.narrowed(column.values) if column.kind == "number" else column.values
    gaps = np.isinf(values)
    if context.missing_codes:
        gaps |= np.isin(values, code_values(column.kind, column.style, context.missing_codes))
    return replace(column, values=np.where(gaps, np.nan, values) if gaps.any() else values)


def _as_numbers(cells: Cells, context: Context) -> Parsed | None:
    texts, sample = cells.spellings, cells.sample()
    if not context.kind and not any(map(numbers.is_number, sample)) and not set(sample) <= MISSING:
        return None
    parsed = numbers.read_numbers(cells, context)
    values, words = parsed.values, (text for text in sample if not is_missing_number(text))
    if context.kind == "flag" or (not context.kind and len(texts) < _FEW and is_yes_no(words)):
        values[cells.passing(np.isnan(values), lambda text: category_key(text) in YES)] = 1
        values[cells.passing(np.isnan(values), lambda text: category_key(text) in NO)] = 0
    bounds = np.zeros(len(texts), bool)
    if signs_in(texts, b"<>+\xe2\xef"):  # the first bytes of those signs
        bounds = matching(texts, _BOUND) & ~np.isnan(values)
    if not context.kind and _are_codes(cells, values, bounds, sample):
        return None
    if bounds.any():
        first, sides = int(bounds.argmax()), numbers.bound_sides(texts)
        value = f"{('', 'just above ', 'just below ')[sides[first]]}{values[first]:g}"
        text = texts[first].as_py()
        parsed.guesses.append(f"read bounds as numbers, so that {text!r} is {value}")
        for own in values, *(rival for _, rival in parsed.rivals):
            own[:] = numbers.beyond(own, sides)
    return parsed


def _are_codes(cells: Cells, values: Values, bounds: Mask, sample: list[str]) -> bool:
    """Whether reading these cells as numbers would lose what their spelling says."""
    texts, is_few, unread = cells.spellings, len(cells.spellings) <= _FEW, np.isnan(values)
    if not (values > np.floor(values)).any():
        digits = texts.filter(matching(texts, r"^(0\d+|\d{16,})$")).to_pylist()
        if any(own[0] == "0" or int(own[:20]) > 2**53 for own in digits):
            return True  # `007`, or too long to hold exactly
        if {"-"} <= {text[1:] for text in sample} <= {"+", "-", ""}:
            return True  # `2-` beside `2`
    if is_few and bounds.any():  # `5` beside `>5`, or nothing but bounds
        plain = set(values[~unread & ~bounds])
        if not plain or len(plain | set(values[bounds])) < len(plain) + bounds.sum():
            return True
    lists = cells.passing(unread, re.compile(r"\d+([.,]\d+){2,}").fullmatch)  # `1,2,3` beside `1,4`
    if lists.any() and (is_few or cells.counts[lists].sum() > len(cells.codes) / 50):
        return True
    return len(texts) < 20_000 and len(np.unique(values)) < len(texts) and _has_twins(cells, values)


def _has_twins(cells: Cells, values: Values) -> bool:
    """Tell the codes `345.1` and `345.10` from measurements that are typed to varying digits."""
    groups: dict[float, Counter[int]] = defaultdict(Counter)
    for text, value, count in zip(cells.spellings.to_pylist(), values, cells.counts, strict=True):
        if re.fullmatch(r"\d+[.,]\d+", text):
            groups[value][len(text)] += count
    twins = [sorted(own.values())[-2:] for own in groups.values() if len(own) > 1]
    rarer, commoner = np.mean(twins or [[0, 1]], axis=0)
    short = sum(round(value, 1) == value for value in groups)
    are_exceptions = len(groups) <= _FEW or (rarer >= 2.5 and len(twins) < short / 3)
    return bool(are_exceptions and rarer >= min(commoner / 10, 5))


def _as_dates(cells: Cells, context: Context) -> Parsed | None:
    if not context.kind and not any(dates.DATE.match(t.lower()) for t in cells.sample()):
        return None
    parsed = dates.read_dates(cells, context)
    left = cells.spellings.filter(unread := np.isnan(parsed.values))
    if context.kind:
        parsed.values[unread] = dates.numbers_as_dates(numbers.parse_numbers(left))
        return parsed
    pairs = [own for own in map(_SEASON.fullmatch, cells.sample()) if own]
    are_seasons = len(pairs) > 1 and all((int(own[1]) + 1) % 100 == int(own[2]) for own in pairs)
    return None if are_seasons or matching(left, _SEASON.pattern).any() else parsed


def _as_times(cells: Cells, context: Context) -> Parsed | None:
    times = [text for text in cells.sample() if dates.TIME.match(text.lower())]
    if not context.kind and all(re.fullmatch(r"1:\d+", text) for text in times):
        return None  # there are none, or they are titres
    long = [re.fullmatch(r"(2[4-9]|[3-9]\d):\d\d|(\d):\d\d:\d\d", text) for text in times]
    if not context.kind and {own.lastindex for own in long if own} == {1, 2}:
        return None  # 59:30 beside 1:02:10 is minutes, not hours
    return Parsed(dates.parse_times(cells.spellings), Style(clock=True))


def _strays_are_few(cells: Cells, values: Values, strays: Mask) -> bool:
    """Tell measurements with a few remarks from categories such as 2, 3, 4 and `more`."""
    is_read = ~np.isnan(values)
    if not strays.any():
        return bool(is_read.any()) or set(cells.sample()) <= MISSING - {"None"}
    read, words = cells.counts[is_read].sum(), cells.counts[strays].sum()
    if len(np.unique(values[is_read][:10_000])) > _FEW / 2:
        return bool(words <= read / 9 or len(cells.spellings.filter(strays).unique()) <= 3)
    return bool(words <= max(1, read / 100) and read > words)


def _as_text(cells: Cells, context: Context, guesses: list[str]) -> Column:
    texts, names = cells.spellings.to_pylist(), dict[str, str | None]()
    gaps = set(MISSING if context.reading.missing is None else ()) - set(context.categories)
    others = set(texts[:_MANY]) - MISSING
    if not context.categories and (context.is_fixed or others != {"True", "False"}):
        gaps -= {"None", "Null"}  # these are answers, unless Python wrote them
    if not context.is_fixed and len(texts) < _MANY:
        if len(others) > 1 and all(re.fullmatch("[A-Z]{2}", own) for own in others):
            gaps -= {"NA"}  # and so is this, beside `EU` and `AS`
        if "NA" in gaps and "NA" in texts:
            guesses.append("read 'NA' as missing; set --missing to keep it as a category")
        if not context.kind and 2 * sum(map(numbers.is_number, others)) > len(others):
            guesses.append("read numbers as categories; if they are not, set the column's type")
        if not context.kind:
            names.update(_slips(texts, cells.counts))
    for name in context.categories if cells.has_numbers else ():
        # A stored number has no spelling, so 7 is the category `007`.
        plain = re.fullmatch(r"-?\d+\.?\d*", name) and repr(float(name)).removesuffix(".0")
        if plain and plain in texts and (other := names.setdefault(plain, name)) != name:
            raise InputError(
                f"The column {context.name!r} is stored as numbers, which cannot tell its "
                f"categories {other!r} and {name!r} apart. Store it as text."
            )
    names |= dict.fromkeys(gaps)
    column = cells.as_column([names.get(text, text) for text in texts])
    return replace(column, style=Style(order=context.style.order))


def _slips(texts: list[str], counts: np.ndarray) -> Iterator[tuple[str, str]]:
    """A stray `m` beside many `M`. Genotypes such as `Aa` and `AA` are never slips."""
    usual = {text.lower(): (count, text) for count, text in sorted(zip(counts, texts, strict=True))}
    for text, count in zip(texts, counts, strict=True):
        many, spelling = usual[text.lower()]
        if many >= 5 and count <= max(1, many / 50) and not re.search(r"(?i)(.)\1", text):
            yield text, spelling
