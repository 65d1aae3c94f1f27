"""A condition on one column, such as `age > 55`.

A missing value makes a condition and its negation both false, as in SQL.
"""

import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.table import Column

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
    """`value` is a number (days since 1970 for a date), a category, or None for missingness."""

    column: str
    op: Op
    value: float | str | None = None

    def negated(self) -> "Condition":
        return Condition(self.column, _OPPOSITE[self.op], self.value)

    def holds(self, column: Column) -> NDArray[np.bool_]:
        """Return the rows of `column` on which the condition is true."""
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
