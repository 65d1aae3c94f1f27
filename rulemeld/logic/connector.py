"""AND or OR? LR-XFL's co-occurrence matrices (Eq. 1, 2) and their measures (Eq. 3, 4)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Connector


class Ballot(NamedTuple):
    """A client's vote for one class, with Eq. 3 and 4 unless the connector was forced on it."""

    connector: Connector
    diagonality: float | None = None
    exclusivity: float | None = None


class Cooccurrence(NamedTuple):
    """How often concepts appear together in one class's sample rules, `(concepts, concepts)`.

    `positive` (Eq. 1) counts `i and j`, and `negative` (Eq. 2) `i and not j`.
    """

    positive: NDArray[np.float64]
    negative: NDArray[np.float64]
    negative_length: float

    @classmethod
    def of(cls, signs: NDArray[np.int8], repeats: NDArray[np.integer]) -> "Cooccurrence":
        """`signs` is `(distinct rules, concepts)`: 1 for a concept, -1 for its negation, else 0."""
        asserted, negated = np.array([signs > 0, signs < 0], np.float64)
        ones = np.ones(signs.shape[1])  # a product sums short lines faster than `sum` does
        plain, negations = asserted.dot(ones), negated.dot(ones)
        length = (plain + negations).dot(repeats * (plain * negations > 0))
        weighted = asserted.T * repeats
        return cls(weighted.dot(asserted), weighted.dot(negated), float(length))

    @property
    def diagonality(self) -> float:
        """Eq. 3. Rules that assert no concept show none coexisting, and count as diagonal."""
        total = self.positive.sum()
        return float(self.positive.trace() / total) if total else 1.0

    @property
    def exclusivity(self) -> float:
        """Eq. 4, whose denominator counts only the rules that add to the negative matrix."""
        return float(self.negative.sum(axis=1).max(initial=0) / max(self.negative_length, 1))

    def ballot(self, diagonality: float, exclusivity: float) -> Ballot:
        """OR if either measure exceeds its threshold."""
        measures = self.diagonality, self.exclusivity
        conflict = measures[0] > diagonality or measures[1] > exclusivity
        return Ballot("or" if conflict else "and", round(measures[0], 3), round(measures[1], 3))
