"""AND or OR? LR-XFL's co-occurrence matrices (Eq. 1, 2), their measures (Eq. 3, 4) and the vote."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Connector


class Cooccurrence(NamedTuple):
    """How often concepts appear together in one class's sample rules."""

    positive: NDArray[np.float64]
    negative: NDArray[np.float64]
    total_length: float

    @classmethod
    def of(cls, signs: NDArray[np.int8], repeats: NDArray[np.integer]) -> "Cooccurrence":
        """`signs` has a line per distinct rule: 1 for a concept, -1 for its negation, else 0."""
        asserted = (signs > 0).astype(np.float64)
        weighted = asserted.T * repeats
        contributes = (signs > 0).any(axis=1) & (signs < 0).any(axis=1)
        length = np.count_nonzero(signs, axis=1) @ (repeats * contributes)
        return cls(weighted @ asserted, weighted @ (signs < 0), float(length))

    @property
    def diagonality(self) -> float:
        """Eq. 3. Rules that assert no concept show none coexisting, and count as diagonal."""
        total = self.positive.sum()
        return float(np.trace(self.positive) / total) if total else 1.0

    @property
    def exclusivity(self) -> float:
        """Eq. 4, whose denominator counts only the rules that add to the negative matrix."""
        return float(self.negative.sum(axis=1).max(initial=0) / max(self.total_length, 1))

    def connector(self, diagonality: float, exclusivity: float) -> Connector:
        conflict = self.diagonality > diagonality or self.exclusivity > exclusivity
        return "or" if conflict else "and"
