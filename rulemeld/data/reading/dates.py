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

_MONTH, _NTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", r"\d\d?(?:st|nd|rd|th|\.)?"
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
        days = spread(_by_formats(texts, ["%Y %m %d", "%Y %b %d"]), self._codes, np.nan)
        return (days + self._clock) / _MICROSECONDS_A_DAY

    def shown_order(self) -> Any:
        """The only order of day, month and year in which the most texts are dates, if any."""
        orders = ("dmy", "mdy", "ymd") if self.is_ordered else ("dmy",) * 3
        dmy, mdy, ymd = (~np.isnan(self.read(order, 2049)) for order in orders)
        if ymd.sum() > (dmy | mdy).sum():
            return "ymd"
        only_dmy, only_mdy = (dmy > mdy).any(), (mdy > dmy).any()
        return None if only_dmy == only_mdy else "dmy" if only_dmy else "mdy"


def read_dates(cells: Cells, context: Context) -> Parsed:
    """A date may hang on the order of day and month, and on the century of a two-digit year."""
    found, given, usual = Dates(cells.spellings), context.reading, context.style
    shown = given.date_order or found.shown_order()
    order = given.date_order or (not context.is_fixed and shown) or usual.date_order
    years, are_births = found.short_years(order or "dmy"), bool(_BIRTH.search(context.name))
    settled, latest = given.last_year or usual.last_year, date.today().year + 5 * (not are_births)
    last = likely = settled or _likely_last_year(years, latest, 15 * (not are_births))
    if context.is_fixed and not settled and len(years):
        around = (
            1970 + round(float(np.mean(context.span)) / 365.25) + 50 if context.span else latest
        )
        last = min(around, latest) if are_births else around

    def read(order: str | None, last: int) -> Values:
        """A date that makes sense in only one order is read in that."""
        values, other = found.read(order or "dmy", last), "dmy" if order == "mdy" else "mdy"
        may_turn = np.isnan(values) & found.is_ordered & (not given.date_order)
        return np.where(may_turn, found.read(other, last) if may_turn.any() else np.nan, values)

    parsed = Parsed(read(order, last), rivals=[("--last-year", read(order, likely))])
    rivals = [shown or order or "mdy", order or "mdy"] if found.is_ordered else []
    if rivals and not given.date_order and not (context.is_fixed and order):
        is_read = ~np.isnan(parsed.values)  # days that are taken for years lie far apart
        spans = [
            np.ptp(v[is_read]) for v in (found.read("ymd", last), parsed.values) if is_read.any()
        ]
        rivals += ["ymd"] * bool(spans and spans[0] < spans[1] / 2)
    parsed.rivals += [("--date-order", read(own, last)) for own in dict.fromkeys(rivals)]
    if not context.is_fixed:
        parsed.style = Style(None, order if rivals else None, last if len(years) else None)
    if len(years) and not settled:
        parsed.guesses.append(f"read two-digit years as up to {last}; set --last-year if wrong")
    return parsed


def _likely_last_year(years: np.ndarray, usual: int, ahead: int) -> int:
    """The last of the hundred years that two digits mean: the usual one, unless that splits them.

    It then lies amid the years that are not used, and is round, so that it tells of no single row.
    """
    choices = np.array([year for year in range(usual - 20, usual + ahead + 1) if not year % 5])
    spans = np.ptp((np.append(choices, usual)[:, None] - (years if len(years) else [0])) % 100, 1)
    best = choices[spans[:-1] == spans.min()]
    return usual if spans.min() + 10 > spans[-1] else int(best[len(best) // 2])


def numbers_as_dates(numbers: Values) -> Values:
    """Read 20240131 and a spreadsheet's serial numbers as dates. Other numbers give NaN."""
    digits = _by_formats([f"{n:.0f}" * (1e7 <= n < 1e8) for n in numbers.tolist()], ["%Y%m%d"])
    is_serial = (numbers >= 10_000) & (numbers < 100_000)
    return np.where(is_serial, numbers - _SERIAL_OF_1970, digits / _MICROSECONDS_A_DAY)
