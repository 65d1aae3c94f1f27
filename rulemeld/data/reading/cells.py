"""A table whose layout is known and whose columns have no type yet."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rulemeld.errors import InputError
from rulemeld.logic.table import MAX_CELLS, MAX_COLUMNS, MAX_ROWS, Column, format_number
from rulemeld.logic.vocabulary import Feature

Mask = NDArray[np.bool_]
Values = NDArray[np.float64]

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}$")
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\u200b\ufeff"


class Wanted(NamedTuple):
    """What the caller knows of a table, and wants from it: see `read_table`."""

    names: Sequence[str]
    features: Sequence[Feature]
    by_model: bool
    every_row: bool


def matching(texts: pa.Array, pattern: str) -> Mask:
    """The mask of the texts in which a regular expression is found."""
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def held(texts: pa.Array, characters: str) -> str:
    """Those of these bytes that any text may have, which is far quicker to find than a pattern."""
    used = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    span = range(used.min(initial=255), int(used.max(initial=0)) + 1)
    return "".join(own for own in characters if ord(own) in span and (used == ord(own)).any())


def spread(per_spelling: Any, codes: NDArray[Any], otherwise: Any) -> NDArray[Any]:
    """Turn one value for each spelling into one for each code, and `otherwise` for -1."""
    return np.append(np.asarray(per_spelling, type(otherwise)), otherwise).take(codes)


def tidy(texts: pa.Array) -> pa.Array:
    """Take off padding, colour codes, and the `="007"` that keeps Excel off leading zeros."""
    if np.frombuffer(texts.buffers()[2] or b"", np.int8).min(initial=127) > ord('"'):
        return texts
    texts = pc.utf8_trim(texts, _PADDING)
    if held(texts, '\x1b"'):
        texts = pc.replace_substring_regex(texts, r'^="\s*(.*?)\s*"$|\x1b\[[0-9;]*m', r"\1")
    return texts


@dataclass(frozen=True)
class Cells:
    """One column of text. `codes` are each row's place in `spellings`, or -1 for an empty cell.

    Spellings that recur are mostly kept once, and so parsed once. With `has_numbers`, the file
    stored some cells as numbers, which are spelt with a point.
    """

    spellings: pa.Array
    codes: NDArray[np.int32]
    has_numbers: bool = False

    @classmethod
    def of_texts(cls, texts: pa.Array) -> "Cells":
        """From strings, among which a null is an empty cell too."""
        if len(texts) <= 2000 or len(pc.unique(texts[:2000])) < 1500:
            encoded = texts.dictionary_encode()
            own = cls(tidy(encoded.dictionary), encoded.indices.fill_null(-1).to_numpy())
            return own._only(pc.binary_length(own.spellings).to_numpy() > 0)
        # Most differ, so each row keeps its own. Empty ones go without copying the others.
        texts = tidy(texts.fill_null(""))
        offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
        is_filled = offsets[1:] > offsets[:-1]
        kept = pa.py_buffer(offsets[np.append(is_filled, True)])
        spellings = pa.StringArray.from_buffers(int(is_filled.sum()), kept, texts.buffers()[2])
        codes = np.full(len(texts), -1, np.int32)
        codes[is_filled] = np.arange(len(spellings), dtype=np.int32)
        return cls(spellings, codes)

    @classmethod
    def of_values(cls, values: Sequence[Any]) -> "Cells":
        """From Python values of any types, with None for an empty cell."""
        kinds, texts = set(map(type, values)), [_spell(own) for own in values]
        if float in kinds and any(type(own) is str and _THOUSANDS.match(own) for own in values):
            # Such text hangs on the decimal mark, and the stored numbers beside it must not.
            return cls.of_values([f"{v:.16e}" if type(v) is float else v for v in values])
        cells = cls.of_texts(pa.array(texts, pa.string()))
        return replace(cells, has_numbers=bool(kinds & {int, float}))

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
        is_any = spellings.any()
        return spread(spellings, self.codes, False) if is_any else np.zeros(len(self.codes), bool)

    def test(self, among: Mask, test: Callable[[str], object]) -> Mask:
        """Those of these spellings that pass a test."""
        passed = among.copy()
        if among.any():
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
        return self.with_codes(np.where(rows, np.int32(-1), self.codes)) if rows.any() else self

    def _only(self, kept: Mask) -> "Cells":
        if kept.all():
            return self
        codes = spread(kept.cumsum() * kept - 1, self.codes, np.int32(-1))
        return Cells(self.spellings.filter(kept), codes, self.has_numbers)

    def as_column(self, names: Sequence[str | None] | None = None) -> Column:
        """Return categories, in which each spelling may have another name, or None for missing."""
        merged = Column.of_text(self.spellings.to_pylist() if names is None else names)
        return Column("text", spread(merged.values, self.codes, np.int32(-1)), merged.names)


def _spell(value: Any) -> str | None:
    if isinstance(value, float):
        return format_number(value)
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


@dataclass
class RawTable:
    """`lines` holds each row's place in the source, which messages count in `unit`s.

    A column that the file stored as numbers or dates has its type already. `declared` holds what
    the file says of its columns. `excess` is how many cells each row has too many, or too few.
    """

    source: str
    columns: dict[str, Cells | Column] = field(default_factory=dict)
    lines: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    unit: str = "row"
    notes: list[str] = field(default_factory=list)
    declared: dict[str, dict[str, Any]] = field(default_factory=dict)
    separator: str | None = None
    excess: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def place(self, rows: Mask) -> str:
        """Say where these rows are in the source."""
        return name_places(self.lines[rows], self.unit)

    def quote(self, name: str, rows: Mask) -> str:
        """Say where these cells are, and what the first holds."""
        first = Cells.of(self.columns[name]).at(rows.argmax())
        return f"{self.place(rows)}, column {name!r}: {first[:40]!r}"


def name_places(lines: Sequence[Any] | NDArray[Any], unit: str) -> str:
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
