"""The default search: spend each forward pass on the box that promises most.

Algorithm 1 learns only "pass" or "fail" from a forward pass. Here the activation itself is kept:
one Gaussian process per test predicts it for every box, starting from the spatial map, with boxes
that overlap expected to act alike. The next box is the one with the greatest expected saving in
area. Predictions only choose what to try: a box is returned only if it passed both real tests.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from rulemeld.vision.grounding.experiment import Experiment, Heat
from rulemeld.vision.grounding.findings import Box, Size
from rulemeld.vision.grounding.paper_search import CENTRAL_FRACTION, first_boxes

PerBox = NDArray[np.float32]  # one value for each box of the lattice

CELLS = 28  # a side: 8 pixels each in a usual picture
_SHORTEST_SIDE, _GREATEST_ASPECT = 2, 4  # A speck or a sliver is unrecognisable when enlarged.


class Lattice:
    """The 100,000 or so boxes whose edges lie between cells, so that all are scored at once.

    Edges are in cells; areas are fractions of the picture.
    """

    def __init__(self) -> None:
        starts, ends = np.triu_indices(CELLS + 1, _SHORTEST_SIDE)
        across, down = np.indices((len(starts), len(starts))).reshape(2, -1)
        width, height = (ends - starts)[across], (ends - starts)[down]
        area, aspect = width * height / CELLS**2, np.maximum(width / height, height / width)
        kept = (area <= CENTRAL_FRACTION) & (aspect <= _GREATEST_ASPECT)
        edges = np.stack([starts[across], starts[down], ends[across], ends[down]])
        self._edges = edges[:, kept].astype(np.int16, order="C")
        self.area: PerBox = area[kept].astype(np.float32)
        self.aspect: PerBox = aspect[kept].astype(np.float32)

    def box(self, index: int, size: Size) -> Box:
        """Return one box in the pixels of a picture of (height, width)."""
        left, top, right, bottom = self._edges[:, index]
        rows, columns = map(_cell_edges, size)
        return Box(int(columns[left]), int(rows[top]), int(columns[right]), int(rows[bottom]))

    def heat_inside(self, heat: Heat) -> PerBox:
        """Return the fraction of all heat in each box. Without heat, every pixel counts alike."""
        if not heat.any():
            return self.area
        integral = np.pad(heat.cumsum(0).cumsum(1), (1, 0))
        sums = integral[np.ix_(*map(_cell_edges, heat.shape))] / heat.sum()
        left, top, right, bottom = self._edges
        inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return inside.astype(np.float32)

    def overlaps(self, index: int) -> PerBox:
        """Return each box's intersection over union with one of them."""
        edges, one = self._edges, self._edges[:, index, None]
        sides = (np.minimum(edges[2:], one[2:]) - np.maximum(edges[:2], one[:2])).clip(0)
        shared = (sides[0] * sides[1]) / np.float32(CELLS**2)
        return shared / (self.area + self.area[index] - shared)


@cache
def lattice() -> Lattice:
    """Return the one lattice, built at first use."""
    return Lattice()


def _cell_edges(side: int) -> NDArray[np.int64]:
    return np.linspace(0, side, CELLS + 1).round().astype(np.int64)


# These numbers and those in `_forecasts` come from ResNet-18 on Imagenette's training photos.
_BASE_PASSES, _PASSES_PER_HALVING = 12, 3  # a smaller region takes more steps to close in on
_PASSES_TO_FIND_ANY = 24
_LEAST_PROMISE = 0.001  # expected saving, as a fraction of the picture
_BOLDNESS = 1.6  # above 1, a long shot at a large saving beats a safe small one
_REACH = 0.8  # how much one box's result says about boxes that overlap it less


class Forecast:
    """A belief about the margin by which each box of the lattice would pass one test."""

    def __init__(self, expected: NDArray[np.floating], spread: float) -> None:
        self._mean = expected.astype(np.float32)
        self._prior_variance = spread**2
        self._variance = np.full_like(self._mean, self._prior_variance)
        self._factors: list[PerBox] = []

    def chances(self) -> PerBox:
        """Return the probability that each box passes."""
        return ndtr(self._mean / np.sqrt(self._variance.clip(1e-8)))

    def learn(self, index: int, margin: float) -> None:
        """Condition on one observation: a step of the Cholesky factorisation."""
        covariance = self._prior_variance * np.exp((lattice().overlaps(index) - 1) / _REACH)
        for factor in self._factors:
            covariance -= factor * factor[index]
        deviation = np.sqrt(covariance[index])
        factor = covariance / deviation
        self._mean = self._mean + factor * ((margin - self._mean[index]) / deviation)
        self._variance = self._variance - factor**2
        self._factors.append(factor)


def fast_search(experiment: Experiment) -> Box | None:
    """Return a small box that passes both tests, or None."""
    boxes, (necessity, sufficiency) = lattice(), _forecasts(experiment)
    margin, unit = experiment.predicate.margin, _unit(experiment)

    def is_necessary(index: int, box: Box) -> bool:
        passed = experiment.is_necessary(box)
        necessity.learn(index, -margin(experiment.when_hidden[box]) / unit)
        return passed

    def is_sufficient(index: int, box: Box) -> bool:
        passed = experiment.is_sufficient(box)
        sufficiency.learn(index, margin(experiment.when_alone[box]) / unit)
        return passed

    best, saving, allowance = None, 1 - boxes.area, float(_PASSES_TO_FIND_ANY)
    while experiment.passes < allowance:
        necessary, sufficient = necessity.chances(), sufficiency.chances()
        chance = necessary * sufficient
        index = int((chance * saving**_BOLDNESS).argmax())
        least_promise = _LEAST_PROMISE if best else 1e-9
        if chance[index] * saving[index] < least_promise:
            break
        box, tests = boxes.box(index, experiment.size), [is_necessary, is_sufficient]
        if sufficient[index] < necessary[index]:  # A failure spares the other test.
            tests.reverse()
        if all(test(index, box) for test in tests):
            best, saving = box, np.minimum(saving, boxes.area[index] - boxes.area).clip(0)
            allowance = _BASE_PASSES - _PASSES_PER_HALVING * np.log2(boxes.area[index])
        saving[index] = 0
    return best or next(filter(experiment.passes_tests, first_boxes(experiment)), None)


def _unit(experiment: Experiment) -> float:
    """Channels differ in scale, so margins are measured against the untouched activation."""
    return max(abs(experiment.original), abs(experiment.predicate.threshold), 1e-6)


def _forecasts(experiment: Experiment) -> tuple[Forecast, Forecast]:
    """Hiding a box costs the heat in it. Alone, it suffers from being small, thin or cold."""
    boxes, heat = lattice(), lattice().heat_inside(experiment.heat)
    to_spare = experiment.predicate.margin(experiment.original) / _unit(experiment)
    lost_hidden = 0.6 * heat**2 + 0.3 * boxes.area
    lost_alone = (
        0.3 * np.log(boxes.aspect) ** 2
        - 0.25 * np.log(boxes.area)
        - 0.2 * np.log(heat / boxes.area + 0.05)
    )
    return Forecast(lost_hidden - to_spare, 0.2), Forecast(to_spare - lost_alone, 0.35)
