"""Whether rules could profit by telling sites apart, and how much repeated people tell.

That takes sites that differ both in their mix of classes and in their rows of one class. Where rows
were dealt by class alone, weighting them would only throw evidence away.
"""

import numpy as np

from rulemeld.logic.bins import Bins
from rulemeld.logic.metrics import Counts
from rulemeld.logic.sampling import WEIGHT_UNIT

_LEAST_EFFECT = 0.02  # the share of the variance that lies between sites
_STANDARD_ERRORS = 5
_LEAST_DESIGN_EFFECT = 1.25


def is_confounded(histograms: Counts, squares: Counts, bins: Bins, repeats: float) -> bool:
    """Two chi-squared tests, from the sums of `CountBins` and `CountSquares` over all rows.

    A person's `repeats` rows vary together, which looks like a difference between sites.
    """
    members = bins.rows_in(histograms)
    rows, is_seen = members.sum(), members > 0
    by_condition, by_class, sites = squares[:, :-3] / WEIGHT_UNIT, squares[:, -3], squares[:, -1]
    of_mix = rows * (by_class[is_seen] / WEIGHT_UNIT / members[is_seen]).sum() - rows
    if not _is_clear(of_mix / repeats, (sites.max() - 1) * (is_seen.sum() - 1), rows / repeats):
        return False
    shares = bins.counts(histograms) / np.maximum(members, 1)[:, np.newaxis]
    is_telling = (shares > 0.1) & (shares < 0.9)
    between = by_condition - members[:, np.newaxis] * shares**2
    chi_squared = (between / np.where(is_telling, shares * (1 - shares), np.inf)).sum(axis=0)
    return bool(_is_clear(chi_squared / repeats, (sites - 1) @ is_telling, rows / repeats).any())


def usual_mix(squares: Counts) -> tuple[float, ...]:
    """The mix to expect at the next site: the mean of the sites', and not that of their rows."""
    parts = squares[:, -2] + 0.5
    return tuple((parts / parts.sum()).tolist())


def _is_clear(chi_squared: np.ndarray, freedom: np.ndarray, rows: float) -> np.ndarray:
    by_chance = _STANDARD_ERRORS * (np.sqrt(2 * freedom) + _STANDARD_ERRORS / 2)
    return chi_squared - freedom > np.maximum(by_chance, _LEAST_EFFECT * rows)


def design_effect(members: Counts, products: Counts) -> float:
    """How many rows tell as much about the label as one new person, from `CountRepeats`."""
    mix = members / members.sum()
    own, crossed, whole = products.T
    effect = (own - 2 * mix * crossed + mix**2 * whole).sum() / max(members @ (1 - mix), 1e-9)
    return float(effect) if effect >= _LEAST_DESIGN_EFFECT else 1.0
