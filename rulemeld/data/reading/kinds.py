"""Whether one column holds numbers, dates, times or categories."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulemeld.data.reading import dates, numbers
from rulemeld.data.reading.cells import Cells, Mask, Values, matching, spread
from rulemeld.data.reading.missing import MISSING, is_missing_number
from rulemeld.data.reading.values import Context, Parsed, read_dates, read_numbers
from rulemeld.errors import InputError
from rulemeld.logic.table import NO, YES, Column, Style, category_key, is_yes_no, twin_key

_FEW_DISTINCT = 10
_BOUND = r"^[<>≤≥]|\d ?\+$"


@dataclass
class Typed:
    """`strays` marks the rows whose cell could not be read, and is missing in `column`."""

    column: Column
    strays: Mask | None = None
    guesses: list[str] = field(default_factory=list)
    rivals: list[tuple[str, Values]] = field(default_factory=list)


def find_spellings(cells: Cells, names: Sequence[str]) -> np.ndarray:
    """For each spelling, which of the names it is, in any case or as a number; or else -1."""
    key, values = twin_key(names, exact=True), numbers.parse_numbers(cells.spellings)
    by_key = {key(name): place for place, name in enumerate(names)}
    by_value = {numbers.parse_number(name): place for place, name in enumerate(names)}
    found = np.full(len(values), -1)
    rows = np.flatnonzero(np.isnan(values) | np.isin(values, list(by_value)))
    for row, text in zip(rows, cells.spellings.take(rows).to_pylist(), strict=True):
        found[row] = by_key.get(
            key(text), -1 if re.search(_BOUND, text) else by_value.get(values[row], -1)
        )
    return found


def type_cells(
    cells: Cells | Column,
    wanted: str | None,
    categories: Sequence[str],
    codes: Sequence[str],
    context: Context,
) -> Typed:
    """Give a column the `wanted` type, or else what its cells suggest. `codes` mean missing."""
    if isinstance(cells, Column):
        own = "time" if cells.style.clock else cells.kind
        if wanted in (None, own) or (own == "number" and wanted in ("flag", "probability")):
            strays = np.isinf(cells.values)
            values = np.where(strays, np.nan, cells.values) if strays.any() else cells.values
            return _without(Typed(replace(cells, values=values), strays), codes, context)
        cells = Cells.of_column(cells)
    if codes:
        cells = cells.blank(cells.rows(find_spellings(cells, codes) >= 0))
    for kind, read in ("number", _as_numbers), ("date", _as_dates), ("time", _as_times):
        is_forced = kind == {"probability": "number", "flag": "number"}.get(wanted or "", wanted)
        if (is_forced or not wanted) and (parsed := read(cells, context, wanted)):
            strays = np.isnan(parsed.values)
            if context.reading.missing is None:
                strays = cells.test(strays, lambda text: not is_missing_number(text))
            if is_forced or _strays_are_few(cells, parsed.values, strays):
                values = spread(parsed.values, cells.codes, np.nan)
                column = Column("date" if kind == "date" else "number", values, style=parsed.style)
                rivals = [(flag, spread(own, cells.codes, np.nan)) for flag, own in parsed.rivals]
                return _without(
                    Typed(column, cells.rows(strays), parsed.guesses, rivals), codes, context
                )
    return _as_text(cells, categories, context)


def _without(typed: Typed, codes: Sequence[str], context: Context) -> Typed:
    """Make these codes missing however they are written, and undo the widening of numbers."""
    column, texts = typed.column, pa.array(codes, pa.string())
    values = (
        numbers.narrowed(column.values)
        if column.kind == "number" and not column.style.clock
        else column.values
    )
    if codes:
        if column.kind == "date":
            coded = dates.Dates(texts).read(context.reading.date_order or "dmy", 2049)
        else:
            coded = dates.parse_times(texts) if column.style.clock else numbers.parse_numbers(texts)
        values = np.where(np.isin(values, coded), np.nan, values)
    return replace(typed, column=replace(column, values=values))


def _as_numbers(cells: Cells, context: Context, wanted: str | None) -> Parsed | None:
    if not wanted and not any(map(numbers.is_number, sample := cells.sample())):
        is_empty = context.reading.missing is None and set(sample) <= MISSING - {"None"}
        return Parsed(np.full(len(cells.spellings), np.nan)) if is_empty or not sample else None
    parsed = read_numbers(cells, context)
    values, texts = parsed.values, cells.sample(20)
    are_flags = len(cells.spellings) < 20 and is_yes_no(
        t for t in texts if not is_missing_number(t)
    )
    if wanted == "flag" or (are_flags and not context.is_fixed):
        for words, flag in (YES, 1), (NO, 0):
            values[cells.test(np.isnan(values), lambda text: category_key(text) in words)] = flag  # noqa: B023
    bounds = _bounds(cells, values)
    if not wanted and _are_codes(cells, values, bounds):
        return None
    if bounds.any():
        text = cells.spellings[int(bounds.argmax())].as_py()
        parsed.guesses.append(f"read bounds as numbers, so that {text!r} is {values[bounds][0]:g}")
    return parsed


def _bounds(cells: Cells, values: Values) -> Mask:
    used = np.frombuffer(cells.spellings.buffers()[2] or b"", np.uint8)
    if used.max(initial=0) < ord("<") and not (used == ord("+")).any():  # a quick look first
        return np.zeros(len(values), bool)
    return matching(cells.spellings, _BOUND) & ~np.isnan(values)


def _are_codes(cells: Cells, values: Values, bounds: Mask) -> bool:
    """Whether reading these cells as numbers would lose what their spelling says."""
    texts, is_read = cells.spellings, ~np.isnan(values)
    if not (values != np.floor(values))[is_read].any():
        has_zero = pc.starts_with(texts, "0").to_numpy(zero_copy_only=False) & (values > 0)
        long = (np.abs(values) >= 2**53) | has_zero | (values == 0)
        if matching(texts.filter(long), r"^(0\d+|\d{16,})$").any():
            return True
    grades = cells.sample() if len(texts) <= 2 * _FEW_DISTINCT else []
    if all(len(text.rstrip("+-")) <= 1 for text in grades) and any(t[1:] == "-" for t in grades):
        return True  # `2-` beside `2` and `3` is a grade
    if bounds.any() and len(np.unique(values[is_read])) <= _FEW_DISTINCT:
        others = values[is_read & ~bounds]
        if (
            not len(others)
            or len(np.unique([*others, *values[bounds]])) < len(np.unique(others)) + bounds.sum()
        ):
            return True  # `5` beside `>5`, or `2` beside `2+`
    lists = cells.counts[~is_read][matching(texts.filter(~is_read), r"^\d+([.,]\d+){2,}$")].sum()
    if lists and (len(texts) <= 2 * _FEW_DISTINCT or lists > len(cells.codes) / 50):
        return True  # `1,4` beside `1,2,3`
    return len(texts) < 20_000 and _has_twins(cells, values)


def _has_twins(cells: Cells, values: Values) -> bool:
    """Tell the codes `345.1` and `345.10` from measurements that are typed to varying digits."""
    pointed = np.flatnonzero(matching(cells.spellings, r"^\d+[.,]\d+$") & ~np.isnan(values))
    if len(np.unique(values[pointed])) == len(pointed):
        return False
    groups: dict[float, Counter[int]] = defaultdict(Counter)
    for row, text in zip(pointed, cells.spellings.take(pointed).to_pylist(), strict=True):
        groups[values[row]][len(text)] += cells.counts[row]
    twins = np.array([sorted(own.values())[-2:] for own in groups.values() if len(own) > 1])
    if not len(twins):
        return False
    rarer, commoner = twins.mean(axis=0)
    is_habit = rarer >= min(commoner / 10, 5)
    if len(groups) <= 2 * _FEW_DISTINCT:
        return bool(is_habit)
    short = sum(round(value, 1) == value for value in groups)
    return bool(is_habit and rarer >= 2.5 and len(twins) < short / 3)


def _as_dates(cells: Cells, context: Context, wanted: str | None) -> Parsed | None:
    if not wanted and not any(re.match(dates.DATE, text.lower()) for text in cells.sample()):
        return None
    parsed = read_dates(cells, context)
    left = np.isnan(parsed.values)
    if wanted:
        serials = numbers.parse_numbers(cells.spellings.filter(left))
        parsed.values[left] = dates.numbers_as_dates(serials)
    elif matching(cells.spellings.filter(left), r"^\d{4}[-/]\d\d$").any():
        return None  # seasons, such as `2011-12` and `2012-13`
    return parsed


def _as_times(cells: Cells, context: Context, wanted: str | None) -> Parsed | None:
    times = [text for text in cells.sample() if re.match(dates.TIME, text.lower())]
    if not wanted and all(re.fullmatch(r"1:\d+", text) for text in times):
        return None  # none, or titres
    return Parsed(dates.parse_times(cells.spellings), Style(clock=True))


def _strays_are_few(cells: Cells, values: Values, strays: Mask) -> bool:
    """Tell measurements with a few remarks from categories such as 2, 3, 4 and `more`."""
    is_read = ~np.isnan(values)
    if not strays.any():
        return bool(is_read.any()) or set(cells.sample()) <= MISSING
    read, words = cells.counts[is_read].sum(), cells.counts[strays].sum()
    if len(np.unique(values[is_read][:10_000])) > _FEW_DISTINCT:
        return bool(words <= read / 9 or len(pc.unique(cells.spellings.filter(strays))) <= 3)
    return bool(words <= max(1, read / 100) and read > words)


def _as_text(cells: Cells, categories: Sequence[str], context: Context) -> Typed:
    texts = cells.spellings.to_pylist()
    gaps = set() if context.reading.missing is not None else set(MISSING) - set(categories)
    names, guesses = texts, []
    if not context.is_fixed and not categories:
        gaps -= _answers(set(texts) - MISSING)
        slips = _slips(texts, cells.counts)
        names = [slips.get(text, text) for text in texts]
        guesses = [f"took {rare!r} for a slip of {usual!r}" for rare, usual in slips.items()][:1]
        if (
            len(texts) > 1
            and sum(map(numbers.is_number, sample := cells.sample())) > len(sample) / 2
        ):
            guesses.append("read numbers as categories; if they are not, set the column's type")
    if "NA" in gaps and "NA" in texts and not context.is_fixed:
        guesses.append("read 'NA' as missing; set --missing to keep it as a category")
    if cells.stored is not None and categories:
        names = _by_value(names, cells.stored, categories, context.name)
    return Typed(
        cells.as_column([None if name in gaps else name for name in names]), guesses=guesses
    )


def _answers(others: Collection[str]) -> set[str]:
    """The words for missing that are more likely answers, beside these other categories."""
    are_places = len(others) > 1 and all(re.fullmatch("[A-Z]{2}", text) for text in others)
    is_flag = len(set(map(category_key, others))) > 1 and is_yes_no(others)
    return set() if is_flag else {"None", "Null", *["NA"] * are_places}


def _slips(texts: list[str], counts: np.ndarray) -> dict[str, str]:
    """A stray `m` beside many `M`. Genotypes such as `Aa` and `AA` are never slips."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(texts[:2000], counts, strict=False):
        groups[text.casefold()][text] += count
    pairs = [
        own.most_common()
        for key, own in groups.items()
        if len(own) == 2 and not re.search(r"(.)\1", key)
    ]
    return {
        rare: usual
        for (usual, many), (rare, few) in pairs
        if many >= 5 and few <= max(1, many / 50)
    }


def _by_value(
    names: list[Any], stored: Values, categories: Sequence[str], column: str
) -> list[Any]:
    """A stored number has no spelling, so 7 is the category `007`."""
    spellings = defaultdict(list)
    for category in categories:
        spellings[
            numbers.parse_number(category) if re.fullmatch(r"-?[\d.]+", category) else None
        ].append(category)
    found = [spellings.get(value, [name]) for name, value in zip(names, stored, strict=True)]
    if twins := next((own for own in found if len(own) > 1), None):
        raise InputError(
            f"The column {column!r} is stored as numbers, which cannot tell its categories "
            f"{twins[0]!r} and {twins[1]!r} apart. Store it as text."
        )
    return [own[0] for own in found]
