"""What the first sums say before any search: leaks, confounding by site, and repeated people.

`histograms` count all rows by (class, bin), and `squares` is the sum of `CountSquares`.
"""

import numpy as np

from rulemeld.logic.bins import Bins
from rulemeld.logic.metrics import Counts
from rulemeld.logic.sampling import WEIGHT_UNIT
from rulemeld.progress import log

_NEARLY_PERFECT, _STRONG = 0.97, 0.75  # separations: hit rate less false alarm rate
_FEWER_ERRORS = 2.5  # times, that a strong column makes than an ordinary one, if it is a leak
_ORDINARY_RANK = 4  # of a column that is no leak, although a few others may be
_LEAST_ROWS = 50  # with fewer, chance separates classes too

_LEAST_EFFECT = 0.02  # the share of the variance that lies between sites
_STANDARD_ERRORS = 5
_LEAST_DESIGN_EFFECT = 1.25


def warn_of_leaks(histograms: Counts, bins: Bins) -> None:
    """Warn of a column that gives the label away.

    It is suspect if one condition per class all but separates the classes, or if it separates them
    well and makes far fewer errors than the columns that come next.
    """
    class_and_rest = np.stack([histograms, histograms.sum(axis=0) - histograms], axis=1)
    rows = bins.rows_in(class_and_rest)
    if rows[0].sum() < _LEAST_ROWS:
        return
    shares = bins.counts(class_and_rest) / np.maximum(rows, 1)[..., np.newaxis]
    columns = [condition.column for condition in bins.conditions]
    starts = np.sort(np.unique(columns, return_index=True)[1])
    best_by_class = np.maximum.reduceat(shares[:, 0] - shares[:, 1], starts, axis=1)
    separations = best_by_class.mean(axis=0)
    ordinary = np.sort(separations)[::-1][min(_ORDINARY_RANK, len(separations) // 2)]
    for start, separation in zip(starts, separations, strict=True):
        stands_out = separation >= _STRONG and 1 - separation < (1 - ordinary) / _FEWER_ERRORS
        if stands_out or separation >= _NEARLY_PERFECT:
            log.warning(
                "The column %r alone tells the classes apart %.0f%% of the time. If it is only "
                "known after the label, or derived from it, it is a leak: use --drop.",
                columns[start],
                50 * (1 + separation),
            )


def is_confounded(histograms: Counts, squares: Counts, bins: Bins, repeats: float) -> bool:
    """Whether rules could profit by telling sites apart, by two chi-squared tests.

    That takes sites that differ both in their mix of classes and in their rows of one class. Where
    they differ by class alone, weighting them would only throw evidence away. A person's `repeats`
    rows vary together, which looks like a difference between sites.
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


def _is_clear(chi_squared: np.ndarray, freedom: np.ndarray, rows: float) -> np.ndarray:
    by_chance = _STANDARD_ERRORS * (np.sqrt(2 * freedom) + _STANDARD_ERRORS / 2)
    return chi_squared - freedom > np.maximum(by_chance, _LEAST_EFFECT * rows)


def usual_mix(squares: Counts) -> tuple[float, ...]:
    """The mix to expect at the next site: the mean of the sites', and not that of their rows."""
    parts = squares[:, -2] + 0.5
    return tuple((parts / parts.sum()).tolist())


def design_effect(members: Counts, products: Counts) -> float:
    """How many rows tell as much about the label as one new person, from `CountRepeats`."""
    mix = members / members.sum()
    squared, crossed, whole = products.T
    effect = (squared - 2 * mix * crossed + mix**2 * whole).sum() / max(members @ (1 - mix), 1e-9)
    return float(effect) if effect >= _LEAST_DESIGN_EFFECT else 1.0
