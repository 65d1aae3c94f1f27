"""The rows that rules are tried on. A set of rows is a Python integer with one bit for each row."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.metrics import Counts, cross_count
from rulemeld.logic.table import Table

_FEW_CELLS = 64  # so many counts are quicker taken from sets than from each row's position
Derived = TypeVar("Derived")


def pack(truth: NDArray[np.bool_]) -> int:
    """Turn a `(rows,)` mask into a set of rows."""
    return int.from_bytes(np.packbits(truth, bitorder="little").tobytes(), "little")


def unpack(row_sets: Sequence[int], rows: int) -> NDArray[np.bool_]:
    """Turn sets of rows into a `(sets, rows)` mask."""
    width = (rows + 7) // 8
    packed = np.frombuffer(b"".join(bits.to_bytes(width, "little") for bits in row_sets), np.uint8)
    lines = packed.reshape(len(row_sets), width)
    return np.unpackbits(lines, axis=1, count=rows, bitorder="little").view(np.bool_)


def split(covered: int, members: int) -> tuple[int, int]:
    """Count the covered rows among the members, and among the others."""
    hits = (covered & members).bit_count()
    return hits, covered.bit_count() - hits


class Rows:
    """A table spelled as the vocabulary spells it. `labels` is `(rows,)`, and zero if unknown.

    `people` numbers each row's person, if some have several.
    """

    def __init__(
        self, table: Table, labels: NDArray[np.integer] | None = None, classes: int = 0
    ) -> None:
        self.table = table
        self.size = len(table) if labels is None else len(labels)
        self.labels = np.zeros(self.size, np.intp) if labels is None else labels.astype(np.intp)
        self.classes = classes
        self.people: NDArray[np.intp] | None = None
        self.everything = (1 << self.size) - 1
        self._bits: dict[Condition, int] = {}
        self._derived: dict[Hashable, Any] = {}

    @cached_property
    def of_class(self) -> list[int]:
        """The set of rows of each class."""
        return [pack(self.labels == label) for label in range(self.classes)]

    def where(self, condition: Condition) -> int:
        """The set of rows on which a condition holds, which is worked out once."""
        bits = self._bits.get(condition)
        if bits is None:
            truth = condition.holds(self.table.columns[condition.column])
            bits = self._bits[condition] = pack(truth)
        return bits

    def truths(self, conditions: Sequence[Condition]) -> NDArray[np.bool_]:
        """The `(conditions, rows)` mask. Their sets are kept for `where`, and packed in one go."""
        truths = np.empty((len(conditions), self.size), np.bool_)
        for position, condition in enumerate(conditions):
            truths[position] = condition.holds(self.table.columns[condition.column])
        packed = np.packbits(truths, axis=1, bitorder="little")
        for condition, line in zip(conditions, packed, strict=True):
            self._bits[condition] = int.from_bytes(line.tobytes(), "little")
        return truths

    def matching(self, clause: Clause) -> int:
        """The set of rows on which all conditions hold; every row for an empty clause."""
        bits = self.everything
        for condition in clause:
            bits &= self.where(condition)
        return bits

    def matching_any(self, clauses: Iterable[Clause]) -> int:
        """The set of rows on which a formula holds."""
        bits = 0
        for clause in clauses:
            bits |= self.matching(clause)
        return bits

    def first_match(self, clauses: Sequence[Clause]) -> NDArray[np.intp]:
        """Each row's first matching clause, `(rows,)`; `len(clauses)` stands for none."""
        # Positions are built one binary digit at a time, so few sets need unpacking.
        digits = [0] * len(clauses).bit_length()
        for position, decided in enumerate(self._decided(clauses)):
            for digit in range(position.bit_length()):
                if position >> digit & 1:
                    digits[digit] |= decided
        positions = np.zeros(self.size, np.intp)
        for digit, truth in enumerate(unpack(digits, self.size)):
            positions |= truth.astype(np.intp) << digit
        return positions

    def count_matches(self, clauses: Sequence[Clause]) -> Counts:
        """Count rows by first match and class: `(clauses + 1, classes)`, with no match last."""
        shape = len(clauses) + 1, self.classes
        if shape[0] * shape[1] > _FEW_CELLS:
            return cross_count(self.first_match(clauses), self.labels, shape)
        decided = self._decided(clauses)
        counts = [(rows & members).bit_count() for rows in decided for members in self.of_class]
        return np.array(counts, np.int64).reshape(shape)

    def _decided(self, clauses: Sequence[Clause]) -> Iterator[int]:
        """The set of rows that each clause is the first to match, and last the other rows."""
        undecided = self.everything
        for clause in clauses:
            decided = self.matching(clause) & undecided
            undecided ^= decided
            yield decided
        yield undecided

    def take(self, rows: NDArray[Any]) -> "Rows":
        """Keep the rows of a mask or of a list of positions, without anything derived."""
        taken = Rows(self.table.take(rows), self.labels[rows], self.classes)
        taken.people = None if self.people is None else self.people[rows]
        return taken

    def derive(self, key: Hashable, compute: Callable[[], Derived]) -> Derived:
        """Compute something from these rows once, and keep it for as long as they live."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]
