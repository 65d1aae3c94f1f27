"""Hardened predicates on a net's final activations z (VisionLogic, section 3.1).

Eq. 2    p_j(x) = [z_j(x) >= T_j]
Eq. 3    a channel that takes both signs also has the branch [z_j(x) <= T_j,-]

Activations are called `features`, and are (images, channels).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Condition

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Truth = NDArray[np.bool_]


def channel_name(channel: int) -> str:
    """The column by which rules refer to a channel."""
    return f"ch{channel}"


@dataclass(frozen=True, eq=False)
class Predicates:
    """Predicate i is `z[channels[i]] >= thresholds[i]`, or `<=` where `signs[i]` is -1."""

    channels: Indices
    signs: Indices
    thresholds: Floats

    def __len__(self) -> int:
        return len(self.channels)

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """The predicates as conditions of rules, in the same order."""
        return tuple(
            Condition(channel_name(channel), ">=" if sign > 0 else "<=", float(threshold))
            for channel, sign, threshold in zip(
                self.channels, self.signs, self.thresholds, strict=True
            )
        )

    def margins(self, features: Floats) -> Floats:
        """How far each image lies beyond each threshold, as (images, predicates)."""
        return (features[:, self.channels].astype(np.float64) - self.thresholds) * self.signs

    def active(self, features: Floats) -> Truth:
        """Eq. 2 and 3, as (images, predicates)."""
        return self.margins(features) >= 0

    def take(self, chosen: NDArray[Any]) -> "Predicates":
        """Select predicates by position or by mask."""
        return Predicates(self.channels[chosen], self.signs[chosen], self.thresholds[chosen])

    def rounded(self) -> "Predicates":
        """Keep three significant digits, so that what is printed is what is tested."""
        return replace(self, thresholds=np.array([float(f"{t:.3g}") for t in self.thresholds]))


@dataclass(frozen=True)
class Predicate:
    """One of `Predicates`, as grounding sees it. Its repr is in the keys of cached findings."""

    channel: int
    sign: int
    threshold: float

    def margin(self, activation: float) -> float:
        """Return how far an activation is past the threshold: below 0 if the predicate is off."""
        return self.sign * (activation - self.threshold)

    def holds(self, activation: float) -> bool:
        """Eq. 2 or 3 for one activation."""
        return self.margin(activation) >= 0


def format_activation(activation: float, threshold: float) -> str:
    """Use as few decimals as still show on which side of the threshold the activation lies."""
    for decimals in range(2, 10):
        if (round(activation, decimals) - threshold) * (activation - threshold) > 0:
            return f"{activation:.{decimals}f}"
    return f"{activation:g}"
