"""A column's cells as numbers or as dates, where a cell alone may be read in two ways.

In training, a column shows how it is written. Once its type is declared, or a model knows it, a
cell's value hangs on that cell alone, and the other rows can only put it in doubt.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from rulemeld.data.reading import dates, numbers
from rulemeld.data.reading.cells import Cells, Values, matching
from rulemeld.logic.table import Style
from rulemeld.settings.tables import ReadingSettings

_AMBIGUOUS = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_BIRTH = re.compile(r"birth|born|dob|geb|naiss|naci|nasc", re.IGNORECASE)


class Context(NamedTuple):
    """What is known of a column apart from its cells.

    `style` is that of training, or else the rest of the file's. `span` holds its usual values.
    """

    name: str
    reading: ReadingSettings
    separator: str | None
    style: Style
    span: tuple[float, ...]
    is_fixed: bool


@dataclass
class Parsed:
    """A value for each spelling, or NaN. `rivals` are other readings, by the flag that decides."""

    values: Values
    style: Style = field(default_factory=Style)
    rivals: list[tuple[str, Values]] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)


def read_numbers(cells: Cells, context: Context) -> Parsed:
    """Only in the form `1,250` or `1.250` does a number hang on which mark is the decimal one."""
    texts, given = cells.spellings, context.reading.decimal
    if cells.stored is not None:
        texts = pc.if_else(np.isnan(cells.stored), texts, "")
    sample = replace(cells, spellings=texts).sample(300)
    shown = given or numbers.decimal_mark(sample)
    values = numbers.parse_numbers(texts, shown or ".")
    if not given and (left := np.isnan(values)).any():
        values[left] = numbers.parse_numbers(texts.filter(left), numbers.OTHER_MARK[shown or "."])
    parsed, mark = Parsed(values), shown
    if not given and (context.is_fixed or not shown):
        _settle_marks(parsed, texts, shown, context)
        mark = None if context.is_fixed else context.style.decimal
    if mark == "," and not given and shown:
        parsed.guesses.append("read numbers with a decimal comma")
    if mark and any(numbers.OTHER_MARK[mark] in text or "," in text for text in sample):
        parsed.style = Style(decimal="," if mark == "," else ".")
    if any(text.endswith("%") for text in sample):
        parsed.guesses.append("read percentages as fractions, so that 5% is 0.05")
    if cells.stored is not None:
        parsed.values = np.where(np.isnan(cells.stored), values, cells.stored)
    return parsed


def _settle_marks(parsed: Parsed, texts: Any, shown: str | None, context: Context) -> None:
    """Take the usual mark, unless only the other gives a number of the usual size."""
    stored, is_continental = context.style.decimal, context.separator == ";"
    if shown == "." and stored != "," and not pc.any(pc.match_substring(texts, ",")).as_py():
        return
    rows = np.flatnonzero(matching(texts, _AMBIGUOUS))
    own = texts.take(rows)
    by_point, by_comma = (numbers.parse_numbers(own, mark) for mark in ".,")
    sizes = [abs(size) for size in context.span if size]
    low, high = min(sizes, default=0) / 10, max(sizes, default=np.inf) * 10
    usual, other = (by_comma, by_point) if stored == "," else (by_point, by_comma)
    fits, other_fits = ((low <= abs(v)) & (abs(v) <= high) for v in (usual, other))
    is_grouped = abs(usual) > abs(other)
    is_turned = is_grouped & other_fits & ~fits
    has_comma = is_turned != (stored == ",")
    if shown:
        is_sure = has_comma == (shown == ",")
    else:
        is_sure = (stored is not None) | ~is_grouped | (fits != other_fits)
        is_sure &= ~(is_continental & matching(own, r"\.") & (is_grouped != is_turned) & ~fits)
        is_sure &= ~(is_continental & ~has_comma & other_fits)
    parsed.values[rows] = np.where(has_comma, by_comma, by_point)
    if not is_sure.all():
        rival = parsed.values.copy()
        rival[rows] = np.where(has_comma == is_sure, by_comma, by_point)
        parsed.rivals.append(("--decimal", rival))
    elif not shown and (noted := np.flatnonzero(is_grouped | has_comma)).size:
        text, value = own[noted[0]].as_py(), parsed.values[rows[noted[0]]]
        parsed.guesses.append(f"read {text!r} as {value:g}; set --decimal if that is wrong")


def shown_order(found: dates.Dates) -> Any:
    """The order of day, month and year that these dates show, if they show just one."""
    dmy, mdy, ymd = (found.read(order, 2049) for order in ("dmy", "mdy", "ymd"))
    if len(found.short_years("ymd")) and (np.isnan(ymd) == np.isnan(np.fmin(dmy, mdy))).all():
        others = min(np.nanmax(v) - np.nanmin(v) for v in (np.fmin(dmy, mdy), np.fmax(dmy, mdy)))
        if np.nanmax(ymd) - np.nanmin(ymd) < others / 2:  # days taken for years lie far apart
            return "ymd"
    only_dmy, only_mdy = ((np.isnan(b) > np.isnan(a)).any() for a, b in ((dmy, mdy), (mdy, dmy)))
    return None if only_dmy == only_mdy else "dmy" if only_dmy else "mdy"


def read_dates(cells: Cells, context: Context) -> Parsed:
    """A date may hang on the order of day and month, and on the century of a two-digit year."""
    found, given, usual = dates.Dates(cells.spellings), context.reading, context.style
    shown = given.date_order or shown_order(found)
    order = given.date_order or (not context.is_fixed and shown) or usual.date_order
    years, are_births = found.short_years(order or "dmy"), bool(_BIRTH.search(context.name))
    last = likely = given.last_year or usual.last_year or dates.likely_last_year(years, are_births)
    if context.is_fixed and not (given.last_year or usual.last_year):
        last = dates.likely_last_year(years[:0], are_births)
        if context.span:
            middle = 1970 + round((min(context.span) + max(context.span)) / 2 / 365.25)
            last = min(middle + 50, last) if are_births else middle + 50

    def read(order: Any, last: int) -> Values:
        """A date that makes sense in only one order is read in that."""
        values = found.read(order or "dmy", last)
        if not given.date_order and np.isnan(values).any():
            other = found.read("dmy" if order == "mdy" else "mdy", last)
            values = np.where(np.isnan(values), other, values)
        return (
            np.where(found.are_dotted, found.read("dmy", last), values)
            if order == "mdy" != given.date_order
            else values
        )

    parsed = Parsed(read(order, last))
    for rival in [shown] if order else ["mdy", shown]:
        if rival and rival != (order or "dmy"):
            parsed.rivals.append(("--date-order", read(rival, last)))
    if likely != last:
        parsed.rivals.append(("--last-year", read(order, likely)))
    if not context.is_fixed:
        is_ordered = order and not np.array_equal(
            *(found.read(o, last) for o in ("dmy", "mdy")), equal_nan=True
        )
        is_ordered = is_ordered or order == "ymd"
        parsed.style = Style(
            date_order=order if is_ordered else None, last_year=last if len(years) else None
        )
    if len(years) and not (given.last_year or usual.last_year):
        parsed.guesses.append(
            f"read two-digit years as {last - 99} to {last}; set --last-year or --date-order if "
            "that is wrong"
        )
    return parsed
