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


def format_activation(activation: float, threshold: float) -> str:
    """Use as few decimals as still show on which side of the threshold the activation lies."""
    for decimals in range(2, 10):
        if (round(activation, decimals) - threshold) * (activation - threshold) > 0:
            return f"{activation:.{decimals}f}"
    return f"{activation:g}"
