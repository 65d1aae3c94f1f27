"""Learning the thresholds (VisionLogic, Eq. 2 to 5, and section C.2).

Eq. 2, 3    soft_j = sigmoid(s_j (z_j - T_j)), mirrored on a negative branch
Eq. 4       P_j,k = soft_j * [contribution j ranks in the top k], with SoftSort's ranks
Eq. 5       KL(net, softmax(W_rule P + b_rule))       the KL loss
            + lambda_T |T - T^(0)|^2                  the pull towards the seeds
            + lambda_s sum_j (s_j - 1)^2              the sharpness penalty
            + lambda_use sum_j |P_j|                  the group lasso, over the windows k

Sites sum the gradients of the two terms that need images; the server adds the other two and takes
Adam's step. One step is one exchange, and equals that of a single site with all the images.
Gradients are by *tightness*: a threshold in its predicate's unit, signed so that more is stricter.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, inf
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, softmax

from rulemeld.learners.visionlogic.head import Head, blocks, sum_by_class
from rulemeld.learners.visionlogic.seeds import ChannelHistograms
from rulemeld.logic.adam import Adam
from rulemeld.logic.fixed_point import to_fixed
from rulemeld.logic.metrics import Counts
from rulemeld.progress import advance
from rulemeld.settings.run import VisionSettings
from rulemeld.vision.predicates import Floats, Indices, Predicates

# These three are section C.2's.
_EPSILON = 1e-6  # inside the sigmoid
_SHARPNESS_RANGE = 0.5, 5.0
_CONVERGED = 1e-4  # a smaller gain in validation KL ends the training

_NEARLY = 0.98  # So much of the budget counts as all of it: a step seldom lands on it exactly.


@dataclass(frozen=True, eq=False)
class Student:
    """Soft predicates under the rule head, which serves only to place their thresholds.

    `units`, in which margins are measured, and `sharpness` are (predicates,). `weight` is
    (classes, predicates, windows), and `bias` is (classes,).
    """

    predicates: Predicates
    units: Floats
    sharpness: Floats
    weight: Floats
    bias: Floats

    @property
    def gradient_size(self) -> int:
        """The length of what `count_gradients` returns."""
        return 4 * len(self.predicates) + self.weight.size + len(self.bias) + 2

    def soft_predicates(self, features: Floats) -> Floats:
        """Eq. 2's relaxation, as (images, predicates)."""
        return expit(self.sharpness * self.predicates.margins(features) / self.units + _EPSILON)


def soft_top(contributions: Floats, windows: int, temperature: float) -> Floats:
    """Eq. 4's rank test by SoftSort (Prillo and Eisenschlos 2020), for k = 1, 2, ...

    Maps (images, channels) to (images, channels, windows).
    """
    best = -np.sort(-contributions, axis=1)[:, :windows]
    closeness = -np.abs(best[:, :, None] - contributions[:, None, :]) / temperature
    return np.minimum(softmax(closeness, axis=2).cumsum(axis=1), 1).transpose(0, 2, 1)


def count_windows(
    predicates: Predicates, head: Head, features: Floats, labels: Indices, windows: int
) -> Counts:
    """Count Eq. 4's hard predicates, as (classes, predicates, windows)."""
    top = head.top_contributors(features, labels, windows)
    ranked = (top[:, None, :] == predicates.channels[:, None]).cumsum(axis=2, dtype=np.int8) > 0
    return sum_by_class(ranked & predicates.active(features)[:, :, None], labels, len(head.bias))


def warm_start(
    seeds: Predicates,
    appearances: Counts,
    images: Counts,
    histograms: ChannelHistograms,
    width: float,
) -> Student:
    """Start the rule head from centred class frequencies and class priors.

    `appearances` is summed `count_windows`, and `images` is (classes,). A predicate's unit is
    `width` standard deviations of its channel or, if that is 0, the activation's own.
    """
    frequencies = appearances / np.maximum(images, 1)[:, None, None]
    weight = frequencies - appearances.sum(axis=0) / images.sum()
    units = width * histograms.bins.deviation[seeds.channels] if width else np.ones(len(seeds))
    priors = np.maximum(images, 0.5) / images.sum()
    return Student(seeds, units, np.ones(len(seeds)), weight, np.log(priors))


def count_gradients(
    student: Student, head: Head, features: Floats, temperature: float | None
) -> Counts:
    """Return sums over a site's images, in fixed point. No temperature means no rank windows.

    In order: the KL loss's gradients by tightness and by sharpness; the same two of the group
    lasso; the KL loss's by weight and by bias; the KL loss itself; and the number of images.
    """
    total = np.zeros(student.gradient_size)
    for block in blocks(len(features)):
        total += _gradients(student, head, features[block].astype(np.float64), temperature)
    return to_fixed(total)


def _gradients(student: Student, head: Head, features: Floats, temperature: float | None) -> Floats:
    teacher = log_softmax(head.scores(features), axis=1)
    soft = student.soft_predicates(features)
    if temperature is None:
        windows: Floats = np.ones((*soft.shape, 1))
    else:
        contributions = head.contributions(features, teacher.argmax(axis=1))
        windows = soft_top(contributions, student.weight.shape[2], temperature)
        windows = windows[:, student.predicates.channels]
    inputs = (soft[:, :, None] * windows).reshape(len(soft), -1)
    weight = student.weight.reshape(len(student.bias), -1)
    logs = log_softmax(inputs @ weight.T + student.bias, axis=1)
    kl_loss = (np.exp(teacher) * (teacher - logs)).sum()

    errors = np.exp(logs) - np.exp(teacher)
    kl_by_soft = ((errors @ weight).reshape(windows.shape) * windows).sum(axis=2)
    lasso_by_soft = np.linalg.norm(windows, axis=2)
    margins, parts = student.predicates.margins(features) / student.units, []
    for by_soft in (kl_by_soft, lasso_by_soft):
        slopes = by_soft * soft * (1 - soft)
        parts += [-student.sharpness * slopes.sum(axis=0), (slopes * margins).sum(axis=0)]
    by_weight, by_bias = errors.T @ inputs, errors.sum(axis=0)
    return np.concatenate([*parts, by_weight.ravel(), by_bias, [kl_loss, len(features)]])


def objective_gradient(
    student: Student,
    total: Counts,
    seeds: Predicates,
    settings: VisionSettings,
    at_budget: bool = False,
) -> Floats:
    """Return Eq. 5's gradient by tightness, sharpness, weight and bias, in one vector.

    `total` is `count_gradients`, summed over the sites.
    """
    size, mean = len(seeds), total / total[-1]
    kl_loss, lasso = mean[: 4 * size].reshape(2, 2, size)
    lambda_use = settings.lambda_use
    if at_budget:  # Raise it until loosening every threshold gains nothing.
        lambda_use = max(lambda_use, kl_loss[0].sum() / max(-lasso[0].sum(), 1e-12))
    drift = (student.predicates.thresholds - seeds.thresholds) * seeds.signs / student.units
    by_tightness, by_sharpness = kl_loss + lambda_use * lasso
    by_tightness += 2 * settings.lambda_threshold * drift
    by_sharpness += 2 * settings.lambda_sharpness * (student.sharpness - 1)
    return np.concatenate([by_tightness, by_sharpness, mean[4 * size : -2]])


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


def train_thresholds(
    start: Student,
    ask: Ask,
    histograms: ChannelHistograms,
    budget: float,
    settings: VisionSettings,
    repeats: float = 1,
) -> Trained:
    """Follow C.2's schedule. `budget` limits the predicates true of an average image.

    `repeats` is how often an average image is in the sums.
    """
    images = histograms.counts[0].sum() / repeats
    batches = ceil(images / (settings.batch_size or images))
    sizes = 2 * len(start.predicates), start.weight.size + len(start.bias)
    rates = np.repeat([settings.threshold_rate, settings.rule_rate], sizes)
    adam = Adam(rates, rates)

    def step(student: Student, total: Counts) -> Student:
        if not total[-1]:  # No image fell in this batch.
            return student
        at_budget = histograms.expected_active(student.predicates) > _NEARLY * budget
        gradient = objective_gradient(student, total, start.predicates, settings, at_budget)
        return _moved(student, -adam.descent(gradient), histograms, budget)

    student, best = start, start
    divergences: list[float] = []
    for epoch in range(settings.epochs + 1):
        gradients, validation = ask(student, Batch(epoch, 0, batches))
        assert validation is not None
        judged = validation if validation[-1] else gradients
        divergence = float(judged[-2] / max(judged[-1], 1))
        gain = min(divergences, default=inf) - divergence
        divergences.append(divergence)
        if gain > 0:
            best = student
        waited = epoch - int(np.argmin(divergences))
        if epoch == settings.epochs or 0 <= gain < _CONVERGED or waited >= settings.patience:
            break
        student = step(student, gradients)
        for index in range(1, batches):
            student = step(student, ask(student, Batch(epoch, index, batches))[0])
        advance("Training thresholds", epoch + 1, settings.epochs)
    advance("Training thresholds", settings.epochs, settings.epochs)
    return Trained(best, divergences)


def _moved(student: Student, move: Floats, histograms: ChannelHistograms, budget: float) -> Student:
    """Take one step, and bring the thresholds back to the data's range and to the budget."""
    predicates, size = student.predicates, len(student.predicates)
    tightness, sharpness, weight, bias = np.split(move, [size, 2 * size, -len(student.bias)])
    lowest, highest = (histograms.quantile(predicates.channels, np.full(size, q)) for q in (0, 1))
    thresholds = predicates.thresholds + tightness * student.units * predicates.signs
    moved = replace(predicates, thresholds=np.clip(thresholds, lowest, highest))
    return Student(
        histograms.tighten(moved, budget),
        student.units,
        np.clip(student.sharpness + sharpness, *_SHARPNESS_RANGE),
        student.weight + weight.reshape(student.weight.shape),
        student.bias + bias,
    )
