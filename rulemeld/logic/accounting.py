"""The accountant: what a privacy budget allows, and how much noise a query needs for its part.

Budgets are kept as the rho of zero-concentrated differential privacy, which adds up over queries.
docs/differential-privacy.md has the proof.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

DELTA = 1e-6
# Each Renyi order gives a valid bound, so trying only these errs on the safe side.
_ORDERS = 1 + np.geomspace(1e-3, 1e7, 20_001)
# Canonne, Kamath and Steinke 2020, Corollary 13: epsilon is at most order x rho plus this.
_OFFSETS = np.log1p(-1 / _ORDERS) - np.log(DELTA * _ORDERS) / (_ORDERS - 1)
# From this scale on, a sum of discrete Gaussians is one to 60 digits (Kairouz et al. 2021).
LEAST_SCALE = 4


def epsilon_of(rho: float) -> float:
    """The epsilon, at `DELTA`, that spending `rho` amounts to."""
    return max(float((_ORDERS * rho + _OFFSETS).min()), 0) if rho else 0


def rho_of(epsilon: float) -> float:
    """The most that can be spent within `epsilon`."""
    return float(((epsilon - _OFFSETS) / _ORDERS).max()) if epsilon else 0


class Noise(NamedTuple):
    """A site multiplies its counts by `unit`, and adds a discrete Gaussian of this `scale`."""

    unit: int
    scale: float

    @classmethod
    def calibrated(cls, sensitivity: float, rho: float, sharers: int) -> "Noise":
        """What each of so many sites adds, for their sum to cost `rho` at this L2 sensitivity."""
        scale = sensitivity / (2 * rho * sharers) ** 0.5
        unit = ceil(LEAST_SCALE / scale)
        return cls(unit, scale * unit)

    def in_total(self, sites: int) -> float:
        """The standard deviation, in rows, of a count that is summed over so many sites."""
        return self.scale * sites**0.5 / self.unit
