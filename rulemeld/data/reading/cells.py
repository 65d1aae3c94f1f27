"""A table whose layout is known and whose columns have no type yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rulemeld.errors import InputError
from rulemeld.logic.table import MAX_CELLS, MAX_COLUMNS, MAX_ROWS, Column, format_number

Mask = NDArray[np.bool_]
Values = NDArray[np.float64]

MAX_CELL_LENGTH = 131_072
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\u200b\ufeff"


def matching(texts: pa.Array, pattern: str) -> Mask:
    """The mask of the texts in which a regular expression is found."""
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def spread(per_spelling: Any, codes: NDArray[Any], otherwise: Any) -> NDArray[Any]:
    """Turn one value for each spelling into one for each code, and `otherwise` for -1."""
    return np.append(np.asarray(per_spelling, type(otherwise)), otherwise)[codes]


def _tidy(texts: pa.Array) -> pa.Array:
    """Take off padding, colour codes, and the `="007"` that keeps Excel off leading zeros."""
    used = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    if used.min(initial=33) > 32 and used.max(initial=0) < 128 and not (used == 34).any():
        return texts
    texts = pc.utf8_trim(texts, _PADDING)
    if (used == 27).any() or (used == 34).any():
        texts = pc.replace_substring_regex(texts, r'^="(.*)"$|\x1b\[[0-9;]*m', r"\1")
    return pc.utf8_trim(texts, _PADDING)


@dataclass(frozen=True)
class Cells:
    """One column of text. `codes` are each row's place in `spellings`, or -1 for an empty cell.

    Spellings that recur are mostly kept once, and so parsed once. `stored` holds, for each
    spelling, the number that the file stored in place of text, or NaN.
    """

    spellings: pa.Array
    codes: NDArray[np.int32]
    stored: Values | None = None

    @classmethod
    def of_texts(cls, texts: pa.Array) -> "Cells":
        """From strings, or a dictionary of them."""
        is_varied = pa.types.is_string(texts.type) and len(pc.unique(texts[:2000])) > 1500
        if is_varied:
            spellings, codes = texts.fill_null(""), np.arange(len(texts), dtype=np.int32)
        else:
            encoded = texts.dictionary_encode()
            spellings, codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
        spellings = _tidy(spellings)
        is_empty = pc.binary_length(spellings).to_numpy() == 0
        codes = np.where(spread(is_empty, codes, True), np.int32(-1), codes).astype(np.int32)
        return cls(spellings, codes).compact()

    @classmethod
    def of_values(cls, values: Sequence[Any]) -> "Cells":
        """From Python values of any types, with None for an empty cell."""
        places: dict[tuple[str, bool], int] = {}
        codes = [places.setdefault(_spell(value), len(places)) for value in values]
        stored = np.array([float(text) if is_number else np.nan for text, is_number in places])
        texts = _tidy(pa.array([text for text, _ in places], pa.string()))
        own = cls(texts, np.array(codes, np.int32), np.where(np.isfinite(stored), stored, np.nan))
        return own.blank(spread(matching(texts, "^$"), own.codes, True))

    @classmethod
    def of_column(cls, column: Column) -> "Cells":
        """From a column that has a type already."""
        text = column.as_text()
        is_number = column.kind == "number" and not column.style.clock
        stored = np.unique(column.values[~column.missing]) if is_number else None
        return cls(pa.array(text.names, pa.string()), text.values, stored).compact()

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """How many rows have each spelling: `(spellings,)`."""
        return np.bincount(self.codes + 1, minlength=len(self.spellings) + 1)[1:]

    def sample(self, size: int = 200) -> list[str]:
        """An even sample of the spellings."""
        every = 1 + len(self.spellings) // size
        return self.spellings.take(np.arange(0, len(self.spellings), every)).to_pylist()

    def rows(self, spellings: Mask) -> Mask:
        """The `(rows,)` mask of the cells that have these spellings."""
        return spread(spellings, self.codes, False)

    def test(self, among: Mask, test: Callable[[str], object]) -> Mask:
        """Those of these spellings that pass a test."""
        passed = among.copy()
        passed[among] = [bool(test(text)) for text in self.spellings.filter(among).to_pylist()]
        return passed

    def at(self, row: Any) -> str:
        """One cell, which is "" if it is empty."""
        return self.spellings[int(self.codes[row])].as_py() if self.codes[row] >= 0 else ""

    def take(self, rows: Mask) -> "Cells":
        """Keep only these rows."""
        return Cells(self.spellings, self.codes[rows], self.stored).compact()

    def blank(self, rows: Mask) -> "Cells":
        """Empty the cells of these rows, which keep their places."""
        if not rows.any():
            return self
        codes = np.where(rows, np.int32(-1), self.codes)
        return Cells(self.spellings, codes, self.stored).compact()

    def compact(self) -> "Cells":
        """Forget the spellings that no row has."""
        used = np.zeros(len(self.spellings) + 1, bool)
        used[self.codes] = True
        if (used := used[:-1]).all():
            return self
        codes = spread(np.cumsum(used, dtype=np.int32) - 1, self.codes, np.int32(-1))
        stored = None if self.stored is None else self.stored[used]
        return Cells(self.spellings.filter(used), codes, stored)

    def as_column(self, names: Sequence[str | None] | None = None) -> Column:
        """Return categories, in which each spelling may have another name, or None for missing."""
        merged = Column.of_text(self.spellings.to_pylist() if names is None else names)
        return Column("text", spread(merged.values, self.codes, np.int32(-1)), merged.names)


def _spell(value: Any) -> tuple[str, bool]:
    """A value's text, and whether it is a number."""
    if isinstance(value, str) or value is None:
        return value or "", False
    if isinstance(value, bool):
        return str(value).lower(), False
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
        return format_number(value), True
    return value.isoformat() if isinstance(value, date | time) else str(value), False


def _no_rows() -> NDArray[np.int64]:
    return np.empty(0, np.int64)


@dataclass
class RawTable:
    """`lines` holds each row's place in the source, which messages count in `unit`s.

    A column that the file stored as numbers or dates has its type already. `declared` holds what
    the file says of its columns, in the codebook's keys.
    """

    source: str
    columns: dict[str, Cells | Column] = field(default_factory=dict)
    lines: NDArray[np.int64] = field(default_factory=_no_rows)
    unit: str = "row"
    notes: list[str] = field(default_factory=list)
    declared: dict[str, dict[str, Any]] = field(default_factory=dict)
    separator: str | None = None
    widths: NDArray[np.int64] = field(default_factory=_no_rows)  # each row's count of cells
    too_short: NDArray[np.int64] = field(default_factory=_no_rows)
    too_long: NDArray[np.int64] = field(default_factory=_no_rows)

    def cells(self, name: str) -> Cells:
        """A column as text."""
        own = self.columns[name]
        return own if isinstance(own, Cells) else Cells.of_column(own)

    def place(self, rows: Mask) -> str:
        """Say where these rows are in the source, as in `lines 3, 8`."""
        return name_places(self.lines[rows], self.unit)

    def quote(self, name: str, rows: Mask) -> str:
        """Say where these cells are, and what the first holds."""
        first = self.cells(name).at(int(rows.argmax()))
        return f"{self.place(rows)}, column {name!r}: {first[:40]!r}"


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
    names = [" ".join(name.strip(_PADDING).split()) for name in names]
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
