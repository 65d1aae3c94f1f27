"""How values are written, and which spellings of a name or a category mean the same."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

YES = frozenset({"yes", "y", "true", "t", "1", "checked", "ja", "oui", "si", "sí", "wahr", "vrai"})
NO = frozenset({"no", "n", "false", "f", "0", "unchecked", "nein", "non", "falsch", "faux"})

EPOCH = datetime(1970, 1, 1)
_YEAR_1, _END_OF_YEAR_9999 = -62_135_596_800, 253_402_300_799  # in seconds from EPOCH


def format_number(value: float) -> str:
    """Print a number so that it reads back exactly, and a whole number without `.0`."""
    value = float(value)
    return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)


def format_date(days: float) -> str:
    """Print days since 1970 in ISO form, with the time only where there is one."""
    milliseconds = round(1000 * min(max(days * 86400, _YEAR_1), _END_OF_YEAR_9999))
    text = (EPOCH + timedelta(milliseconds=milliseconds)).isoformat(timespec="milliseconds")
    return text.removesuffix(".000").removesuffix("T00:00:00")


def format_clock(minutes: float) -> str:
    """Print a time of day or a duration as `08:30`, `08:30:15` or `3 days 08:30`."""
    elapsed = timedelta(minutes=min(abs(minutes), 1e11))
    clock = (datetime.min + elapsed % timedelta(1)).time().isoformat(timespec="microseconds")
    days = f"{elapsed.days} day{'s' * (elapsed.days > 1)} " * bool(elapsed.days)
    return "-" * (minutes < 0) + days + clock.rstrip("0").rstrip(".").removesuffix(":00")


def parse_clock(text: str) -> float:
    """Read what `format_clock` prints, as minutes, or raise ValueError."""
    found = re.fullmatch(
        r"(-?)(?:(\d{1,8}) days? )?(\d{1,8}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", text
    )
    if not found:
        raise ValueError(text)
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[1:])
    elapsed = timedelta(days, seconds, minutes=minutes, hours=hours)
    return elapsed / timedelta(minutes=-1 if found[1] else 1)


def text_key(text: str) -> str:
    """Return what two spellings of one category share: case and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def name_key(name: str) -> str:
    """Return what two spellings of one column name share."""
    return re.sub(r"[ _]", "", text_key(name))


def category_key(name: str) -> str:
    """Case, spacing and a full stop do not count, and `1.0` is `1`. Leading zeros mark a code."""
    key = text_key(name).rstrip(".")
    whole, point, fraction = key.partition(".")
    if point and whole.removeprefix("-").isdecimal() and not fraction.strip("0"):
        return whole
    return key


def yes_no_key(name: str) -> str:
    """Like `category_key`, but every word for yes gives `yes`, and likewise `no`."""
    key = category_key(name)
    if key in YES:
        return "yes"
    return "no" if key in NO else key


def is_yes_no(names: Iterable[str]) -> bool:
    """Whether the names are nothing but spellings of yes and no."""
    keys = set(map(category_key, names))
    if keys >= {"f", "n"} or keys >= {"t", "y"}:
        return False  # single letters that are codes for something else
    return keys <= YES | NO


def twin_key(*sites: Iterable[str], exact: bool = False) -> Callable[[str], str]:
    """Like `category_key`, but spellings that one site has side by side may stay apart.

    They do where they are plainly no slip, as `Aa` and `AA`, `B` and `B.`, or `2.0` and `2.00`.
    With `exact`, the names are categories already, and all stay apart.
    """
    twins, stopped = set(), set()
    for names in sites:
        spellings: dict[str, set[str]] = {}
        for name in names:
            spellings.setdefault(category_key(name), set()).add(name)
        for key, own in spellings.items():
            if len(own) > 1 and (exact or _differ(key, own)):
                if len(set(map(_spelling, own))) > 1:
                    twins.add(key)
                if key.isalpha() and len(key) < 3 and len({name[-1] == "." for name in own}) > 1:
                    stopped.add(key)

    def found(name: str) -> str:
        key = category_key(name)
        stop = "." * (key in stopped and name.endswith("."))
        return f"{key} {_spelling(name)}{stop}\0" if key in twins or key in stopped else key

    return found


def _spelling(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).rstrip(".")


def _differ(key: str, spellings: set[str]) -> bool:
    """The case of a word is an accident of typing. That of a short code or an allele is not."""
    letters = "".join(filter(str.isalpha, key))
    if not letters:
        return sum("." in name for name in spellings) > 1
    are_alleles = letters[::2] == letters[1::2]
    return are_alleles or (len(letters) < 3 and key not in ("no", "ja", "si", "sí"))


def key_for(*sites: Iterable[str], exact: bool = False) -> Callable[[str], str]:
    """Return the function under which spellings of these categories, at each site, coincide."""
    lists = list(map(list, sites))
    names = [name for site in lists for name in site]
    return yes_no_key if is_yes_no(names) else twin_key(*lists, exact=exact)


def distinct_names(spellings: Iterable[str], key: Callable[[str], str]) -> tuple[str, ...]:
    """Pick one spelling per category, and sort numbers by value and words by alphabet."""
    chosen: dict[str, str] = {}
    for name in sorted(set(spellings), key=lambda n: (n[:1].isdigit(), n.isupper(), len(n), n)):
        chosen.setdefault(key(name), name)
    return tuple(chosen[found] for found in sorted(chosen, key=_natural_order))


def as_number(name: str) -> float | None:
    """Return the number of which `name` is the plain spelling, if there is one."""
    try:
        return float(name) if format_number(float(name)) == name != "nan" else None
    except ValueError:
        return None


def as_labels(classes: Sequence[str]) -> NDArray[Any]:
    """Return the classes as Python users gave them: as numbers or Booleans, if all are."""
    if tuple(map(str.lower, classes)) == ("false", "true"):
        return np.array([False, True])
    numbers = [number for number in map(as_number, classes) if number is not None]
    if len(numbers) < len(classes):
        return np.array(classes, dtype=object)
    return np.array(numbers, dtype=int if all(map(float.is_integer, numbers)) else float)


def _natural_order(key: str) -> tuple[bool, float, str]:
    number = as_number(key)
    return number is None, number or 0.0, key
