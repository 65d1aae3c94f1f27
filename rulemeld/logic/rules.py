"""Rows on which rules are evaluated. A set of rows is a Python integer with one bit per row.

Rules as a complete classifier: the first rule that matches decides, else `otherwise`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Clause, Condition, Dnf, count_literals
from rulemeld.logic.metrics import Counts, cross_count
from rulemeld.logic.table import Table

Derived = TypeVar("Derived")


def pack(truth: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(truth, bitorder="little").tobytes(), "little")


def unpack(row_sets: Sequence[int], rows: int) -> NDArray[np.bool_]:
    """Return a truth matrix with one line per set."""
    width = (rows + 7) // 8
    packed = np.frombuffer(b"".join(bits.to_bytes(width, "little") for bits in row_sets), np.uint8)
    lines = packed.reshape(len(row_sets), width)
    return np.unpackbits(lines, axis=1, count=rows, bitorder="little").view(np.bool_)


def split(covered: int, members: int) -> tuple[int, int]:
    """Count the covered rows among the members, and among the others."""
    hits = (covered & members).bit_count()
    return hits, covered.bit_count() - hits


class Rows:
    """A table spelled as the vocabulary spells it, with each row's class where that is known."""

    def __init__(
        self, table: Table, labels: NDArray[np.integer] | None = None, classes: int = 0
    ) -> None:
        self.table = table
        self.size = len(table) if labels is None else len(labels)
        self.labels = np.zeros(self.size, np.intp) if labels is None else labels.astype(np.intp)
        self.classes = classes
        self.everything = (1 << self.size) - 1
        self._bits: dict[Condition, int] = {}
        self._derived: dict[Hashable, Any] = {}

    @cached_property
    def of_class(self) -> list[int]:
        return [pack(self.labels == label) for label in range(self.classes)]

    def where(self, condition: Condition) -> int:
        bits = self._bits.get(condition)
        if bits is None:
            truth = condition.holds(self.table.columns[condition.column])
            bits = self._bits[condition] = pack(truth)
        return bits

    def matching(self, clause: Clause) -> int:
        bits = self.everything
        for condition in clause:
            bits &= self.where(condition)
        return bits

    def matching_any(self, clauses: Iterable[Clause]) -> int:
        bits = 0
        for clause in clauses:
            bits |= self.matching(clause)
        return bits

    def first_match(self, clauses: Sequence[Clause]) -> NDArray[np.intp]:
        """Return the position of each row's first matching clause, or their number for none."""
        # Positions are built one binary digit at a time, so few sets need unpacking.
        digits = [0] * len(clauses).bit_length()
        undecided = self.everything
        for position, clause in enumerate((*clauses, ())):
            decided = self.matching(clause) & undecided
            undecided ^= decided
            for digit in range(position.bit_length()):
                if position >> digit & 1:
                    digits[digit] |= decided
        positions = np.zeros(self.size, np.intp)
        for digit, truth in enumerate(unpack(digits, self.size)):
            positions |= truth.astype(np.intp) << digit
        return positions

    def count_matches(self, clauses: Sequence[Clause]) -> Counts:
        """Count the rows by (first clause that matches, class). The last line is for none."""
        return cross_count(self.first_match(clauses), self.labels, (len(clauses) + 1, self.classes))

    def take(self, rows: NDArray[Any]) -> "Rows":
        return Rows(self.table.take(rows), self.labels[rows], self.classes)

    def derive(self, key: Hashable, compute: Callable[[], Derived]) -> Derived:
        """Compute something from these rows once, and keep it for as long as they live."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]


class Rule(NamedTuple):
    """If `clause` holds, then the class at position `label`."""

    clause: Clause
    label: int


class RuleList(NamedTuple):
    """Rules in the order in which they are tried."""

    rules: tuple[Rule, ...]
    otherwise: int

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return tuple(rule.clause for rule in self.rules)

    @property
    def outcomes(self) -> NDArray[np.intp]:
        """The class that each rule gives, with that of `otherwise` last."""
        return np.array([*(rule.label for rule in self.rules), self.otherwise], np.intp)

    @property
    def literals(self) -> int:
        return count_literals(self.clauses)

    def predict(self, rows: Rows) -> NDArray[np.intp]:
        return self.outcomes[rows.first_match(self.clauses)]

    def confusion(self, matches: NDArray[np.integer]) -> NDArray[np.int64]:
        """Turn counts by (deciding rule, true class) into counts by (true, predicted class)."""
        by_prediction = np.zeros((matches.shape[1],) * 2, np.int64)
        np.add.at(by_prediction, self.outcomes, matches)
        return by_prediction.T

    def formulas(self, classes: int) -> tuple[Dnf, ...]:
        """Each class's clauses, whatever their order."""
        grouped: list[list[Clause]] = [[] for _ in range(classes)]
        for rule in self.rules:
            grouped[rule.label].append(rule.clause)
        return tuple(map(tuple, grouped))
