"""From noisy histograms to each column's cut points, and to what it says of the class."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rulemeld.logic.formulas import Condition
from rulemeld.logic.metrics import Floats
from rulemeld.logic.vocabulary import Feature
from rulemeld.protocol.searching import Axis
from rulemeld.settings.tables import ColumnSettings

_STEPS = np.array([float(f"{digit}e{power}") for power in range(-4, 9) for digit in (1, 2, 5)])
_NUMBERS = np.concatenate([-_STEPS[::-1], [0], _STEPS])
_DATES = (np.arange(-70, 131, 5).astype("datetime64[Y]").astype("datetime64[D]")).astype(float)
_FLOOR = 0.02  # of each class, which is spread like all rows
_CLEAR = 3.3  # standard deviations, which noise seldom reaches in any bin of a histogram
_FLATTENING = 0.3  # tails get more bins than rows, as rare classes live there
_STRENGTHS = np.geomspace(0.02, 10, 8)  # the relative variance of a level's classes
_SMOOTH = 0.15  # the share of a number's rows over which its classes stay alike


class Histogram(NamedTuple):
    """One column's estimated rows: `(levels, classes)`."""

    feature: Feature
    counts: Floats

    @property
    def gain(self) -> float:
        """The fall in Gini impurity from knowing the level, if classes weighed the same."""
        shares = self.counts / self.counts.sum(axis=0)
        return float((shares**2 / shares.sum(axis=1, keepdims=True)).sum()) - 1


def levels_of(feature: Feature) -> Axis:
    """A level for each category or bin, and a last one for missing cells."""
    if feature.kind == "category":
        return tuple((Condition(feature.name, "=", value),) for value in feature.values)
    bins = ((Condition(feature.name, "<=", cut),) for cut in feature.cuts)
    return *bins, (Condition(feature.name, "is present"),)


def with_public_cuts(feature: Feature, entry: ColumnSettings) -> Feature:
    """Round numbers of every size, or years. A declared range narrows them, and is divided too."""
    edges = _DATES if feature.kind == "date" else _NUMBERS
    low, high = (0, 1) if entry.type == "probability" else entry.limits
    if -np.inf < low < high < np.inf:
        edges = np.union1d(edges, _rounded(np.linspace(low, high, 11), (high - low) / 10))
    return replace(feature, cuts=tuple(np.unique(edges.clip(low, high)).tolist()))


def spread_cuts(feature: Feature, counts: Floats, sd: float, bins: int) -> set[float]:
    """Divide the window in which `(levels,)` counts stand above the noise."""
    edges, inner = np.array(feature.cuts), counts[1:-2]
    is_clear = inner > _CLEAR * sd
    beside = is_clear | (np.convolve(is_clear & (edges[1:] != 0), [1, 1, 1])[1:-1] > 0)
    mass = np.where(beside & (inner > sd), inner, 0) ** _FLATTENING
    if not mass.any():
        return set()
    cuts: list[float] = []
    parts = np.diff(np.rint(np.cumsum(mass) * bins / mass.sum()), prepend=0).astype(int)
    for low, high, count in zip(edges, edges[1:], np.maximum(parts, mass > 0), strict=False):
        if count:
            steps = np.linspace(low, high, 1 + (count if high else 1))  # up to 0 lies only 0
            cuts += [*_rounded(steps[1:-1], steps[1] - low), high]
    if len(cuts) > 1 and counts[-2] <= sd and not mass[edges[:-1] >= cuts[-1]].any():
        cuts.pop()
    return set(map(float, cuts))


def _rounded(values: Floats, spacing: float) -> Floats:
    return np.round(values, -int(np.floor(np.log10(spacing / 1.5)))) + 0.0


def denoised(feature: Feature, counts: Floats, sd: float, members: Floats) -> Histogram:
    """Shrink `(levels, classes)` counts towards independence, as far as noise could explain them.

    Each class's departure is a Gaussian process over the levels, whose strength is unknown.
    """
    classes, totals = len(members), counts.sum(axis=1)
    has_missing = totals[-1] > _CLEAR * sd * classes**0.5
    totals[-1] *= has_missing
    totals[totals < sd * classes**0.5] = 0
    shares = nearest_counts(totals, min(totals.sum(), members.sum())) + 1e-3
    shares /= shares.sum()
    alike = np.eye(len(shares))
    if feature.kind != "category":
        places = np.cumsum(shares[:-1]) - shares[:-1] / 2
        alike[:-1, :-1] = np.exp(-np.abs(places - places[:, np.newaxis]) / _SMOOTH)
    expected = np.outer(shares, members)
    fits = list(_fits(counts - expected, expected, alike, sd))
    logs = np.array([log for log, _ in fits])
    weights = np.exp(logs - np.logaddexp.reduce(logs))
    departure = sum(weight * mean for weight, (_, mean) in zip(weights, fits, strict=True))
    # Clipping at zero would add rows, most of all to a rare class.
    by_class = map(nearest_counts, (expected + departure).T, members)
    found = (1 - _FLOOR) * np.column_stack(list(by_class)) + _FLOOR * expected
    return Histogram(replace(feature, has_missing=bool(has_missing)), found)


def _fits(
    residuals: Floats, expected: Floats, alike: Floats, sd: float
) -> Iterator[tuple[float, Any]]:
    """For each strength from none on, the log-likelihood and the mean departure."""
    by_class, left = expected.T, residuals.T[..., np.newaxis]
    rest = 1 - by_class.sum(axis=1, keepdims=True) / by_class.sum()
    # A level with few rows can hold much of a rare class, so it varies more for its size.
    size = np.sqrt(by_class * by_class.mean(axis=1, keepdims=True))
    signal = alike * (size * rest)[:, :, np.newaxis] * size[:, np.newaxis]
    noise = np.eye(len(alike)) * (sd**2 + by_class * rest)[:, np.newaxis]
    for strength in (0, *_STRENGTHS):
        covariance = strength * signal + noise
        solved = np.linalg.solve(covariance, left)
        log = -((left * solved).sum() + np.linalg.slogdet(covariance)[1].sum()) / 2
        yield float(log), (strength * signal @ solved)[..., 0].T


def nearest_counts(noisy: Floats, total: float) -> Floats:
    """The counts with this total, and none below zero, that are nearest to the noisy ones."""
    ordered = np.sort(noisy)[::-1]
    excess = ((ordered.cumsum() - max(total, 0)) / np.arange(1, len(noisy) + 1)).max()
    return np.maximum(noisy - excess, 0)
