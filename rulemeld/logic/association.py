"""How strongly one site's labels go with the rules, measured against other sites' rows.

The model is log-linear. A site has its own mix of classes and of rules, and shares only the odds
ratios, raised to a strength: 1 is as in the other rows, and 0 is labels that ignore the rules.
It is a likelihood of counts, so two missed rows of a rare class weigh as little as they should.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.metrics import Counts

STRENGTHS = np.array([0.125, 0.25, 0.375, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6])
_FITTING_STEPS = 12
_IMAGINARY_ROWS = 4  # of each rule, spread like all rows
_FEW_ROWS = 5
_USUAL_FREEDOM = 12


def smoothed_shares(matches: Counts) -> NDArray[np.float64]:
    """Turn `(rules, classes)` counts into shares of all rows, none of them zero.

    A rule's thin cells are pooled, or else a site's own stray rows would bear themselves out.
    """
    mix = (matches.sum(axis=0) + 0.5) / (matches.sum() + 0.5 * matches.shape[1])
    is_thin = matches < _FEW_ROWS
    pooled = (matches * is_thin).sum(axis=1) / np.maximum(is_thin @ mix, 1e-12)
    counts = np.where(is_thin, np.outer(pooled, mix), matches) + _IMAGINARY_ROWS * mix
    return counts / counts.sum()


def log_likelihoods(matches: Counts, shares: NDArray[Any]) -> NDArray[np.float64]:
    """The log-likelihood of a site's `(rules, classes)` counts at each strength, less that at 0."""
    present = np.ix_(matches.any(axis=1), matches.any(axis=0))
    matches, shares = matches[present], shares[present]
    by_rule, by_class = matches.sum(axis=1, keepdims=True), matches.sum(axis=0, keepdims=True)
    lifts = shares / shares.sum(axis=1, keepdims=True) / shares.sum(axis=0)
    expected = lifts ** STRENGTHS[:, np.newaxis, np.newaxis]
    for _ in range(_FITTING_STEPS):  # iterative proportional fitting to the site's own margins
        expected *= by_class / expected.sum(axis=1, keepdims=True)
        expected *= by_rule / expected.sum(axis=2, keepdims=True)
    return (matches * np.log(expected / (by_rule * by_class / matches.sum()))).sum(axis=(1, 2))


def distance(matches: Counts, shares: NDArray[Any]) -> float:
    """How unlike the others' the site's mixes of rules and of classes are, from 0 to 1.

    It is the root of chi-squared for each row, less what chance gives. That can be twice the
    degrees of freedom, where the site is not among the others, and grows with many classes.
    """
    rows, chi_squared, freedom = matches.sum(), 0.0, sum(matches.shape) - 2
    for axis in (0, 1):
        here, usual = matches.sum(axis=axis), rows * shares.sum(axis=axis)
        chi_squared += (2 * (here - usual) ** 2 / (here + usual + 1)).sum()
    excess = (chi_squared - 2 * freedom - 2 * freedom**0.5) / max(freedom / _USUAL_FREEDOM, 1)
    return float(np.sqrt(np.clip(excess / rows, 0, 1)))
