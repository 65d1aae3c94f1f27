"""A table in memory, and which spellings of its names and categories mean the same."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rulemeld.errors import InputError, suggest

DateOrder = Literal["dmy", "mdy", "ymd"]

# The largest input that is accepted. Each limit lies well above what studies bring.
MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 1_000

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


@dataclass(frozen=True)
class Style:
    """How a column was written, where that made a difference to its values.

    Two digits were a year up to `last_year`. With `clock`, numbers are the minutes of times or
    durations. `order` lists the categories from low to high, where the file declared that.
    """

    decimal: Literal[".", ","] | None = None
    date_order: DateOrder | None = None
    last_year: int | None = None
    clock: bool = False
    order: tuple[str, ...] = ()

    def __str__(self) -> str:
        words = {
            f"with the decimal mark {self.decimal!r}": self.decimal,
            f"in the order {self.date_order}": self.date_order,
            f"with two-digit years up to {self.last_year}": self.last_year,
            "as times": self.clock,
            "as ordered categories": self.order,
        }
        return ", ".join(phrase for phrase, holds in words.items() if holds)


def common_style(styles: Iterable[Style]) -> Style:
    """Keep each habit on which all that have one agree."""
    found = zip(*(vars(style).values() for style in (Style(), *styles)), strict=True)
    return Style(*(max(seen, key=bool) if len(set(seen)) == 2 else seen[0] for seen in found))


@dataclass(frozen=True, eq=False)
class Column:
    """One column, whose `values` are `(rows,)`.

    Numbers and dates (days since 1970) are finite float64, with NaN for a missing cell. Text is
    int32 positions in `names`, with -1 for a missing cell.
    """

    kind: Literal["number", "date", "text"]
    values: NDArray[Any]
    names: tuple[str, ...] = ()
    style: Style = Style()

    @classmethod
    def of_numbers(cls, values: Sequence[float | None] | NDArray[Any]) -> "Column":
        """None and NaN become missing cells."""
        return cls("number", np.asarray(values, dtype=np.float64))

    @classmethod
    def of_text(cls, cells: Iterable[str | None]) -> "Column":
        """None becomes a missing cell. Names are numbered as they first appear."""
        codes: dict[str, int] = {}
        values = [-1 if cell is None else codes.setdefault(cell, len(codes)) for cell in cells]
        return cls("text", np.array(values, dtype=np.int32), tuple(codes))

    @property
    def missing(self) -> NDArray[np.bool_]:
        """The `(rows,)` mask of the empty cells."""
        return self.values < 0 if self.kind == "text" else np.isnan(self.values)

    def take(self, rows: NDArray[Any]) -> Self:
        """Keep the rows of a mask or of a list of positions. Unused names stay."""
        return type(self)(self.kind, self.values[rows], self.names, self.style)

    def as_text(self) -> "Column":
        """Return the column as text, in which `1` and `1.0` are one category."""
        if self.kind == "text":
            return self
        present = ~self.missing
        distinct, positions = np.unique(self.values[present], return_inverse=True)
        codes = np.full(len(self.values), -1, dtype=np.int32)
        codes[present] = positions
        spell: Callable[[float], str] = format_clock if self.style.clock else format_number
        spell = format_date if self.kind == "date" else spell
        return Column("text", codes, tuple(map(spell, distinct.tolist())))

    def cells(self) -> list[str | None]:
        """Return every cell as text, or None where it is missing."""
        text = self.as_text()
        names = [*text.names, None]
        return [names[code] for code in text.values.tolist()]


class Doubt(NamedTuple):
    """Another reading of a column, the cells in which it differs, and the flag that decides."""

    name: str
    rival: Column
    cells: str
    flag: str


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. `source` names them in messages; `notes` say what was guessed.

    Labelled rows have `keys`, `(rows,)`. Those with the same key may be one person's. A table
    as it is read may have `doubts`, columns that are `carried` just as they were written, and what
    its file has `declared` of each column.
    """

    source: str
    columns: Mapping[str, Column]
    notes: tuple[str, ...] = ()
    keys: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    doubts: tuple[Doubt, ...] = ()
    carried: Mapping[str, Column] = field(default_factory=dict)
    declared: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return next((len(column.values) for column in self.columns.values()), 0)

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(name_key(name), []).append(name)
        return names

    def find(self, name: str) -> str | None:
        """Return this table's spelling of a column name, if exactly one fits."""
        if name in self.columns:
            return name
        matches = self._names_by_key.get(name_key(name), [])
        return matches[0] if len(matches) == 1 else None

    def require(self, name: str, purpose: str = "column") -> str:
        """Like `find`, but a column that is not there is an error."""
        found = self.find(name)
        if found is None:
            raise InputError(
                f"{self.source} has no {purpose} {name!r}. {suggest(name, self.columns)}"
            )
        return found

    def take(self, rows: NDArray[Any]) -> Self:
        """Keep the rows of a mask or of a list of positions."""
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, keys=self.keys[rows] if self.keys.size else self.keys)

    def without(self, names: Iterable[str]) -> Self:
        """Leave out these columns, spelled exactly as here."""
        gone = set(names)
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in gone})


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
