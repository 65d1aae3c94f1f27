"""One predicate, as grounding sees it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Predicate:
    """`channel >= threshold` if the sign is 1, and `channel <= threshold` if it is -1."""

    channel: int
    sign: int
    threshold: float

    def margin(self, activation: float) -> float:
        """Return how far an activation is past the threshold: below 0 if the predicate is off."""
        return self.sign * (activation - self.threshold)

    def holds(self, activation: float) -> bool:
        return self.margin(activation) >= 0
