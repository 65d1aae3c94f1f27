"""What the search maximises, and what it pays for a literal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.grammar import find_class
from rulemeld.logic.metrics import Counts, macro_f1
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.settings.run import Settings

# Past this many rows a literal gets no cheaper: a gain may be certain and still not worth reading.
_PLENTY_OF_ROWS = 20_000
_PLENTY_WITH_MANY_CLASSES = 1500  # for each two of them
_IMAGINARY_ERRORS = 4
_TOLERATED_LOSS = 0.15  # with many classes a list is long already, and its last errors may stay
_HOPED_F1 = 0.4  # of a class without rules, to which false alarms would else seem free
_SIZE_POWER = 1
_CLASS_POWER = 0.5
SIZE_PENALTY = 0.18  # for each literal, in units of merit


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


class Merit:
    """The objective on one block's lines, on a scale whose unit is its noise.

    The noise of an error rate e is about sqrt(e / rows), which makes that scale 2 sqrt(e rows).
    One size penalty then fits any table. `members` are the rows on each line, of which the first
    `own` are classes. The rest's line stands for `others` classes, and counts as often.
    """

    def __init__(
        self, members: NDArray[Any], costs: NDArray[Any] | None, own: int, others: int, seen: float
    ) -> None:
        self._members = members + 1e-3
        self._is_f1 = costs is None
        is_there = members > 0
        sizes = members[:own][is_there[:own]]
        classes = max(len(sizes) + bool(others), 1)
        if costs is None:
            weights = np.append(np.ones(own), others)[: len(members)] * is_there
            self._weights = weights / classes
        else:
            at_stake = costs[:own] @ members[:own] * classes / max(len(sizes), 1)
            self._weights = costs * members / max(at_stake, 1e-9)
        usual = np.mean(sizes**_SIZE_POWER) ** (1 / _SIZE_POWER) if len(sizes) else 1
        plenty = _PLENTY_OF_ROWS if classes <= 2 else _PLENTY_WITH_MANY_CLASSES
        self._rows = float(min(2 * usual * seen, plenty))
        self._errors = _IMAGINARY_ERRORS + _TOLERATED_LOSS * max(1 - 2 / classes, 0) * self._rows
        self._unit = 2 * (max(classes, 2) / 2) ** _CLASS_POWER
        self.row_worth = (self._weights / self._members).astype(np.float32)

    def fractions(self, hits: Any, predicted: Any, constant: Any = 1) -> tuple[Any, Any]:
        """Each line's part of the loss, as a numerator and a denominator.

        `hits` and `predicted` count rows by the line that they are given, on the last axis. Both
        results are linear in them, so changes can be put in too, with a `constant` of zero.
        """
        members = self._members * constant
        if self._is_f1:
            return self._weights * (predicted + members - 2 * hits), predicted + members
        return self._weights * (members - hits), members + 0 * predicted

    def of(self, loss: Any) -> Any:
        """The merit of a loss, which is the sum of those fractions."""
        return -self._unit * np.sqrt(abs(loss) * self._rows + self._errors)

    def __call__(self, hits: Any, predicted: Any) -> float:
        """The merit of one list."""
        return float(self.of(np.divide(*self.fractions(hits, predicted)).sum()))

    def stakes(self, hits: Any, predicted: Any) -> tuple[Any, Any]:
        """For each line, what one more hit adds to the objective, and one more prediction takes."""
        if not self._is_f1:
            return self.row_worth, 0 * self.row_worth
        mentions = np.maximum(predicted, self._members / 2) + self._members
        f1 = np.maximum(2 * hits / mentions, _HOPED_F1)
        return 2 * self._weights / mentions, f1 * self._weights / mentions

    def slope(self, merit: float) -> float:
        """How much merit a unit of the objective brings, near this merit."""
        return self._unit**2 * self._rows / (-2 * merit)
