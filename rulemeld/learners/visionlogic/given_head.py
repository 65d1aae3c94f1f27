"""The head that comes with a backbone, where it answers the folder's classes. It stays frozen."""

from typing import NamedTuple

from pydantic import JsonValue

from rulemeld.errors import InputError
from rulemeld.learners.visionlogic.head import Head
from rulemeld.progress import log
from rulemeld.settings.run import VisionSettings
from rulemeld.vision.features import BackboneCard, imagenet_rows

_IMAGENET_CLASSES = 1000


class GivenHead(NamedTuple):
    """Its rows are in the order of the run's classes. `facts` go into the run's metrics."""

    head: Head
    facts: dict[str, JsonValue]


def given_head(
    card: BackboneCard, classes: tuple[str, ...], settings: VisionSettings
) -> GivenHead | None:
    """Return None where the sites should train a head."""
    if settings.head == "trained":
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
        head = Head(card.head_weight[chosen], card.head_bias[chosen])
        return GivenHead(head, {"head": "pretrained"})
    if settings.head == "pretrained":
        raise InputError(f"The pretrained head cannot serve: {obstacle}. Set vision.head=trained.")
    return None
