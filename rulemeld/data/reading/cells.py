"""A table whose layout is known and whose columns have no type yet."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.errors import InputError
from rulemeld.logic.table import MAX_CELLS, MAX_COLUMNS, MAX_ROWS, format_number

Cell = str | float
Mask = NDArray[np.bool_]

_PADDING = re.compile(
    r"^[\s\x00\x1a\u200b\ufeff]+|(?<![\s\x00\x1a\u200b\ufeff])[\s\x00\x1a\u200b\ufeff]+$"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def spell(cell: Cell) -> str:
    """Return a cell as text, without padding, visible or not."""
    if not isinstance(cell, str):
        return format_number(cell)
    text = cell.strip()
    if text.startswith('="') and text.endswith('"'):  # how exports keep Excel off leading zeros
        text = text[2:-1]
    return text if text.isprintable() else _PADDING.sub("", _COLOUR.sub("", text))


def as_cell(value: Any) -> Cell:
    """Return a Python value as a number or as text."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | float):
        return value
    if isinstance(value, int) and abs(value) <= 2**53:
        return float(value)
    return value.isoformat() if isinstance(value, date | time) else str(value)


@dataclass(frozen=True)
class Cells:
    """One column. Each distinct text is kept once, so that it is parsed once.

    A code of -1 marks a cell that is not text: its value is in `numbers`, or else it is empty.
    """

    spellings: list[str]
    codes: NDArray[np.int32]
    numbers: NDArray[np.float64] | None = None
    holds_dates: bool = False

    @classmethod
    def of_numbers(cls, numbers: NDArray[np.float64], holds_dates: bool = False) -> "Cells":
        """A column without text, from `(rows,)` numbers with NaN for an empty cell."""
        return cls([], np.broadcast_to(np.int32(-1), len(numbers)), numbers, holds_dates)

    def spread(self, per_spelling: Sequence[Any] | NDArray[Any], otherwise: Any) -> NDArray[Any]:
        """Turn one value for each spelling into one for each row."""
        return np.append(np.asarray(per_spelling, type(otherwise)), otherwise)[self.codes]

    def where(self, test: Callable[[str], object]) -> Mask:
        """The `(rows,)` mask of the text cells that pass `test`."""
        return self.spread([bool(test(text)) for text in self.spellings], False)

    def filled(self) -> Mask:
        """The `(rows,)` mask of the cells that are not empty."""
        text = self.codes >= 0
        return text if self.numbers is None else text | ~np.isnan(self.numbers)

    def counts(self) -> NDArray[np.intp]:
        """How many rows have each spelling: `(spellings,)`."""
        return np.bincount(self.codes + 1, minlength=len(self.spellings) + 1)[1:]

    def at(self, row: int) -> str:
        """One cell as text, which is "" for an empty one."""
        if self.codes[row] >= 0:
            return self.spellings[self.codes[row]]
        return (
            "" if self.numbers is None or np.isnan(self.numbers[row]) else spell(self.numbers[row])
        )

    def take(self, rows: Mask) -> "Cells":
        """Keep only these rows, and the spellings that they use."""
        numbers = None if self.numbers is None else self.numbers[rows]
        return Cells(self.spellings, self.codes[rows], numbers, self.holds_dates).compact()

    def blank(self, rows: Mask) -> "Cells":
        """Empty the cells of these rows, which keep their places."""
        if not rows.any():
            return self
        numbers = None if self.numbers is None else np.where(rows, np.nan, self.numbers)
        codes = np.where(rows, np.int32(-1), self.codes)
        return Cells(self.spellings, codes, numbers, self.holds_dates).compact()

    def compact(self) -> "Cells":
        """Forget the spellings that no row has."""
        used = self.counts() > 0
        if used.all():
            return self
        spellings = [text for text, kept in zip(self.spellings, used, strict=True) if kept]
        codes = self.spread(np.cumsum(used) - 1, np.int32(-1))
        return Cells(spellings, codes, self.numbers, self.holds_dates)


class CellCollector:
    """Builds one column from batches of rows."""

    def __init__(self) -> None:
        self._codes_by_spelling: dict[str, int] = {"": -1}
        self._batches: list[tuple[NDArray[np.int32], NDArray[np.float64] | None]] = []

    def add(self, cells: Sequence[Cell]) -> None:
        """Add a batch of texts and numbers, one for each row."""
        positions: dict[Cell, int] = defaultdict(itertools.count().__next__)
        rows = np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells))
        if all(isinstance(cell, str) for cell in positions):
            self.add_encoded(positions, rows)
            return
        numbers = np.array([np.nan if isinstance(cell, str) else cell for cell in positions])
        texts = [cell if isinstance(cell, str) else "" for cell in positions]
        self.add_encoded(texts, rows, numbers[rows].astype(np.float64))

    def add_encoded(
        self, texts: Iterable[Cell], rows: NDArray[Any], numbers: NDArray[np.float64] | None = None
    ) -> None:
        """Add a batch whose rows are positions in `texts`, or -1."""
        known = self._codes_by_spelling
        codes = [known.setdefault(spell(text), len(known) - 1) for text in texts]
        self._batches.append((np.array([*codes, -1], np.int32)[rows], numbers))

    def finish(self) -> Cells:
        """Join the batches into a column, and let go of them."""
        batches, self._batches = self._batches, []
        spellings = list(self._codes_by_spelling)[1:]
        numbers = None
        if any(values is not None for _, values in batches):
            numbers = np.concatenate(
                [np.full(len(codes), np.nan) if v is None else v for codes, v in batches]
            )
            if not spellings:
                return Cells.of_numbers(numbers)
        codes = np.concatenate([np.empty(0, np.int32), *(codes for codes, _ in batches)])
        return Cells(spellings, codes, numbers)


@dataclass
class RawTable:
    """`lines` holds each row's place in the source, which messages count in `unit`s."""

    source: str
    columns: dict[str, Cells] = field(default_factory=dict)
    lines: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    unit: str = "line"
    notes: list[str] = field(default_factory=list)
    separator: str | None = None
    decimal: str | None = None
    too_short: frozenset[int] = frozenset()
    too_long: frozenset[int] = frozenset()

    def place(self, rows: Mask) -> str:
        """Say where these rows are in the source, as in `lines 3, 8`."""
        return name_places(self.lines[rows], self.unit)


def name_places(lines: Sequence[int] | NDArray[Any], unit: str) -> str:
    """Return `line 3`, `lines 3, 8` or `lines 3, 8, 9, 12, 20 and 40 more`."""
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"{unit}{'s' if len(lines) > 1 else ''} {', '.join(map(str, lines[:5]))}{more}"


def check_size(source: str, rows: int, columns: int) -> None:
    """Refuse a table beyond the limits."""
    for count, limit, what, fix in (
        (columns, MAX_COLUMNS, "columns", "Keep the columns that matter."),
        (rows, MAX_ROWS, "rows", "Take a sample of the rows."),
        (rows * columns, MAX_CELLS, "cells", "Take a sample of the rows, or fewer columns."),
    ):
        if count > limit:
            raise InputError(f"{source} has more than the limit of {limit:,} {what}. {fix}")


def unique_names(names: Sequence[str], notes: list[str]) -> list[str]:
    """Name a nameless column after its position, and number the repeats of a name."""
    given, result = set(names), dict[str, None]()
    for position, name in enumerate(names, 1):
        base = chosen = name or f"c{position}"
        copy = 1
        while chosen in result or (chosen != name and chosen in given):
            copy += 1
            chosen = f"{base}_{copy}"
        if name and chosen != name:
            notes.append(f"column {position} repeats the name {name!r}, and is called {chosen!r}")
        result[chosen] = None
    return list(result)
