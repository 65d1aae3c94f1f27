"""A table whose layout is known and whose columns have no type yet."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rulemeld.errors import InputError
from rulemeld.logic.spelling import format_number
from rulemeld.logic.table import MAX_CELLS, MAX_COLUMNS, MAX_ROWS, Column
from rulemeld.settings.tables import ReadingSettings

Mask = NDArray[np.bool_]
Values = NDArray[np.float64]

EMPTY = np.int32(-1)  # the code of an empty cell
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}$")
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\u200b\ufeff"
_FIRST_CELLS = 2000  # by which it is judged whether a column's cells recur


def matching(texts: pa.Array, pattern: str) -> Mask:
    """The mask of the texts in which a regular expression is found."""
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def signs_in(texts: pa.Array, signs: bytes) -> bytes:
    """Those of these bytes that any text has, which is far quicker to find than a pattern."""
    return bytes(filter(bytes(texts.buffers()[2] or b"").__contains__, signs))


def spread(per_spelling: Any, codes: NDArray[Any], otherwise: Any = np.nan) -> NDArray[Any]:
    """Turn one value for each spelling into one for each code, and `otherwise` for `EMPTY`."""
    return np.append(np.asarray(per_spelling, type(otherwise)), otherwise).take(codes)


def tidy(texts: pa.Array) -> pa.Array:
    """Take off padding, colour codes, and the `="007"` that keeps Excel off leading zeros."""
    if np.frombuffer(texts.buffers()[2] or b"", np.int8).min(initial=127) > ord('"'):
        return texts  # ASCII without a space or a quotation mark, as numbers are
    texts = pc.utf8_trim(texts, _PADDING)
    if signs_in(texts, b'\x1b"'):
        return pc.replace_substring_regex(texts, r'^="\s*(.*?)\s*"$|\x1b\[[0-9;]*m', r"\1")
    return texts


@dataclass(frozen=True)
class Cells:
    """One column of text. `codes`, `(rows,)`, are places in `spellings`, or `EMPTY`.

    Spellings that recur are mostly kept once, and so parsed once. With `has_numbers`, the file
    stored some cells as numbers, which are spelt with a point.
    """

    spellings: pa.Array
    codes: NDArray[np.int32]
    has_numbers: bool = False

    @classmethod
    def of_texts(cls, texts: pa.Array) -> "Cells":
        """From strings, among which a null is an empty cell too."""
        texts = texts.fill_null("")
        if len(texts) <= _FIRST_CELLS or len(texts[:_FIRST_CELLS].unique()) < 0.75 * _FIRST_CELLS:
            encoded = texts.dictionary_encode()
            cells = cls(tidy(encoded.dictionary), encoded.indices.to_numpy())
            return cells._only(pc.binary_length(cells.spellings).to_numpy() > 0)
        # Most differ, so each row keeps its own. Empty ones go without copying the others.
        texts, codes = tidy(texts), np.full(len(texts), EMPTY)
        offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
        filled = np.flatnonzero(offsets[1:] > offsets[:-1])
        codes[filled] = np.arange(len(filled))
        kept = pa.py_buffer(np.append(offsets[filled], offsets[-1]))
        return cls(pa.StringArray.from_buffers(len(filled), kept, texts.buffers()[2]), codes)

    @classmethod
    def of_values(cls, values: Sequence[Any]) -> "Cells":
        """From Python values of any types, with None for an empty cell."""
        types = set(map(type, values))
        if float in types and any(type(own) is str and _THOUSANDS.match(own) for own in values):
            # Such text hangs on the decimal mark, and the stored numbers beside it must not.
            return cls.of_values([f"{v:.16e}" if type(v) is float else v for v in values])
        cells = cls.of_texts(pa.array(map(_spell, values), pa.string()))
        return replace(cells, has_numbers=bool(types & {int, float}))

    @classmethod
    def of(cls, column: "Column | Cells") -> "Cells":
        """From a column that may have a type already."""
        if isinstance(column, Cells):
            return column
        text = column.as_text()
        return cls(pa.array(text.names, pa.string()), text.values, column.kind == "number")

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """How many rows have each spelling: `(spellings,)`."""
        return np.bincount(self.codes + 1, minlength=len(self.spellings) + 1)[1:]

    def sample(self, size: int = 200) -> list[str]:
        """An even sample of the spellings."""
        return self.spellings[:: 1 + len(self.spellings) // size].to_pylist()

    def rows(self, spellings: Mask) -> Mask:
        """The `(rows,)` mask of the cells that have these spellings."""
        if not spellings.any():
            return np.zeros(len(self.codes), bool)
        return spread(spellings, self.codes, False)

    def passing(self, among: Mask, test: Callable[[str], object]) -> Mask:
        """The `(spellings,)` mask of those `among` the spellings that pass a test."""
        passed = among.copy()
        passed[among] = [bool(test(text)) for text in self.spellings.filter(among).to_pylist()]
        return passed

    def at(self, row: Any) -> str:
        """One cell, which is "" if it is empty."""
        return self.spellings[int(self.codes[row])].as_py() if self.codes[row] >= 0 else ""

    def with_codes(self, codes: NDArray[np.int32]) -> "Cells":
        """Other rows, without the spellings that none of them has."""
        other = replace(self, codes=codes)
        return other._only(other.counts > 0)

    def blank(self, rows: Mask) -> "Cells":
        """Empty the cells of these rows, which keep their places."""
        return self.with_codes(np.where(rows, EMPTY, self.codes)) if rows.any() else self

    def _only(self, kept: Mask) -> "Cells":
        if kept.all():
            return self
        codes = spread(kept.cumsum() * kept - 1, self.codes, EMPTY)
        return Cells(self.spellings.filter(kept), codes, self.has_numbers)

    def as_column(self, names: Sequence[str | None] | None = None) -> Column:
        """Return categories, in which each spelling may have another name, or None for missing."""
        merged = Column.of_text(self.spellings.to_pylist() if names is None else names)
        return Column("text", spread(merged.values, self.codes, EMPTY), merged.names)


def _spell(value: Any) -> str:
    if isinstance(value, float):
        return format_number(value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


@dataclass
class RawTable:
    """A table while it is read. `expected` are the `name_key`s of columns that the caller knows.

    With `every_row` it is to be predicted, by rules that know `categories`. A column that the
    file stored as numbers or dates has its type already, and `declared` is what the file says of
    it. `lines`, `(rows,)`, are places in the source, which messages count in `unit`s. `excess`,
    `(rows,)`, is how many cells a row has too many, or too few. In one that `overflows`, those
    beyond the last column are not all empty.
    """

    reading: ReadingSettings
    expected: set[str]
    categories: set[Any]
    every_row: bool
    source: str = "the DataFrame"
    columns: dict[str, Cells | Column] = field(default_factory=dict)
    declared: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unit: str = "row"
    separator: str | None = None
    lines: NDArray[np.int64] = field(init=False)
    excess: NDArray[np.int64] = field(init=False)
    overflows: Mask = field(init=False)

    def number_rows(self, count: int, first: int = 1) -> None:
        """Start with so many whole rows, one after another."""
        self.lines, self.excess = np.arange(count) + first, np.zeros(count, np.int64)
        self.overflows = np.zeros(count, bool)

    def check_size(self, rows: int, columns: int) -> None:
        """Refuse a table beyond the limits."""
        for count, limit, what in (
            (columns, MAX_COLUMNS, "columns. Keep the columns that matter"),
            (rows, MAX_ROWS, "rows. Take a sample of the rows"),
            (rows * columns, MAX_CELLS, "cells. Take a sample of the rows, or fewer columns"),
        ):
            if count > limit:
                raise InputError(f"{self.source} has more than the limit of {limit:,} {what}.")

    def unique_names(self, headings: Sequence[str]) -> list[str]:
        """Name a nameless column after its position, and number the repeats of a name."""
        names = [" ".join(heading.strip(_PADDING).split()) for heading in headings]
        given, unique = set(names), dict[str, None]()
        for position, name in enumerate(names, 1):
            base = chosen = name or f"c{position}"
            copy = 1
            while chosen in unique or (chosen != name and chosen in given):
                copy += 1
                chosen = f"{base}_{copy}"
            if name and chosen != name:
                note = f"column {position} repeats the name {name!r}, and is called {chosen!r}"
                self.notes.append(note)
            unique[chosen] = None
        return list(unique)

    def place(self, rows: Mask) -> str:
        """Say where these rows are in the source."""
        return name_places(self.lines[rows], self.unit)

    def quote(self, name: str, rows: Mask) -> str:
        """Say where these cells are, and what the first holds."""
        first = Cells.of(self.columns[name]).at(rows.argmax())
        return f"{self.place(rows)}, column {name!r}: {first[:40]!r}"

    def report(self, problem: str, remedy: str) -> None:
        """Note what is done about a malformed row or cell, unless the user wants an error."""
        if self.reading.malformed == "error":
            way_on = "Correct the file, or use --malformed warn."
            raise InputError(f"{self.source}, {problem}. {way_on}")
        self.notes.append(f"{problem}; {remedy}")


def name_places(lines: Sequence[Any] | NDArray[Any], unit: str) -> str:
    """Return `line 3`, `lines 3, 8` or `lines 3, 8, 9, 12, 20 and 40 more`."""
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"{unit}{'s' if len(lines) > 1 else ''} {', '.join(map(str, lines[:5]))}{more}"
