"""Hardened predicates: a channel's activation against a threshold (VisionLogic's Eq. 2 and 3)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Condition
from rulemeld.vision.counting import Floats, Indices
from rulemeld.vision.statistics import Histogram


def channel_name(channel: int) -> str:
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
        return tuple(
            Condition(channel_name(channel), ">=" if sign > 0 else "<=", float(threshold))
            for channel, sign, threshold in zip(
                self.channels, self.signs, self.thresholds, strict=True
            )
        )

    def margins(self, features: Floats) -> Floats:
        """How far each image lies beyond each threshold, as (images, predicates)."""
        return (features[:, self.channels].astype(np.float64) - self.thresholds) * self.signs

    def active(self, features: Floats) -> NDArray[np.bool_]:
        return self.margins(features) >= 0

    def take(self, chosen: NDArray[Any]) -> "Predicates":
        return Predicates(self.channels[chosen], self.signs[chosen], self.thresholds[chosen])

    def rounded(self) -> "Predicates":
        """Keep three significant digits, so that what is printed is what is tested."""
        return replace(self, thresholds=np.array([float(f"{t:.3g}") for t in self.thresholds]))

    def expected_active(self, histogram: Histogram) -> float:
        """Estimate the predicates true of an average image, without asking the sites."""
        below = histogram.share_below(self.channels, self.thresholds)
        return float(np.where(self.signs > 0, 1 - below, below).sum())

    def within(self, budget: float, histogram: Histogram) -> "Predicates":
        """Tighten all thresholds alike, in standard deviations, until the budget holds."""
        if self.expected_active(histogram) <= budget:
            return self
        step = self.signs * histogram.grid.deviation[self.channels]
        low, high = 0.0, 64.0
        for _ in range(20):
            middle = (low + high) / 2
            tighter = replace(self, thresholds=self.thresholds + middle * step)
            fits = tighter.expected_active(histogram) <= budget
            low, high = (low, middle) if fits else (middle, high)
        return replace(self, thresholds=self.thresholds + high * step)
