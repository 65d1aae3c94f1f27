"""Dates as people write them, as days since 1970, and times and durations as minutes."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulemeld.data.reading.cells import Values, matching

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_NTH, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]Y|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|N[- /]?M[.,]?[- /]?Y|M\.? N,? Y|[12]\d{3}[-/](?:\d\d?|M)|\d\d?[-/][12]\d{3}|M[.,]?[- /]Y"
).translate({ord("M"): _MONTH, ord("N"): _NTH, ord("Y"): _YEAR})
_CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?"
_UNIT = r"\d+(?:\.\d+)? ?(?:days?|h|hrs?|hours?|mins?|minutes?|secs?|seconds?)"
DATE = rf"^(?P<day>{_DAYS})(?:(?:t|:|,? +)(?P<clock>{_CLOCK}))?$"
TIME = rf"^(?:(?:\d+ days?,? )?{_CLOCK}|(?:{_UNIT},? ?)+(?:\d+ ?[ms] ?)*|p(?:\d+d)?t(?:\d+[hms])+)$"

_CLOCK_FORMATS = [
    f"{hour}:%M{seconds}{half}{zone}"
    for (hour, half), zone, seconds in product(
        [("%H", ""), ("%I", "%p")], ["", "%z"], [":%S", "", ":%S.%f"]
    )
]
_SERIAL_OF_1970 = 25569
_MICROSECONDS_A_DAY = 86400e6


def _each(texts: pa.Array, parse: Callable[[list[str]], Values]) -> Values:
    """Parse each distinct text once. A null gives NaN."""
    encoded = texts.dictionary_encode()
    parsed = parse(encoded.dictionary.to_pylist())
    return np.append(parsed, np.nan)[encoded.indices.fill_null(-1).to_numpy()]


def _by_formats(texts: list[str], formats: Iterable[str], origin: str) -> Values:
    """The microseconds from `origin`, by the first format that fits each text."""
    import pandas as pd  # slow to import, and few tables need it

    values, series = np.full(len(texts), np.nan), pd.Series(texts, dtype=object)
    for form in formats:
        if (left := np.isnan(values) & (series != "").to_numpy()).any():
            moments = pd.to_datetime(series[left], format=form, errors="coerce", utc=True)
            elapsed = moments.dt.tz_localize(None).to_numpy("M8[us]") - np.datetime64(origin)
            values[left] = elapsed / np.timedelta64(1, "us")
    return values


def _clocks(texts: list[str]) -> Values:
    """In microseconds. A time with a zone is moved to UTC."""
    import pandas as pd

    plain = [re.sub(r"(?<=[-+]\d\d)$", "00", text.replace(" ", "")) for text in texts]
    plain = [text.replace(",", ".").replace("utc", "Z").replace("z", "Z") for text in plain]
    values = _by_formats(plain, _CLOCK_FORMATS, "1900-01-01")
    for i in np.flatnonzero(np.isnan(values)):  # durations, which go on past 24 hours
        text = re.sub(r"(?<![:\d])(\d+:\d\d)$", r"\1:00", texts[i]).replace(",", "")
        if text and not re.search(r":[6-9]|[ap]m|[-+z]", text):
            elapsed = pd.to_timedelta([text.upper() if text[0] == "p" else text], errors="coerce")
            values[i] = elapsed.to_numpy("m8[us]")[0] / np.timedelta64(1, "us")
    return values


def parse_times(texts: pa.Array) -> Values:
    """Return the minutes of each time of day or duration, or else NaN."""
    lowered = pc.ascii_lower(texts)
    return _each(pc.if_else(matching(lowered, TIME), lowered, None), _clocks) / 60e6


class Dates:
    """Texts that are split into day and time once, so that each way to read them is quick."""

    def __init__(self, texts: pa.Array) -> None:
        parts = pc.extract_regex(pc.ascii_lower(texts), DATE).flatten()
        encoded = parts[0].dictionary_encode()
        self._codes = encoded.indices.fill_null(-1).to_numpy()
        self._days = encoded.dictionary.to_pylist()
        self._words = [
            [word[:3] if word.isalpha() else word for word in re.findall(rf"\d+|{_MONTH}", day)]
            for day in self._days
        ]
        has_clock = pc.not_equal(parts[1], "").fill_null(False).to_numpy(zero_copy_only=False)
        self._clock = np.where(has_clock, _each(parts[1], _clocks), 0)

    @cached_property
    def are_dotted(self) -> np.ndarray:
        """With full stops, nobody puts the month first."""
        return np.array([*("." in day for day in self._days), False])[self._codes]

    def short_years(self, order: str) -> np.ndarray:
        """The years that are written with two digits."""
        years = {words[self._year_at(words, order)] for words in self._words}
        return np.array([int(year) for year in years if len(year) == 2], int)

    def read(self, order: str, last_year: int) -> Values:
        """Return days since 1970, or NaN. Two digits are a year up to `last_year`."""
        texts = []
        for words in map(list, self._words):
            at = self._year_at(words, order)
            year = words.pop(at)
            if len(year) == 2:
                year = str(last_year - (last_year - int(year)) % 100)
            if at and not words[0].isalpha() and (order != "mdy" or words[-1].isalpha()):
                words.reverse()
            texts.append(" ".join([year, *words, "1"][:3]))
        days = _by_formats(texts, ["%Y %m %d", "%Y %b %d"], "1970-01-01")
        return (np.append(days, np.nan)[self._codes] + self._clock) / _MICROSECONDS_A_DAY

    @staticmethod
    def _year_at(words: list[str], order: str) -> int:
        are_pairs = len(words) == 3 and all(len(word) == 2 for word in words)
        return 0 if len(words[0]) == 4 or (order == "ymd" and are_pairs) else -1


def likely_last_year(years: np.ndarray, are_births: bool) -> int:
    """The last of the hundred years that two digits mean: about now, unless that splits them.

    It lies amid the years that are not used, and is round, so that it tells of no single row.
    """
    now = date.today().year
    usual = now if are_births else now + 5
    choices = np.array(
        [year for year in range(now - 15, usual + 16 * (not are_births)) if not year % 5]
    )
    spans = (
        np.ptp((np.append(choices, usual)[:, None] - years) % 100, axis=1) if len(years) else [0]
    )
    if min(spans) + 10 > spans[-1]:
        return usual
    best = choices[spans[:-1] == min(spans)]
    return int(best[len(best) // 2])


def numbers_as_dates(numbers: Values) -> Values:
    """Read 20240131 and a spreadsheet's serial numbers as dates. Other numbers give NaN."""
    days = np.where((numbers >= 10_000) & (numbers < 100_000), numbers - _SERIAL_OF_1970, np.nan)
    if (are_digits := (numbers >= 1e7) & (numbers < 1e8)).any():
        texts = [f"{number:.0f}" for number in numbers[are_digits]]
        days[are_digits] = _by_formats(texts, ["%Y%m%d"], "1970-01-01") / _MICROSECONDS_A_DAY
    return days
