"""What the search maximises, and what it pays for a literal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.bins import Bins
from rulemeld.logic.formulas import LOWER_BOUNDS, UPPER_BOUNDS, Clause, Condition
from rulemeld.logic.grammar import find_class
from rulemeld.logic.metrics import Counts, macro_f1
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.settings.run import Settings

# Past this many rows a literal gets no cheaper: a gain may be certain and still not worth reading.
_PLENTY_OF_ROWS = 20_000
_IMAGINARY_ERRORS = 4
_PER_LOG_CUT = 0.1
_FEW_ROWS = 800  # with more, a cut point fits less noise
_PER_DENIAL = 1e-6


@dataclass(frozen=True, eq=False)
class Objective:
    """Macro-F1, or with `costs` the share of the possible cost that is avoided.

    A class's cost is that of getting one of its rows wrong, so equal costs give accuracy.
    """

    costs: NDArray[np.float64] | None

    @classmethod
    def of(cls, settings: Settings, vocabulary: Vocabulary) -> "Objective":
        """The objective that the settings ask for."""
        if settings.objective == "macro-f1" and not settings.costs:
            return cls(None)
        costs = np.ones(len(vocabulary.classes))
        for name, cost in settings.costs.items():
            costs[find_class(name, vocabulary)] = cost
        return cls(costs)

    def score(self, confusion: Counts) -> float:
        """Score a confusion matrix, from 0 to 1."""
        if self.costs is None:
            return macro_f1(confusion)
        return float(
            self.costs @ np.diag(confusion) / max(self.costs @ confusion.sum(axis=1), 1e-12)
        )


@dataclass(frozen=True)
class ClassObjective:
    """The objective as a function of the rows that one class's formula covers.

    With two classes it is exact, since the other class gets all other rows. With more, it is the
    class's own share: its F1, or the like weighted by cost.
    """

    members: float
    others: float
    is_binary: bool
    false_alarm_cost: float | None

    @property
    def rows(self) -> float:
        """The number of rows on which the score's noise depends."""
        return max(self.members + self.others if self.is_binary else 2 * self.members, 1)

    def score(self, hits: Any, false_alarms: Any) -> Any:
        """Score counts, or arrays of them, from 0 to 1."""
        misses, cost = self.members - hits, self.false_alarm_cost
        if cost is not None:
            at_stake = self.members + (cost * self.others if self.is_binary else self.members)
            return 1 - (misses + cost * false_alarms) / max(at_stake, 1e-9)
        errors = misses + false_alarms + 1e-9
        own = hits / (2 * hits + errors)
        if not self.is_binary:
            return 2 * own
        rejected = self.others - false_alarms
        return own + rejected / (2 * rejected + errors)

    def merit(self, hits: Any, false_alarms: Any) -> Any:
        """The score, in units of its noise."""
        return merit(self.score(hits, false_alarms), self.rows)


def merit(score: Any, rows: float) -> Any:
    """Put a score on a scale whose unit is its noise, so that one size penalty fits any table.

    The noise of an error rate e is about sqrt(e / rows), which makes that scale 2 sqrt(e rows).
    """
    error = np.maximum(1 - score, 0) + _IMAGINARY_ERRORS / rows
    return -2 * np.sqrt(error * min(rows, _PLENTY_OF_ROWS))


class MultiplicityPenalty:
    """What a condition costs on top of the size penalty, in units of merit.

    A cut point chosen among many can fit noise, so it pays for the choice. And of two conditions
    that do equally well, `=` reads better than `!=`, and claims less about unseen categories.
    """

    def __init__(self, bins: Bins, rows: int) -> None:
        rate = _PER_LOG_CUT * min(_FEW_ROWS / rows, 1) ** (1 / 3)
        choices = np.bincount(bins.families)[bins.families].tolist()
        self._per_cut = {
            condition.column: rate * float(np.log(count))
            for condition, count in zip(bins.conditions, choices, strict=True)
            if condition.op in LOWER_BOUNDS
        }
        self.by_condition = np.array([self._of(condition) for condition in bins.conditions])

    def total(self, *clauses: Clause) -> float:
        """The penalty of all conditions in these clauses."""
        return sum(self._of(condition) for clause in clauses for condition in clause)

    def _of(self, condition: Condition) -> float:
        if condition.op in LOWER_BOUNDS or condition.op in UPPER_BOUNDS:
            return self._per_cut.get(condition.column, 0)
        return _PER_DENIAL * (condition.op == "!=")
