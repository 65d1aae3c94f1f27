"""Rules as a complete classifier, the rows that they are tried on, and an expert's demands on them.

The first rule that matches a row decides it, and else `otherwise`. A set of rows is a Python
integer with one bit for each row.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import (
    Clause,
    Condition,
    Dnf,
    columns_of,
    count_literals,
    entails,
    tidy,
)
from rulemeld.logic.metrics import Counts, cross_count
from rulemeld.logic.table import Table

MAX_RULES = 20_000  # in one list: well above what studies bring, and a bound on damaged input
ANY_CLASS = -1  # the label of a ban that holds whatever a rule concludes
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
        counts = [
            (rows & own).bit_count() for rows in self._decided(clauses) for own in self.of_class
        ]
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


def confusion_of(outcomes: NDArray[np.intp], matches: NDArray[Any]) -> NDArray[Any]:
    """Turn `(lines, classes)` counts into `(true, predicted)` ones, given each line's class."""
    by_prediction = np.zeros((matches.shape[1],) * 2, np.result_type(matches, np.int64))
    np.add.at(by_prediction, outcomes, matches)
    return by_prediction.T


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
        """The rules' conditions, in order, without `otherwise`."""
        return tuple(rule.clause for rule in self.rules)

    @property
    def points(self) -> None:
        """Unlike a scorecard, a list has none."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the rules name, each once."""
        return columns_of(self.clauses)

    @property
    def outcomes(self) -> NDArray[np.intp]:
        """The class that each rule gives, `(rules + 1,)`, with that of `otherwise` last."""
        return np.array([*(rule.label for rule in self.rules), self.otherwise], np.intp)

    @property
    def literals(self) -> int:
        """The list's size: its conditions in all."""
        return count_literals(self.clauses)

    def predict(self, rows: Rows) -> NDArray[np.intp]:
        """Each row's class position: `(rows,)`."""
        return self.outcomes[rows.first_match(self.clauses)]

    def confusion(self, matches: NDArray[Any]) -> NDArray[Any]:
        """Turn `(rules + 1, classes)` counts of matches into `(true, predicted)` counts."""
        return confusion_of(self.outcomes, matches)

    def formulas(self, classes: int) -> tuple[Dnf, ...]:
        """Each class's clauses, whatever their order."""
        grouped: list[list[Clause]] = [[] for _ in range(classes)]
        for rule in self.rules:
            grouped[rule.label].append(rule.clause)
        return tuple(map(tuple, grouped))


@dataclass(frozen=True)
class Constraints:
    """An expert's demands on a search. `pinned` rules open the list; `offered` ones compete."""

    pinned: tuple[Rule, ...] = ()
    offered: tuple[Rule, ...] = ()
    banned: tuple[Rule, ...] = ()
    banned_columns: tuple[str, ...] = ()

    @property
    def pinned_literals(self) -> int:
        """How much of a list's size the pinned rules take."""
        return count_literals(rule.clause for rule in self.pinned)

    def allows(self, rule: Rule) -> bool:
        """A ban also covers every narrower rule, except those that the expert wrote."""
        is_banned = uses(rule, self.banned_columns) or any(covers(b, rule) for b in self.banned)
        return not is_banned or self.is_written(rule)

    def is_written(self, rule: Rule) -> bool:
        """Whether the rule is the expert's own."""
        return bool(self._written) and normal(rule) in self._written

    @cached_property
    def _written(self) -> frozenset[Rule]:
        return frozenset(map(normal, self.pinned + self.offered))


def covers(ban: Rule, rule: Rule) -> bool:
    """Whether a rule is the ban's or a narrower one, for the banned class."""
    return ban.label in (ANY_CLASS, rule.label) and entails(rule.clause, ban.clause)


def uses(rule: Rule, columns: Iterable[str]) -> bool:
    """Whether the rule tests any of these columns."""
    return any(condition.column == column for column in columns for condition in rule.clause)


def normal(rule: Rule) -> Rule:
    """The form in which two spellings of one rule are equal."""
    return Rule(tidy(rule.clause) or rule.clause, rule.label)


def distinct(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Keep the first of each rule."""
    first: dict[Rule, Rule] = {}
    for rule in rules:
        first.setdefault(normal(rule), rule)
    return tuple(first.values())
