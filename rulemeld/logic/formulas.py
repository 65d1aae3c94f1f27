"""Conditions such as `age > 55`, clauses (joined by AND), formulas (by OR), and simplification.

A missing value makes a condition and its negation both false, as in SQL.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.table import Column

MAX_CLAUSE_LENGTH = 256  # conditions: far more than anyone reads, and a bound on damaged input

Op = Literal[">", ">=", "<", "<=", "=", "!=", "is missing", "is present"]

_OPPOSITE: dict[Op, Op] = {
    ">": "<=",
    "<=": ">",
    ">=": "<",
    "<": ">=",
    "=": "!=",
    "!=": "=",
    "is missing": "is present",
    "is present": "is missing",
}
_COMPARE: dict[Op, Callable[[Any, Any], Any]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "!=": operator.ne,
}
LOWER_BOUNDS = (">", ">=")
UPPER_BOUNDS = ("<", "<=")


class Condition(NamedTuple):
    """A test of one column against a number (days since 1970 for a date), a category or None."""

    column: str
    op: Op
    value: float | str | None = None

    @property
    def is_bound(self) -> bool:
        """Whether it compares with a cut point."""
        return self.op in LOWER_BOUNDS or self.op in UPPER_BOUNDS

    def negated(self) -> "Condition":
        """The opposite test: `age <= 55` for `age > 55`."""
        return Condition(self.column, _OPPOSITE[self.op], self.value)

    def holds(self, column: Column) -> NDArray[np.bool_]:
        """The `(rows,)` mask of the cells on which the condition is true."""
        if self.op == "is missing":
            return column.missing
        if self.op == "is present":
            return ~column.missing
        target = self.value
        if column.kind == "text":
            target = column.names.index(target) if target in column.names else -2
        truth = _COMPARE[self.op](column.values, target)
        return truth & ~column.missing if self.op == "!=" else truth

    def implies(self, other: "Condition") -> bool:
        """Whether every value that satisfies this condition satisfies `other`."""
        if self == other:
            return True
        if self.column != other.column or "is missing" in (self.op, other.op):
            return False
        if other.op == "is present":
            return True
        if self.op == "=":
            return other._accepts(self.value)
        if self.op in ("is present", "!=") or other.op == "=":
            return False
        if other.op == "!=":
            return not self._accepts(other.value)
        same_side = (self.op in LOWER_BOUNDS) == (other.op in LOWER_BOUNDS)
        is_strict = self.op in (">", "<")
        return same_side and (
            other._accepts(self.value) or (is_strict and self.value == other.value)
        )

    def excludes(self, other: "Condition") -> bool:
        """Whether no value satisfies both conditions."""
        return self.implies(other.negated()) or other.implies(self.negated())

    def _accepts(self, value: float | str | None) -> bool:
        return bool(_COMPARE[self.op](value, self.value))


Clause = tuple[Condition, ...]
Dnf = tuple[Clause, ...]
Connector = Literal["and", "or"]
Item = TypeVar("Item")
Complements = Mapping[Condition, Condition]
"""Pairs of conditions of which exactly one holds on every row, so not where cells are missing."""

_NO_COMPLEMENTS: Complements = MappingProxyType({})


class Join(NamedTuple):
    """Formulas for one class, joined by one connector."""

    label: int
    connector: Connector
    formulas: tuple[Dnf, ...]


def tidy(conditions: Iterable[Condition]) -> Clause | None:
    """Sort a clause and drop the conditions that others imply. A contradiction gives None."""
    ordered = sorted(set(conditions))
    if len({condition.column for condition in ordered}) == len(ordered):
        return tuple(ordered)
    implied = set()
    for first, second in combinations(ordered, 2):
        if first.column != second.column:
            continue
        if first.excludes(second):
            return None
        if first.implies(second):
            implied.add(second)
        elif second.implies(first):
            implied.add(first)
    return tuple(condition for condition in ordered if condition not in implied)


def entails(narrow: Clause, wide: Clause) -> bool:
    """Whether every row that matches `narrow` matches `wide`."""
    for wanted in wide:
        if wanted not in narrow and not any(
            held.column == wanted.column and held.implies(wanted) for held in narrow
        ):
            return False
    return True


def simplify(clauses: Iterable[Clause], complements: Complements = _NO_COMPLEMENTS) -> Dnf:
    """Return an equivalent formula with no contradictory, absorbed or resolvable clause."""
    kept = _absorb(clause for clause in map(tidy, clauses) if clause is not None)
    while (shorter := _resolve(kept, complements)) != kept:
        kept = _absorb(shorter)
    return tuple(kept)


def join(
    formulas: Sequence[Dnf], connector: Connector, complements: Complements = _NO_COMPLEMENTS
) -> Dnf:
    """Join formulas by OR, or by a true AND that multiplies them out."""
    if connector == "or":
        return simplify((clause for formula in formulas for clause in formula), complements)
    product: Dnf = ((),)
    for formula in formulas:
        product = simplify((left + right for left in product for right in formula), complements)
    return product


def count_literals(formula: Iterable[Clause]) -> int:
    """A formula's size: a condition counts once for each clause that has it."""
    return sum(map(len, formula))


def columns_of(formula: Iterable[Clause]) -> tuple[str, ...]:
    """The columns that a formula names, each once."""
    return tuple(dict.fromkeys(condition.column for clause in formula for condition in clause))


def less_one(clause: tuple[Item, ...]) -> list[tuple[Item, ...]]:
    """A clause with each of its conditions, or of their positions, left out in turn."""
    return [clause[:position] + clause[position + 1 :] for position in range(len(clause))]


def _absorb(clauses: Iterable[Clause]) -> list[Clause]:
    kept: list[Clause] = []
    for clause in sorted(set(clauses), key=lambda clause: (len(clause), clause)):
        if not any(entails(clause, wide) for wide in kept):
            kept = [*(narrow for narrow in kept if not entails(narrow, clause)), clause]
    return kept


def _resolve(clauses: list[Clause], complements: Complements) -> list[Clause]:
    """Drop `x` from `x and R` wherever another clause covers `not x and R`."""
    holders: dict[Condition, list[Clause]] = {}
    for clause in clauses:
        for condition in clause:
            holders.setdefault(condition, []).append(clause)

    def shortened(clause: Clause) -> Clause:
        for position, condition in enumerate(clause):
            opposite = complements.get(condition)
            if opposite is not None and opposite in holders:
                rest = clause[:position] + clause[position + 1 :]
                if any(entails((*rest, opposite), other) for other in holders[opposite]):
                    return rest
        return clause

    return [shortened(clause) for clause in clauses]
