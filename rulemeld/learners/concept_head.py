"""Concepts from a frozen backbone: one logistic regression for each, on its cached activations.

The sites sum their gradients, and the server takes L-BFGS steps. Summed gradients are those of the
pooled images, so skewed sites cost nothing. `weight` is (concepts, channels), `bias` (concepts,).
"""

from itertools import count

import numpy as np

from rulemeld.data.image_folders import CONCEPTS_FILE, concept_labels, image_files
from rulemeld.errors import InputError
from rulemeld.learners.backbone import agreed_backbone
from rulemeld.learners.base import Site
from rulemeld.logic.fixed_point import Weights, from_fixed, to_fixed
from rulemeld.logic.logistic import minimise, risk_of
from rulemeld.logic.metrics import Floats
from rulemeld.logic.table import Table
from rulemeld.progress import advance, log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import Counted, RunConfig, SumQuery
from rulemeld.vision.checks import Details, pick
from rulemeld.vision.features import image_features

_PENALTY = 0.01  # L2, once an image's centred activations have a mean square length of one
_BIAS_UNIT = 0.25  # so that the loss curves about as much along a bias as along the weights


class HeadDetails(Details):
    """What a run config says of the backbone, and of the concepts that are learned over it."""

    concepts: tuple[str, ...]
    backbone: str
    backbone_hash: str
    channels: int


class CountConceptMoments(SumQuery):
    """Sums over labelled images: their number, their squared lengths, each channel, and the
    labels yes and then no of each concept: `(2 + channels + 2 * concepts,)`."""

    signed = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        details = HeadDetails.of(config.details)
        return (2 + details.channels + 2 * len(details.concepts),)


class CountConceptGradient(SumQuery):
    """The gradient of the head in `arrays`, by weights and by biases, and its loss."""

    signed = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (self.array_size + 1,)


def fit(federation: Federation) -> tuple[Weights, float]:
    """At the server: return the head and its mean loss. The run config has the `HeadDetails`."""
    concepts = HeadDetails.of(federation.config.details).concepts
    steps = federation.config.settings.vision.concept_steps
    moments = from_fixed(federation.total(CountConceptMoments())[0])
    (images, squares), sums, counts = np.split(moments, [2, -2 * len(concepts)])
    yes, no = counts.reshape(2, -1)
    _check_labels(concepts, yes, no)
    mean = sums / images
    scale = np.sqrt(max(squares / images - mean @ mean, 1e-6))
    done = count()

    def objective(flat: Floats) -> tuple[float, Floats, tuple[Weights, float]]:
        advance("Learning the concepts", next(done), steps)
        weight = flat[: -len(concepts)].reshape(len(concepts), -1)
        bias = flat[-len(concepts) :] * _BIAS_UNIT - weight @ mean / scale
        head = {"weight": (weight / scale).astype(np.float32), "bias": bias.astype(np.float32)}
        total = from_fixed(federation.total(CountConceptGradient(arrays=head))[0])
        by_weight, by_bias, (loss,) = np.split(total, [weight.size, -1])
        by_weight = (by_weight.reshape(weight.shape) - np.outer(by_bias, mean)) / scale
        penalised = (loss + _PENALTY / 2 * (weight**2).sum()) / images
        gradient = np.append(by_weight + _PENALTY * weight, by_bias * _BIAS_UNIT) / images
        return penalised, gradient, (head, float(loss / counts.sum()))

    start = np.append(np.zeros((len(concepts), len(mean))), np.log((yes + 1) / (no + 1)))
    start[-len(concepts) :] /= _BIAS_UNIT
    best = minimise(objective, start, steps)
    advance("Learning the concepts", steps, steps)
    return best


def _check_labels(concepts: tuple[str, ...], yes: Floats, no: Floats) -> None:
    one_sided = [concepts[position] for position in np.flatnonzero(np.minimum(yes, no) == 0)]
    problem = (
        "cannot be learned: a concept needs two images with yes at one site, and two with no. "
        f"Label more images in {CONCEPTS_FILE}, or use fewer sites."
    )
    if len(one_sided) == len(concepts):
        raise InputError(f"The concepts {problem}")
    if one_sided:
        log.warning("%s %s", ", ".join(map(repr, one_sided)), problem)


def probabilities(table: Table, config: RunConfig) -> Floats:
    """At a site: each image's probability of each concept."""
    weight, bias = pick(config.arrays, "weight", "bias")
    return risk_of(_activations(table, config) @ weight.T + bias)


class SiteHead:
    """A site's answers to the queries above. It reads its images once for all of them."""

    def __init__(self, site: Site) -> None:
        labels = concept_labels(site.data.train, HeadDetails.of(site.config.details).concepts)
        # A concept's only yes, or only no, would follow from its sums, even if it were left out.
        labels[:, ((labels == 0).sum(axis=0) == 1) | ((labels == 1).sum(axis=0) == 1)] = np.nan
        is_labelled = ~np.isnan(labels).all(axis=1)
        self._labels = labels[is_labelled]
        self._features = _activations(site.data.train.take(is_labelled), site.config)

    def moments(self) -> Counted:
        """Answer `CountConceptMoments`."""
        features, labels = self._features, self._labels
        sums = features.sum(axis=0), (labels == 1).sum(axis=0), (labels == 0).sum(axis=0)
        return Counted.of(to_fixed(np.hstack([len(features), np.vdot(features, features), *sums])))

    def gradient(self, head: Weights) -> Counted:
        """Answer `CountConceptGradient`. An unknown label adds nothing."""
        logits = self._features @ head["weight"].T + head["bias"]
        errors = np.nan_to_num(risk_of(logits) - self._labels)
        loss = np.nansum(np.logaddexp(0, logits) - self._labels * logits)
        parts = errors.T @ self._features, errors.sum(axis=0), loss
        return Counted.of(to_fixed(np.concatenate(parts, axis=None)))


def _activations(table: Table, config: RunConfig) -> Floats:
    details = HeadDetails.of(config.details)
    card = agreed_backbone(details.backbone, details.backbone_hash)
    return image_features(card, image_files(table, config.settings)).astype(np.float64)
