"""The linear head on a backbone's activations: the network that the predicates explain."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from rulemeld.logic.metrics import Counts
from rulemeld.vision.counting import ONE, Floats, Indices, blocks, fixed, log_softmax
from rulemeld.vision.statistics import Moments

# The L2 penalty for each channel, once activations have unit variance on average.
_PENALTY = 0.01


@dataclass(frozen=True, eq=False)
class Head:
    """`weight` is (classes, channels)."""

    weight: Floats
    bias: Floats

    def scores(self, features: Floats) -> Floats:
        return features @ self.weight.T + self.bias

    def predict(self, features: Floats) -> Indices:
        return self.scores(features).argmax(axis=1)

    def contributions(self, features: Floats, labels: Indices) -> Floats:
        """How far each channel pushes each image towards its class: u in VisionLogic's Eq. 4."""
        return features * self.weight[labels]

    def top_contributors(self, features: Floats, labels: Indices, count: int) -> Indices:
        """Return each image's `count` channels of best rank, best first."""
        top = np.empty((len(labels), min(count, features.shape[1])), np.intp)
        for block in blocks(len(labels)):
            pushes = self.contributions(features[block], labels[block])
            top[block] = np.argsort(-pushes, axis=1, kind="stable")[:, :count]
        return top


def count_head_gradient(head: Head, features: Floats, labels: Indices) -> Counts:
    """Return the summed cross-entropy's gradient by weights, then by biases, then the loss."""
    weight, bias, loss = np.zeros(head.weight.shape), np.zeros(len(head.bias)), 0.0
    for block in blocks(len(labels)):
        values = features[block].astype(np.float64)
        logs = log_softmax(head.scores(values))
        right = np.arange(len(values)), labels[block]
        errors = np.exp(logs)
        errors[right] -= 1
        weight += errors.T @ values
        bias += errors.sum(axis=0)
        loss -= logs[right].sum()
    return fixed(np.concatenate([weight.ravel(), bias, [loss]]))


def fit_head(moments: Moments, summed_gradient: Callable[[Head], Counts], steps: int) -> Head:
    """Logistic regression by L-BFGS, asking the sites for at most `steps` gradients.

    Summed gradients are those of the pooled images, so skewed sites cost nothing.
    """
    from scipy.optimize import minimize

    classes, channels = moments.class_means.shape
    images, scale = moments.images.sum(), np.sqrt(np.mean(moments.deviation**2) * channels)
    tried: list[tuple[float, Head]] = []

    def objective(flat: Floats) -> tuple[float, Floats]:
        if len(tried) == steps:
            raise StopIteration
        weight, bias = flat[:-classes].reshape(classes, channels), flat[-classes:] / 4
        head = Head(weight / scale, bias - weight @ moments.mean / scale)
        total = summed_gradient(head) / ONE
        by_bias = total[-classes - 1 : -1]
        by_weight = total[: weight.size].reshape(weight.shape) - np.outer(by_bias, moments.mean)
        by_weight = by_weight / scale + _PENALTY * weight
        tried.append(((total[-1] + _PENALTY / 2 * (weight**2).sum()) / images, head))
        return tried[-1][0], np.concatenate([by_weight.ravel(), by_bias / 4]) / images

    # The nearest class mean is a good classifier already, which saves exchanges.
    offsets = (moments.class_means - moments.mean) / scale
    start = 5 * offsets / max((offsets**2).sum(axis=1).mean(), 1e-6)
    with suppress(StopIteration):
        minimize(objective, np.append(start, np.zeros(classes)), jac=True, method="L-BFGS-B")
    best = min(tried, key=lambda entry: entry[0])[1]
    return Head(best.weight.astype(np.float32), best.bias.astype(np.float32))
