"""The server's share of VisionLogic's Eq. 5: Adam on gradients summed over the sites.

One step is one exchange, and equals the step that a single site with all the images would take.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from rulemeld.logic.metrics import Counts
from rulemeld.progress import advance
from rulemeld.settings.run import VisionSettings
from rulemeld.vision.counting import ONE, Floats
from rulemeld.vision.distillation import Student
from rulemeld.vision.predicates import Predicates
from rulemeld.vision.statistics import Histogram

_SHARPNESS_RANGE = 0.5, 5.0
_CONVERGED = 1e-4


class Batch(NamedTuple):
    """In each epoch the images fall at random into so many `batches`."""

    epoch: int
    number: int
    batches: int


Ask = Callable[[Student, Batch], tuple[Counts, Counts | None]]
"""Sums `count_gradients` over a batch and, for an epoch's first, over the validation images."""


@dataclass(frozen=True, eq=False)
class Trained:
    """The student of least validation KL, and that KL before each epoch and after the last."""

    student: Student
    divergences: list[float]

    @property
    def windows(self) -> list[int]:
        """The rank window on which each predicate came to lean most."""
        return (np.linalg.norm(self.student.weight, axis=0).argmax(axis=1) + 1).tolist()


def warm_start(
    seeds: Predicates, appearances: Counts, images: Counts, histogram: Histogram, width: float
) -> Student:
    """Start from centred class frequencies of (classes, predicates, windows), and class priors."""
    frequencies = appearances / np.maximum(images, 1)[:, None, None]
    weight = frequencies - appearances.sum(axis=0) / images.sum()
    units = width * histogram.grid.deviation[seeds.channels] if width else np.ones(len(seeds))
    priors = np.maximum(images, 0.5) / images.sum()
    return Student(seeds, units, np.ones(len(seeds)), weight, np.log(priors))


def train_thresholds(
    start: Student, ask: Ask, histogram: Histogram, budget: float, settings: VisionSettings
) -> Trained:
    """Follow C.2's schedule. `budget` limits the predicates true of an average image."""
    images = int(histogram.counts[0].sum())
    batches = ceil(images / (settings.batch_size or images))
    optimiser = _Optimiser(start, histogram, budget, settings)
    student, best = start, start
    divergences: list[float] = []
    for epoch in range(settings.epochs + 1):
        gradients, validation = ask(student, Batch(epoch, 0, batches))
        assert validation is not None
        judged = validation if validation[-1] else gradients
        gain = min(divergences, default=inf) - (divergence := judged[-2] / max(judged[-1], 1))
        divergences.append(float(divergence))
        best = student if gain > 0 else best
        waited = epoch - int(np.argmin(divergences))
        if epoch == settings.epochs or 0 <= gain < _CONVERGED or waited >= settings.patience:
            break
        student = optimiser.step(student, gradients)
        for index in range(1, batches):
            student = optimiser.step(student, ask(student, Batch(epoch, index, batches))[0])
        advance("Training thresholds", epoch + 1, settings.epochs)
    advance("Training thresholds", settings.epochs, settings.epochs)
    return Trained(best, divergences)


class _Optimiser:
    """Adam on Eq. 5. After each step, thresholds return to the data's range and to the budget."""

    def __init__(
        self, start: Student, histogram: Histogram, budget: float, settings: VisionSettings
    ) -> None:
        self.seeds, self.histogram = start.predicates, histogram
        self.budget, self.settings = budget, settings
        size = len(self.seeds)
        rates = settings.threshold_rate, settings.rule_rate
        self.rates = np.repeat(rates, [2 * size, start.weight.size + len(start.bias)])
        self.momentum, self.energy = np.zeros(len(self.rates)), np.zeros(len(self.rates))
        self.steps = 0
        self.range = [histogram.quantile(self.seeds.channels, np.full(size, q)) for q in (0, 1)]

    def step(self, student: Student, total: Counts) -> Student:
        if not total[-1]:
            return student
        size = len(self.seeds)
        move = self._adam(self._gradient(student, total / ONE / (total[-1] / ONE)))
        tightness, sharpness, weight, bias = np.split(move, [size, 2 * size, -len(student.bias)])
        thresholds = student.predicates.thresholds + tightness * student.units * self.seeds.signs
        moved = replace(self.seeds, thresholds=np.clip(thresholds, self.range[0], self.range[1]))
        return Student(
            moved.within(self.budget, self.histogram),
            student.units,
            np.clip(student.sharpness + sharpness, *_SHARPNESS_RANGE),
            student.weight + weight.reshape(student.weight.shape),
            student.bias + bias,
        )

    def _gradient(self, student: Student, mean: Floats) -> Floats:
        """Add the penalties to the sites' mean gradients."""
        size, settings = len(self.seeds), self.settings
        teach, use = mean[: 4 * size].reshape(2, 2, size)
        size_penalty = settings.lambda_use
        if student.predicates.expected_active(self.histogram) > 0.98 * self.budget:
            # At the budget, raise the price of use until loosening everything gains nothing.
            size_penalty = max(size_penalty, teach[0].sum() / max(-use[0].sum(), 1e-12))
        drift = (student.predicates.thresholds - self.seeds.thresholds) * self.seeds.signs
        by_tightness, by_sharpness = teach + size_penalty * use
        by_tightness += 2 * settings.lambda_threshold * drift / student.units
        by_sharpness += 2 * settings.lambda_sharpness * (student.sharpness - 1)
        return np.concatenate([by_tightness, by_sharpness, mean[4 * size : -2]])

    def _adam(self, gradient: Floats) -> Floats:
        self.steps += 1
        self.momentum += 0.1 * (gradient - self.momentum)
        self.energy += 0.001 * (gradient**2 - self.energy)
        spread = np.sqrt(self.energy / (1 - 0.999**self.steps)) + 1e-8
        return -self.rates * self.momentum / (1 - 0.9**self.steps) / spread
