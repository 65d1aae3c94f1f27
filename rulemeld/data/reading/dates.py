"""Dates as people write them, as days since 1970, and times and durations as minutes."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache
from itertools import compress, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulemeld.data.reading.cells import Cells, Values, matching, spread
from rulemeld.data.reading.numbers import Context, Parsed
from rulemeld.logic.table import Style

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_NTH = r"\d\d?(?:st|nd|rd|th|\.)?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]Y|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|N[- /]?M[.,]?[- /]?Y|M\.? N,? Y|[12]\d{3}[-/](?:\d\d?|M)|\d\d?[-/][12]\d{3}|M[.,]?[- /]Y"
).translate(str.maketrans({"M": _MONTH + "[a-z]{0,6}", "N": _NTH, "Y": r"(?:\d{4}|\d\d)"}))
_CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?"
_UNIT = r"\d+(?:\.\d+)? ?(?:days?|h|hrs?|hours?|mins?|minutes?|secs?|seconds?),? ?"
DATE = re.compile(rf"^(?P<day>{_DAYS})(?:(?:t|:|,? +)(?P<clock>{_CLOCK}))?$")
TIME = re.compile(rf"^(?:(?:\d+ days?,? )?{_CLOCK}|(?:{_UNIT})+(?:\d+ ?[ms] ?)*|pt(?:\d+[hms])+)$")
_CLOCK_FORMATS = [
    form.format(seconds) + zone
    for form, zone, seconds in product(["%H:%M{}", "%I:%M{}%p"], ["", "%z"], [":%S", "", ":%S.%f"])
]
_BIRTH = re.compile(r"birth|born|dob|geb|naiss|naci|nasc", re.IGNORECASE)
_SERIAL_OF_1970 = 25569
_MICROSECONDS_A_DAY = 86400e6
USUAL_LAST_YEAR = 2049  # where the century makes no difference


def _by_formats(texts: Sequence[str], formats: list[str], origin: str = "1970") -> Values:
    """The microseconds from `origin`, by the first format that fits each text."""
    import pandas as pd  # slow to import

    values, series = np.full(len(texts), np.nan), pd.Series(texts, dtype=object)
    for form in formats:
        if (left := np.isnan(values)).any():
            moments = pd.to_datetime(series[left], format=form, errors="coerce", utc=True)
            elapsed = moments.dt.tz_localize(None).to_numpy("M8[us]") - np.datetime64(origin)
            values[left] = elapsed / np.timedelta64(1, "us")
    return values


def _clocks(texts: pa.Array, otherwise: float) -> Values:
    """In microseconds, or `otherwise` for a null. A time with a zone is moved to UTC."""
    import pandas as pd

    encoded = texts.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    plain = [re.sub(r"(?<=[-+]\d\d)$", "00", text.replace(" ", "")) for text in distinct]
    plain = [text.replace(",", ".").replace("utc", "z").upper() for text in plain]
    values = _by_formats(plain, _CLOCK_FORMATS, "1900")
    left = np.isnan(values) & ~matching(encoded.dictionary, r":[6-9]|[ap]m|[-+z]")  # durations
    spans = [text.upper() if "pt" in text else text for text in compress(distinct, left)]
    spans = [re.sub(r"(?<![:\d])(\d+:\d\d)$", r"\1:00", text.replace(",", "")) for text in spans]
    elapsed = pd.to_timedelta(spans, errors="coerce")
    values[left] = elapsed.to_numpy("m8[us]") / np.timedelta64(1, "us")
    return spread(values, encoded.indices.fill_null(-1).to_numpy(), otherwise)


def parse_times(texts: pa.Array) -> Values:
    """Return the minutes of each time of day or duration, or else NaN."""
    lowered = pc.ascii_lower(texts)
    return _clocks(pc.if_else(matching(lowered, TIME.pattern), lowered, None), np.nan) / 60e6


class Dates:
    """Texts that are split into day and time once, so that each way to read them is quick."""

    def __init__(self, texts: pa.Array) -> None:
        days, clocks = pc.extract_regex(pc.ascii_lower(texts), DATE.pattern).flatten()
        encoded = days.dictionary_encode()
        self._codes = encoded.indices.fill_null(-1).to_numpy()
        self._words = [re.findall(rf"\d+|{_MONTH}", day) for day in encoded.dictionary.to_pylist()]
        self._are_dotted = matching(encoded.dictionary, r"\.")
        self._clock = _clocks(pc.if_else(pc.equal(clocks, ""), None, clocks), 0.0)
        self.is_ordered = matching(encoded.dictionary, r"^\d\d?\D{1,2}\d\d?\D{1,2}\d").any()
        self.read = cache(self._read)

    def _parts(self, order: str) -> Iterator[list[str]]:
        """Year, month and day. With full stops, nobody puts the month first."""
        for words, is_dotted in zip(self._words, self._are_dotted, strict=True):
            if len(words[0]) == 4 or (order == "ymd" and words[2:] and "".join(words).isdigit()):
                yield words
            elif words[0].isalpha() or (order == "mdy" and words[1].isdigit() and not is_dotted):
                yield [words[-1], *words[:-1]]
            else:
                yield words[::-1]

    def short_years(self, order: str) -> np.ndarray:
        """The years that are written with two digits."""
        return np.unique([int(year) for year, *_ in self._parts(order) if len(year) == 2])

    def _read(self, order: str, last_year: int) -> Values:
        """Return days since 1970, or NaN. Two digits are a year up to `last_year`."""
        texts = []
        for year, *rest in self._parts(order):
            year = str(last_year - (last_year - int(year)) % 100) if len(year) == 2 else year
            texts.append(" ".join([year, *rest, "1"][:3]))
        days = spread(_by_formats(texts, ["%Y %m %d", "%Y %b %d"]), self._codes)
        return (days + self._clock) / _MICROSECONDS_A_DAY

    def shown_order(self) -> Any:
        """The only order of day, month and year in which the most texts are dates, if any."""
        if not self.is_ordered:
            return None
        dmy, mdy, ymd = (~np.isnan(self.read(o, USUAL_LAST_YEAR)) for o in ("dmy", "mdy", "ymd"))
        if ymd.sum() > (dmy | mdy).sum():
            return "ymd"
        only_dmy, only_mdy = (dmy > mdy).any(), (mdy > dmy).any()
        if only_dmy == only_mdy:
            return None
        return "dmy" if only_dmy else "mdy"


def read_dates(cells: Cells, context: Context) -> Parsed:
    """A date may hang on the order of day and month, and on the century of a two-digit year."""
    dates, given = Dates(cells.spellings), context.reading.date_order
    shown = given or dates.shown_order()
    order = (given if context.is_fixed else shown) or context.style.date_order
    years = dates.short_years(order or "dmy")
    settled = context.reading.last_year or context.style.last_year
    last, likely = (settled, settled) if settled else _last_years(years, context)

    def read(order: str | None, last: int) -> Values:
        """A date that makes sense in only one order is read in that."""
        values = dates.read(order or "dmy", last)
        if given or not dates.is_ordered or not np.isnan(values).any():
            return values.copy()
        turned = dates.read("dmy" if order == "mdy" else "mdy", last)
        return np.where(np.isnan(values), turned, values)

    parsed = Parsed(read(order, last), rivals=[("--last-year", read(order, likely))])
    if dates.is_ordered:
        rivals = [shown or order or "mdy", order or "mdy"]
        is_read = ~np.isnan(parsed.values)
        if not given and not (context.is_fixed and order) and is_read.any():
            # Days that are taken for years lie far apart.
            span = np.ptp(parsed.values[is_read])
            if np.ptp(dates.read("ymd", last)[is_read]) < span / 2:
                rivals.append("ymd")
        parsed.rivals += [("--date-order", read(own, last)) for own in dict.fromkeys(rivals)]
    if not context.is_fixed:
        kept_order = order if dates.is_ordered else None
        parsed.style = Style(date_order=kept_order, last_year=last if len(years) else None)
    if len(years) and not settled:
        parsed.guesses.append(f"read two-digit years as up to {last}; set --last-year if wrong")
    return parsed


def _last_years(years: np.ndarray, context: Context) -> tuple[int, int]:
    """The last of the hundred years that two digits mean: as they are read, and as they suggest.

    They suggest a usual year, unless that splits them. It then lies amid the years that are not
    used, and is round, so that it tells of no single row. Nobody is born in the future.
    """
    are_births = _BIRTH.search(context.name)
    this_year = date.today().year
    usual, latest = (this_year, this_year) if are_births else (this_year + 5, this_year + 20)
    if not len(years):
        return usual, usual
    choices = np.array([year for year in range(usual - 20, latest + 1) if not year % 5])
    spans = np.ptp((choices[:, None] - years) % 100, axis=1)
    best = choices[spans == spans.min()]
    is_split = np.ptp((usual - years) % 100) >= spans.min() + 10
    likely = int(best[len(best) // 2]) if is_split else usual
    if not context.is_fixed:
        return likely, likely
    if not context.span:
        return usual, likely
    around = 1970 + round(float(np.mean(context.span)) / 365.25) + 50  # the span is in the middle
    return min(around, this_year) if are_births else around, likely


def numbers_as_dates(numbers: Values) -> Values:
    """Read 20240131 and a spreadsheet's serial numbers as dates. Other numbers give NaN."""
    texts = [f"{n:.0f}" if 1e7 <= n < 1e8 else "" for n in numbers.tolist()]
    digits = _by_formats(texts, ["%Y%m%d"])
    is_serial = (numbers >= 10_000) & (numbers < 100_000)
    return np.where(is_serial, numbers - _SERIAL_OF_1970, digits / _MICROSECONDS_A_DAY)
