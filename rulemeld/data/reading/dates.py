"""Dates as people write them, as days since 1970."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice

from rulemeld.logic.table import EPOCH, DateOrder

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s?(?P<half>[ap]m)? ?(?:z|utc|(?P<zone>[-+]\d\d)(?::?(?P<zone_minute>\d\d))?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(form + _TIME)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<first>\d\d?)([-/])(?P<middle>\d\d?)\2(?P<last>\d{4}|\d\d)",
        r"(?P<first>\d\d?)\. ?(?P<middle>\d\d?)\. ?(?P<last>\d{4})",
        r"(?P<first>\d\d)\.(?P<middle>\d\d)\.(?P<last>\d\d)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{3,9})[.,]?[- /]?" + _YEAR,
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? " + _YEAR,
    )
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?)?")
_THREE_PAIRS = re.compile(r"\d\d([-/.])\d\d\1\d\d\b")
_DAY = timedelta(days=1)
_SERIAL_OF_1970 = 25569
ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def parse_date(text: str, order: str = "dmy") -> float:
    """Return the date that `text` spells, or else NaN. A time with a zone is moved to UTC."""
    if not 6 <= len(text) <= 40:
        return math.nan
    if _ISO.fullmatch(text):  # three times faster for the usual form
        with suppress(ValueError):
            return (datetime.fromisoformat(text) - EPOCH) / _DAY
    lowered = text.lower()
    match = next(filter(None, (form.fullmatch(lowered) for form in _FORMS)), None)
    if match is None:
        return math.nan
    parts = match.groupdict()
    if "first" in parts:
        places = dict(zip(order, (parts["first"], parts["middle"], parts["last"]), strict=True))
        parts |= {"year": places["y"], "month": places["m"], "day": places["d"]}
    try:
        return (_day(parts) + _time(parts) - EPOCH) / _DAY
    except (ValueError, OverflowError):
        return math.nan


def _day(parts: dict[str, str]) -> datetime:
    year = int(parts["year"])
    if len(parts["year"]) <= 2:
        year += 2000 if year < 50 else 1900
    return datetime(year, _MONTHS.get(parts["month"]) or int(parts["month"]), int(parts["day"]))


def _time(parts: dict[str, str]) -> timedelta:
    if parts["hour"] is None:
        return timedelta()
    hour, minute = int(parts["hour"]), int(parts["minute"])
    if hour > 24 or minute > 59:
        raise ValueError("not a time of day")
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    if zone := parts["zone"]:
        hour -= int(zone)
        minute -= int(zone[0] + (parts["zone_minute"] or "0"))
    second = float((parts["second"] or "0").replace(",", "."))
    return timedelta(hours=hour, minutes=minute, seconds=second)


def is_date(text: str) -> bool:
    """Whether `text` is a date in any order of day, month and year."""
    return any(not math.isnan(parse_date(text, order)) for order in ORDER_NAMES)


def depends_on_order(text: str) -> bool:
    """Whether `text` is one date with the day first, and another with the month first."""
    return not text[:4].isdigit() and abs(parse_date(text, "dmy") - parse_date(text, "mdy")) > 0


def may_start_with_year(texts: Iterable[str]) -> bool:
    """Whether dates such as 24-01-15 all make sense with a two-digit year first."""
    found = [text for text in islice(texts, 200) if is_date(text)]
    return bool(found) and all(
        _THREE_PAIRS.match(text) and not math.isnan(parse_date(text, "ymd")) for text in found
    )


def date_order(texts: Iterable[str]) -> DateOrder | None:
    """Return the order under which more of the texts are dates, if there is one."""
    lead = sum(
        math.isnan(parse_date(text, "mdy")) - math.isnan(parse_date(text, "dmy"))
        for text in texts
        if not text[:4].isdigit()
    )
    return None if lead == 0 else "dmy" if lead > 0 else "mdy"


def number_as_date(number: float) -> float:
    """Read 20240131 or a spreadsheet's serial number as a date, or else return NaN."""
    if 10_000 <= number < 100_000:
        return number - _SERIAL_OF_1970
    digits = f"{number:.0f}"
    return parse_date(f"{digits[:4]}-{digits[4:6]}-{digits[6:]}") if len(digits) == 8 else math.nan
