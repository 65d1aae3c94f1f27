"""The server settles the head: ImageNet's own rows where they fit, or else one trained together."""

import numpy as np

from rulemeld.errors import InputError
from rulemeld.logic.metrics import Counts
from rulemeld.progress import advance, log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.images import CountHeadGradient, CountMoments
from rulemeld.vision.features import BackboneCard
from rulemeld.vision.head import Head, fit_head
from rulemeld.vision.imagenet import imagenet_rows
from rulemeld.vision.statistics import Moments
from rulemeld.vision.stored import as_arrays

_IMAGENET_CLASSES = 1000


def pretrained_head(card: BackboneCard, classes: tuple[str, ...], wanted: str) -> Head | None:
    """Return None where the sites should train a head. `wanted` is the `head` setting."""
    if wanted == "trained":
        return None
    rows = imagenet_rows(classes)
    if len(card.head_bias) != _IMAGENET_CLASSES:
        obstacle = f"{card.name} has no ImageNet head"
    elif strangers := [name for name in classes if name not in rows]:
        obstacle = f"{strangers[0]!r} does not name one ImageNet class"
    elif len(set(rows.values())) < len(classes):
        obstacle = "two classes name the same ImageNet class"
    else:
        log.info("These are ImageNet's classes, so the pretrained head serves.")
        chosen = [rows[name] for name in classes]
        return Head(card.head_weight[chosen], card.head_bias[chosen])
    if wanted == "pretrained":
        raise InputError(f"The pretrained head cannot serve: {obstacle}. Set vision.head=trained.")
    return None


def train_head(federation: Federation) -> Head:
    moments = Moments.of(federation.total(CountMoments(only_correct=False))[0])
    if np.count_nonzero(moments.images) < 2:
        raise InputError(
            "Too few images: a site takes part for a class only with two or more of it. "
            "Add images, or use fewer sites."
        )
    if loners := sum(federation.site_rows.values()) - moments.images.sum():
        log.warning("Left out %d image(s), each the only one of its class at its site.", loners)
    steps, first = federation.settings.vision.head_steps, federation.exchanges

    def summed_gradient(head: Head) -> Counts:
        advance("Training the head", min(federation.exchanges - first, steps - 1), steps)
        return federation.total(CountHeadGradient(arrays=as_arrays(head)))[0]

    head = fit_head(moments, summed_gradient, steps)
    advance("Training the head", steps, steps)
    return head
