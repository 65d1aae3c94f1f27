"""A table in memory, and which spellings of its names and categories mean the same."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, Self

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


@dataclass(frozen=True, eq=False)
class Column:
    """One column, whose `values` are `(rows,)`.

    Numbers and dates (days since 1970) are finite float64, with NaN for a missing cell. Text is
    int32 positions in `names`, with -1 for a missing cell. `date_order` is the order in which dates
    were read, where that made a difference.
    """

    kind: Literal["number", "date", "text"]
    values: NDArray[Any]
    names: tuple[str, ...] = ()
    date_order: DateOrder | None = None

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
        return type(self)(self.kind, self.values[rows], self.names, self.date_order)

    def as_text(self) -> "Column":
        """Return the column as text, in which `1` and `1.0` are one category."""
        if self.kind == "text":
            return self
        present = ~self.missing
        distinct, positions = np.unique(self.values[present], return_inverse=True)
        codes = np.full(len(self.values), -1, dtype=np.int32)
        codes[present] = positions
        spell = format_date if self.kind == "date" else format_number
        return Column("text", codes, tuple(map(spell, distinct)))

    def cells(self) -> list[str | None]:
        """Return every cell as text, or None where it is missing."""
        text = self.as_text()
        names = [*text.names, None]
        return [names[code] for code in text.values.tolist()]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length. `source` names them in messages; `notes` say what was guessed.

    Labelled rows have `keys`, `(rows,)`. Those with the same key may be one person's.
    """

    source: str
    columns: Mapping[str, Column]
    notes: tuple[str, ...] = ()
    keys: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))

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


def key_for(names: Iterable[str]) -> Callable[[str], str]:
    """Return the function under which spellings of these categories coincide."""
    return yes_no_key if is_yes_no(names) else category_key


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
    if tuple(classes) == ("false", "true"):
        return np.array([False, True])
    numbers = [number for number in map(as_number, classes) if number is not None]
    if len(numbers) < len(classes):
        return np.array(classes, dtype=object)
    return np.array(numbers, dtype=int if all(map(float.is_integer, numbers)) else float)


def _natural_order(key: str) -> tuple[bool, float, str]:
    number = as_number(key)
    return number is None, number or 0.0, key
