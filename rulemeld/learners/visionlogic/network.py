"""The server settles the network: one backbone, under ImageNet's head or one trained together."""

from itertools import count

import numpy as np

from rulemeld.errors import InputError
from rulemeld.logic.metrics import Counts
from rulemeld.progress import advance, log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.images import CountHeadGradient, CountMoments, HashBackbone
from rulemeld.vision.features import BackboneCard, backbone_card
from rulemeld.vision.head import Head, fit_head
from rulemeld.vision.imagenet import imagenet_rows
from rulemeld.vision.statistics import Moments
from rulemeld.vision.stored import as_arrays

_IMAGENET_CLASSES = 1000
_SUSPECT_SHARE = 0.75


def common_backbone(federation: Federation, name: str) -> BackboneCard:
    """Check that every site holds the server's weights, before any spends time on its images."""
    card = backbone_card(name)
    for site, answer in federation.ask(HashBackbone(name=name)).items():
        if answer.hash != card.hash:
            raise InputError(
                f"The backbone {name} has the hash {answer.hash[:12]} at {site}, but "
                f"{card.hash[:12]} at the server. Use the same weights everywhere."
            )
    return card


def _pretrained_head(card: BackboneCard, classes: tuple[str, ...], wanted: str) -> Head | None:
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


def settle_head(
    federation: Federation, card: BackboneCard, classes: tuple[str, ...]
) -> tuple[Head, Moments, str]:
    """Return the head, the channels' moments, and whether it is pretrained or trained.

    Moments are asked for only once: two sums over nearly the same images would give one away.
    """
    head = _pretrained_head(card, classes, federation.config.settings.vision.head)
    if head is None:
        moments = Moments.of(federation.total(CountMoments(only_correct=False))[0])
        head = _train_head(federation, moments)
        return head, moments, "trained"
    federation = under_head(federation, head)
    moments = Moments.of(federation.total(CountMoments(only_correct=True))[0])
    offered = sum(federation.site_rows.values()) * (
        1 - federation.config.settings.vision.validation_fraction
    )
    if 0 < (share := moments.images.sum() / offered) < _SUSPECT_SHARE:
        log.warning(
            "Only about %.0f%% of the images are usable under the pretrained head. If your "
            "classes are not ImageNet's of the same names, set vision.head=trained.",
            100 * share,
        )
    return head, moments, "pretrained"


def under_head(federation: Federation, head: Head) -> Federation:
    """Return the sites under a run config that carries this head."""
    return federation.under(federation.config.model_copy(update={"arrays": as_arrays(head)}))


def _train_head(federation: Federation, moments: Moments) -> Head:
    if np.count_nonzero(moments.images) < 2:
        raise InputError(
            "Too few images: a site takes part for a class only with two or more of it. "
            "Add images, or use fewer sites."
        )
    steps, done = federation.config.settings.vision.head_steps, count()

    def summed_gradient(head: Head) -> Counts:
        advance("Training the head", next(done), steps)
        return federation.total(CountHeadGradient(arrays=as_arrays(head)))[0]

    head = fit_head(moments, summed_gradient, steps)
    advance("Training the head", steps, steps)
    return head
