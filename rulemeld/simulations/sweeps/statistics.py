"""Means over seeds, and differences paired by seed, each with its 95% interval (Student's t)."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import permutations
from statistics import fmean, stdev
from typing import NamedTuple

from rulemeld.simulations.sweeps.axes import SEED, Label
from rulemeld.simulations.sweeps.grid import Cell, Sweep
from rulemeld.simulations.sweeps.results import Result

Place = tuple[Label, ...]
"""A label on each axis but the seeds'."""

Samples = dict[Place, dict[str, dict[Label, float]]]
"""Values by place, figure and seed."""

_MOST_FULLY_PAIRED = 12


class Estimate(NamedTuple):
    """One seed gives no `margin`, which is half the interval's width."""

    seeds: int
    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        count = len(values)
        margin = _t_quantile(count - 1) * stdev(values) / count**0.5 if count > 1 else None
        return cls(count, fmean(values), margin)

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)

    @property
    def excludes_zero(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin


Estimates = dict[str, Estimate]
"""By figure."""


def gather(sweep: Sweep, ended: Iterable[tuple[Cell, Result]]) -> Samples:
    samples: Samples = {}
    for cell, result in ended:
        figures = samples.setdefault(tuple(cell.labels[axis] for axis in sweep.axes), {})
        for figure, value in result.figures.items():
            figures.setdefault(figure, {})[cell.labels[SEED]] = value
    return samples


def means(samples: Samples) -> dict[Place, Estimates]:
    return {
        place: {figure: Estimate.of([*by_seed.values()]) for figure, by_seed in figures.items()}
        for place, figures in samples.items()
    }


def differences(sweep: Sweep, samples: Samples) -> dict[tuple[Place, Label], Estimates]:
    """Return each place less each other entry of the compared axis, on the seeds that both have.

    On a long axis, only the reference is subtracted.
    """
    if sweep.compare is None:
        return {}
    axis = sweep.axes.index(sweep.compare)
    rivals: dict[Place, list[Place]] = {}
    for place in samples:
        rivals.setdefault((*place[:axis], *place[axis + 1 :]), []).append(place)
    found = {}
    for places in rivals.values():
        pairs: Iterable[tuple[Place, ...]] = permutations(places, 2)
        if len(places) > _MOST_FULLY_PAIRED:
            pairs = [(a, b) for b in places if b[axis] == sweep.reference for a in places if a != b]
        for own, other in pairs:
            found[own, other[axis]] = _subtract(samples[own], samples[other], sweep.figures)
    return found


def _subtract(
    own: Mapping[str, Mapping[Label, float]],
    other: Mapping[str, Mapping[Label, float]],
    figures: Sequence[str],
) -> Estimates:
    estimates = {}
    for figure in figures:
        first, second = own.get(figure, {}), other.get(figure, {})
        if gaps := [first[seed] - second[seed] for seed in first if seed in second]:
            estimates[figure] = Estimate.of(gaps)
    return estimates


@cache
def _t_quantile(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))
