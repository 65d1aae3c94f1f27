"""A table in memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rulemeld.errors import InputError, suggest
from rulemeld.logic.spelling import format_clock, format_date, format_number, name_key

DateOrder = Literal["dmy", "mdy", "ymd"]

# The largest input that is accepted. Each limit lies well above what studies bring.
MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 1_000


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
