"""The head that comes with a backbone, where it answers the folder's classes. It stays frozen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from rulemeld.errors import InputError, suggest
from rulemeld.learners.visionlogic.head import Head
from rulemeld.progress import log
from rulemeld.settings.run import VisionSettings
from rulemeld.vision.features import BackboneCard, class_key, imagenet_rows

_IMAGENET_CLASSES = 1000
_MOST_SHOWN = 12  # classes in a line of the log
_WAY_ON = "List its classes in vision.class-order, or set vision.head=trained for a new head."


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
    head, outputs = _with_two_rows_at_least(card), len(card.head_bias)
    if settings.class_order is not None:
        return _in_order(card, head, classes, settings.class_order, "vision.class-order")
    if not outputs:
        if card.origin == "code" and card.channels <= len(classes):
            raise InputError(
                f"The {card.channels} output(s) of {card.name} do not come from a linear layer, "
                "so they cannot be explained as scores. End the model in nn.Linear, or set "
                "vision.head=trained to take them for features."
            )
        return _stand_down(f"{card.name} has no head", settings)
    fits = card.origin != "library" and len(head.bias) == len(classes)
    shared = set(map(class_key, card.class_names)) & set(map(class_key, classes))
    if outputs == _IMAGENET_CLASSES and len(shared) < len(classes):
        if not (obstacle := _imagenet_obstacle(classes)):
            log.info("These are ImageNet's classes, so the pretrained head serves.")
            facts: dict[str, JsonValue] = {"head": "pretrained", "class_order": "ImageNet's"}
            return GivenHead(_rows(head, [*imagenet_rows(classes).values()]), facts)
        if not fits:
            return _stand_down(obstacle, settings)
    if card.class_names and (fits or shared):
        return _in_order(card, head, classes, card.class_names, "the model's config")
    if fits:  # as torchvision's ImageFolder numbers them
        return _in_order(card, head, classes, sorted(classes), "the sorted folder names")
    obstacle = f"the head of {card.name} has {outputs} outputs, for {len(classes)} classes"
    if card.origin == "code":
        raise InputError(f"Your head cannot serve: {obstacle}. {_WAY_ON}")
    if card.origin == "file" and settings.head == "auto":  # Such a file may be meant for features.
        log.warning("Your head is set aside for a new one, since %s. %s", obstacle, _WAY_ON)
        return None
    return _stand_down(obstacle, settings)


def _stand_down(obstacle: str, settings: VisionSettings) -> GivenHead | None:
    if settings.head == "pretrained":
        raise InputError(f"The pretrained head cannot serve: {obstacle}. Set vision.head=trained.")
    log.info("The sites train a head, since %s.", obstacle)
    return None


def _imagenet_obstacle(classes: tuple[str, ...]) -> str | None:
    rows = imagenet_rows(classes)
    if strangers := [name for name in classes if name not in rows]:
        return f"{strangers[0]!r} does not name one ImageNet class"
    if len(set(rows.values())) < len(classes):
        return "two classes name the same ImageNet class"
    return None


def _with_two_rows_at_least(card: BackboneCard) -> Head:
    """A single logit speaks for the second of two classes."""
    halves = np.array([-0.5, 0.5] if len(card.head_bias) == 1 else [1], np.float32)
    return Head(halves[:, None] * card.head_weight, halves * card.head_bias)


def _in_order(
    card: BackboneCard, head: Head, classes: tuple[str, ...], order: Sequence[str], source: str
) -> GivenHead:
    """`order` names each of the head's outputs, and `source` says who gave those names."""
    if len(order) != len(head.bias):
        raise InputError(
            f"{card.name} has a head for {len(head.bias)} classes, but {source} names "
            f"{len(order)}. {_WAY_ON}"
        )
    chosen: list[int] = []
    for name in classes:
        rows = [row for row, named in enumerate(order) if named == name]
        rows = rows or [row for row, n in enumerate(order) if class_key(n) == class_key(name)]
        if len(rows) != 1 or rows[0] in chosen:
            raise InputError(
                f"By {source}, the folder {name!r} is not one class of {card.name}. "
                f"{suggest(name, order)} Rename the folder. Or else: {_WAY_ON}"
            )
        chosen += rows
    shown = ", ".join(order[:_MOST_SHOWN]) + ", ..." * (len(order) > _MOST_SHOWN)
    log.info("The model's own head serves. Its classes are, by %s: %s.", source, shown)
    if len(order) > len(classes):
        log.warning(
            "There are images for %d of the model's %d classes, so it chooses among those alone.",
            *(len(classes), len(order)),
        )
    return GivenHead(_rows(head, chosen), {"head": "own", "class_order": f"{source}: {shown}"})


def _rows(head: Head, rows: list[int]) -> Head:
    return Head(head.weight[rows], head.bias[rows])
