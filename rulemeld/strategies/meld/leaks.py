"""Warn of a column that gives the label away."""

import numpy as np

from rulemeld.logic.bins import Bins
from rulemeld.logic.metrics import Counts
from rulemeld.progress import log

_NEARLY_PERFECT = 0.97
_STRONG = 0.75
_LEAST_ROWS = 50


def warn_of_leaks(histograms: Counts, bins: Bins) -> None:
    """`histograms` counts all rows by (class, bin).

    A column is suspect if one condition per class all but separates the classes, or if it
    separates them well and makes under half the errors of the columns that come next.
    """
    histograms = np.stack([histograms, histograms.sum(axis=0) - histograms], axis=1)
    rows = bins.rows_in(histograms)
    if rows[0].sum() < _LEAST_ROWS:
        return
    shares = bins.counts(histograms) / np.maximum(rows, 1)[..., np.newaxis]
    names, starts = np.unique(
        [condition.column for condition in bins.conditions], return_index=True
    )
    order = np.argsort(starts)
    separation = np.maximum.reduceat(shares[:, 0] - shares[:, 1], starts[order], axis=1).mean(
        axis=0
    )
    ranked = np.sort(separation)[::-1]
    ordinary = ranked[min(4, len(ranked) // 2)]
    for name, strength in zip(names[order].tolist(), separation, strict=True):
        if strength >= _NEARLY_PERFECT or (
            strength >= _STRONG and 1 - strength < (1 - ordinary) / 2.5
        ):
            log.warning(
                "The column %r alone tells the classes apart %.0f%% of the time. If it is only "
                "known after the label, or derived from it, it is a leak: use --drop.",
                name,
                50 * (1 + strength),
            )
