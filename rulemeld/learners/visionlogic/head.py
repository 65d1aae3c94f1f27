"""The net that VisionLogic explains: a linear head on a backbone's activations (section 3.1).

logits           F^c(x) = W^c . z(x) + b^c
contributions    u_j^c(x) = W_j^c z_j(x), ranked within each image (the R^c of Eq. 1 and 4)

The paper's nets come with a head. Where the classes are not ImageNet's, the sites fit one here.
Functions named `count_...` run at a site, and return integers that add over sites. `features` are
(images, channels) and `labels` are (images,), here and in the modules that follow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from rulemeld.logic.fixed_point import from_fixed, to_fixed
from rulemeld.logic.logistic import minimise
from rulemeld.logic.metrics import Counts
from rulemeld.vision.predicates import Floats, Indices, Truth

_BLOCK = 512  # images at a time, which bounds the temporary arrays
_PENALTY = 0.01  # L2, for each channel, once activations have unit variance on average
_LEAST_VARIANCE = 2**-20  # what fixed point resolves; a dead channel must not divide by zero


def blocks(images: int) -> Iterator[slice]:
    """Cut so many images into consecutive blocks."""
    return (slice(start, start + _BLOCK) for start in range(0, images, _BLOCK))


def sum_by_class(values: NDArray[Any], labels: Indices, classes: int) -> Counts:
    """Add integers of shape (images, ...) up to (classes, ...)."""
    total = np.zeros((classes, *values.shape[1:]), np.int64)
    for label in np.unique(labels):
        total[label] = values[labels == label].sum(axis=0, dtype=np.int64)
    return total


def has_company(labels: Indices) -> Truth:
    """Return the images that are not the only one of their class."""
    return np.bincount(labels)[labels] > 1


@dataclass(frozen=True, eq=False)
class Head:
    """The last linear layer. `weight` is (classes, channels), and `bias` is (classes,)."""

    weight: Floats
    bias: Floats

    def scores(self, features: Floats) -> Floats:
        """Return the logits, as (images, classes)."""
        return features @ self.weight.T + self.bias

    def predict(self, features: Floats) -> Indices:
        """Return the net's class for each image."""
        return self.scores(features).argmax(axis=1)

    def contributions(self, features: Floats, labels: Indices) -> Floats:
        """What each channel adds to the logit of each image's class, as (images, channels)."""
        return features * self.weight[labels]

    def top_contributors(self, features: Floats, labels: Indices, count: int) -> Indices:
        """Return the channels of rank 1, 2, ..., as (images, count)."""
        top = np.empty((len(labels), min(count, features.shape[1])), np.intp)
        for block in blocks(len(labels)):
            contributions = self.contributions(features[block], labels[block])
            top[block] = np.argsort(-contributions, axis=1, kind="stable")[:, :count]
        return top


def count_moments(features: Floats, labels: Indices, classes: int) -> Counts:
    """Return (classes + 1, channels + 1): for each class its sums and its number of images, and
    last the sums of squares and the number of negative activations.

    Each image is rounded before it is added, so the totals do not depend on who holds it.
    """
    total = np.zeros((classes + 1, features.shape[1] + 1), np.int64)
    for block in blocks(len(labels)):
        values = features[block].astype(np.float64)
        total[:-1, :-1] += sum_by_class(to_fixed(values), labels[block], classes)
        total[-1, :-1] += to_fixed(values**2).sum(axis=0)
        total[-1, -1] += (values < 0).sum()
    total[:-1, -1] = np.bincount(labels, minlength=classes)
    return total


@dataclass(frozen=True, eq=False)
class Moments:
    """`images` is (classes,), `class_means` is (classes, channels), and the rest (channels,).

    `signed` says whether any activation was negative.
    """

    images: Counts
    class_means: Floats
    mean: Floats
    deviation: Floats
    signed: bool

    @classmethod
    def of(cls, total: Counts) -> "Moments":
        """Read summed `count_moments`. A class without images takes the overall mean."""
        images, sums = total[:-1, -1], from_fixed(total[:-1, :-1])
        count = max(images.sum(), 1)
        mean = sums.sum(axis=0) / count
        variance = np.maximum(from_fixed(total[-1, :-1]) / count - mean**2, _LEAST_VARIANCE)
        class_means = np.where(images[:, None] > 0, sums / np.maximum(images, 1)[:, None], mean)
        return cls(images, class_means, mean, np.sqrt(variance), bool(total[-1, -1]))


def count_head_gradient(head: Head, features: Floats, labels: Indices) -> Counts:
    """Return the summed cross-entropy's gradient by weights, then by biases, then the loss."""
    weight, bias, loss = np.zeros(head.weight.shape), np.zeros(len(head.bias)), 0.0
    for block in blocks(len(labels)):
        values = features[block].astype(np.float64)
        logs = log_softmax(head.scores(values), axis=1)
        right = np.arange(len(values)), labels[block]
        errors = np.exp(logs)
        errors[right] -= 1
        weight += errors.T @ values
        bias += errors.sum(axis=0)
        loss -= logs[right].sum()
    return to_fixed(np.concatenate([weight.ravel(), bias, [loss]]))


def fit_head(
    moments: Moments,
    summed_gradient: Callable[[Head], Counts],
    steps: int,
    around: Head | None = None,
    repeats: float = 1,
) -> Head:
    """Logistic regression by L-BFGS, which asks for at most `steps` gradients.

    Summed gradients are those of the pooled images, so skewed sites cost nothing. With `around`,
    the fit starts there, and the penalty is on the distance from it. `repeats` is how often an
    average image is in the sums.
    """
    classes, channels = moments.class_means.shape
    images, scale = moments.images.sum(), np.sqrt(np.mean(moments.deviation**2) * channels)
    origin = around or Head(np.zeros((classes, channels)), np.zeros(classes))
    sizes = origin.weight.size, classes
    penalty = repeats * np.repeat([_PENALTY, _PENALTY if around else 0], sizes)

    def objective(flat: Floats) -> tuple[float, Floats, Head]:
        weight, bias = flat[:-classes].reshape(classes, channels) / scale, flat[-classes:] / 4
        head = Head(origin.weight + weight, origin.bias + bias - weight @ moments.mean)
        total = from_fixed(summed_gradient(head))
        by_bias = total[-classes - 1 : -1]
        by_weight = total[: weight.size].reshape(weight.shape) - np.outer(by_bias, moments.mean)
        gradient = np.append(by_weight / scale, by_bias / 4) + penalty * flat
        return (total[-1] + penalty @ flat**2 / 2) / images, gradient / images, head

    # The nearest class mean is a good classifier already, which saves exchanges.
    offsets = (moments.class_means - moments.mean) / scale
    start = (0 if around else 5) * offsets / max((offsets**2).sum(axis=1).mean(), 1e-6)
    best = minimise(objective, np.append(start, np.zeros(classes)), steps)
    return Head(best.weight.astype(np.float32), best.bias.astype(np.float32))


def train_locally(head: Head, features: Floats, labels: Indices, steps: int) -> Head:
    """A site's round: fit its own images, while keeping near the global head."""
    kept = has_company(labels)
    if not kept.any():
        return head
    features, labels = features[kept], labels[kept]
    moments = Moments.of(count_moments(features, labels, len(head.bias)))
    return fit_head(moments, lambda at: count_head_gradient(at, features, labels), steps, head)


def classify_by_the_others(features: Floats, labels: Indices, classes: int) -> Indices:
    """Give each image the class whose other images it is most like, on average, as (images,).

    A head can learn any labels of a few hundred images by heart. This cannot.
    """
    centred = features - features.mean(axis=0)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
    members = np.arange(classes) == labels[:, None]
    likeness = centred @ (centred.T @ members) - members * (centred**2).sum(axis=1, keepdims=True)
    others = members.sum(axis=0) - members
    return np.where(others > 0, likeness / np.maximum(others, 1), -np.inf).argmax(axis=1)
