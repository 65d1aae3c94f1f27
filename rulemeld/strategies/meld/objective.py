"""What the search maximises, and what it pays for a literal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.errors import InputError
from rulemeld.logic.constraints import Constraints
from rulemeld.logic.grammar import find_class
from rulemeld.logic.metrics import Counts, macro_f1
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.settings.run import Settings

SIZE_PENALTY = 0.18  # for each literal, in units of merit
_IMAGINARY_ERRORS = 4
# Past so many rows a literal gets no cheaper: a gain may be certain and still not worth reading.
_PLENTY_OF_ROWS = 20_000
# With more than two classes a list is long already, so that point comes sooner.
_PLENTY_FOR_TWO_OF_MANY = 1500
_TOLERATED_LOSS = 0.15
# A rare class makes the score noisier than the classes' mean size says.
_RARE_LIMIT = 3  # times their harmonic mean
_FEWEST_TO_WEIGH = 6
_HOPED_F1 = 0.4  # of a class without rules, to which false alarms would else seem free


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


def check_search(settings: Settings, vocabulary: Vocabulary, constraints: Constraints) -> None:
    """Refuse costs and pins that a search could not heed."""
    Objective.of(settings, vocabulary)
    if (pinned := constraints.pinned_literals) > (settings.max_literals or np.inf):
        raise InputError(f"The pinned rules alone have {pinned} conditions, above max-literals.")


class Merit:
    """The objective on one block's lines, on a scale whose unit is its noise.

    The noise of an error rate e is about sqrt(e / rows), which makes that scale 2 sqrt(e rows).
    One size penalty then fits any table. `members` are the rows on each line. If there are
    `others`, the last line stands for so many classes, and counts as often. Only the share `seen`
    of the rows was sampled.
    """

    def __init__(
        self, members: NDArray[Any], costs: NDArray[Any] | None, others: int = 0, seen: float = 1
    ) -> None:
        self._members, self._is_f1 = members + 1e-3, costs is None
        own = len(members) - bool(others)
        present = max(int(np.count_nonzero(members[:own])), 1)
        classes = present + bool(others)
        if costs is None:
            times = np.append(np.ones(own), others)[: len(members)]
            self._weights = times * (members > 0) / classes
        else:
            at_stake = costs[:own] @ members[:own] * classes / present
            self._weights = costs * members / max(at_stake, 1e-9)
        self.row_worth = self._weights / self._members
        plenty = _PLENTY_OF_ROWS if classes <= 2 else _PLENTY_FOR_TWO_OF_MANY
        rarities = 1 / members[:own][members[:own] >= _FEWEST_TO_WEIGH]
        usual = min(
            members[:own].sum() / present, _RARE_LIMIT / max(rarities.sum() / present, 1e-9)
        )
        self._rows = float(np.clip(2 * usual * seen, 1, plenty))
        self._errors = _IMAGINARY_ERRORS + _TOLERATED_LOSS * max(1 - 2 / classes, 0) * self._rows
        self._unit = float(2 * max(classes, 2)) ** 0.5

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
        return -self._unit * np.sqrt(abs(loss) * self._rows + float(self._errors))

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
