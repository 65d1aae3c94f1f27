"""One site's images as activations, and the groups of them that questions are about."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.conform import recode
from rulemeld.data.image_folders import image_paths
from rulemeld.errors import InputError
from rulemeld.logic.randomness import generator
from rulemeld.logic.table import Column, Table
from rulemeld.protocol.queries import RunConfig
from rulemeld.vision.cache import content_key
from rulemeld.vision.counting import Floats, Indices
from rulemeld.vision.features import backbone_card, image_features
from rulemeld.vision.head import Head
from rulemeld.vision.predicates import channel_name
from rulemeld.vision.stored import BackboneTerms


def activations(table: Table, config: RunConfig) -> Floats:
    """Return a folder's activations, under the agreed backbone and no other."""
    paths, terms = image_paths(table), BackboneTerms.of(config.details)
    card = backbone_card(terms.backbone)
    if card.hash != terms.backbone_hash:
        raise InputError(
            f"The backbone {terms.backbone} here has the hash {card.hash[:12]}, but the run's has "
            f"{terms.backbone_hash[:12]}. Use the same weights everywhere."
        )
    return image_features(card, paths)


def channel_columns(features: Floats, channels: Indices) -> dict[str, Column]:
    return {channel_name(c): Column.of_numbers(features[:, c]) for c in np.unique(channels)}


@dataclass(frozen=True, eq=False)
class Images:
    """`lots` are random numbers drawn from each image's content, so that an image falls in the
    same split and batch whichever site holds it."""

    features: Floats
    labels: Indices
    lots: NDArray[np.uint64]

    @classmethod
    def of(cls, table: Table, label: str, config: RunConfig) -> "Images":
        classes = BackboneTerms.of(config.details).classes
        labels = recode(table.columns[label], classes).values
        is_named = labels < len(classes)  # a site's policy may have kept a rare class's name back
        table, labels = table.take(is_named), labels[is_named]
        keys = (f"{config.settings.seed} {content_key(path)}" for path in image_paths(table))
        lots = b"".join(hashlib.sha256(key.encode()).digest()[:8] for key in keys)
        return cls(activations(table, config), labels.astype(np.intp), np.frombuffer(lots, "<u8"))

    def take(self, rows: NDArray[Any]) -> "Images":
        return Images(self.features[rows], self.labels[rows], self.lots[rows])

    def validation(self, fraction: float) -> "Images":
        return self.take(self.lots / 2**64 < fraction)

    def correct(self, head: Head, validation_fraction: float) -> "Images":
        """Return those that predicates learn from: rightly classified, and not for validation."""
        is_right = head.predict(self.features) == self.labels
        return self.take(is_right & (self.lots / 2**64 >= validation_fraction)).without_loners()

    def without_loners(self) -> "Images":
        """Leave out a class's only image, for the class's sum would be that image's features."""
        is_alone = np.bincount(self.labels)[self.labels] == 1
        return self.take(~is_alone) if is_alone.any() else self

    def batch(self, epoch: int, index: int, count: int) -> "Images":
        if count == 1:
            return self
        shuffle = generator(0, "batches", epoch).integers(2**64, dtype=np.uint64) | np.uint64(1)
        return self.take((self.lots * shuffle >> np.uint64(32)) % count == index).without_loners()
