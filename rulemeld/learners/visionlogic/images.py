"""One site's images as activations, and the groups of them that queries are about."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rulemeld.data.conform import recode
from rulemeld.data.image_folders import image_files
from rulemeld.learners.backbone import agreed_backbone
from rulemeld.learners.base import MAX_SITE_WEIGHT
from rulemeld.learners.visionlogic.head import Head, has_company
from rulemeld.logic.sampling import generator, rekeyed
from rulemeld.logic.table import Column, Table
from rulemeld.protocol.queries import RunConfig
from rulemeld.vision.checks import Details
from rulemeld.vision.features import image_features
from rulemeld.vision.predicates import Floats, Indices, channel_name


class BackboneDetails(Details):
    """What the sites agree on before any predicate: the backbone, and the order of the classes.

    An image counts as often as `site_weights` say of its site. Without any, each counts once.
    """

    backbone: str
    backbone_hash: str
    channels: int
    classes: tuple[str, ...]
    site_weights: dict[str, Annotated[int, Field(ge=1, le=MAX_SITE_WEIGHT)]] = Field(
        default_factory=dict
    )


def activations(table: Table, config: RunConfig) -> Floats:
    """Return a folder's (images, channels), under the agreed backbone and no other."""
    paths, details = image_files(table, config.settings), BackboneDetails.of(config.details)
    return image_features(agreed_backbone(details.backbone, details.backbone_hash), paths)


def channel_columns(features: Floats, channels: Indices) -> dict[str, Column]:
    """Give these channels the form of columns, on which rules can be tested."""
    return {channel_name(c): Column.of_numbers(features[:, c]) for c in np.unique(channels)}


@dataclass(frozen=True, eq=False, kw_only=True)
class ChannelTable(Table):
    """The columns that rules test, and beside them all `features`, which the head reads."""

    features: Floats

    def take(self, rows: NDArray[Any]) -> Self:
        return replace(super().take(rows), features=self.features[rows])


@dataclass(frozen=True, eq=False)
class Images:
    """`features` are (images, channels); `labels` and `lots` are (images,).

    A lot is a random number drawn from the image's key, so that the image falls in the same
    split and batch whichever site holds it, and with its person's other images.
    """

    features: Floats
    labels: Indices
    lots: NDArray[np.uint64]

    @classmethod
    def of(cls, table: Table, label: str, config: RunConfig) -> "Images":
        """Read the images of the agreed classes. `label` names the table's column of classes."""
        classes = BackboneDetails.of(config.details).classes
        labels = recode(table.columns[label], classes).values
        is_named = labels < len(classes)  # a site's policy may have kept a rare class's name back
        table, labels = table.take(is_named), labels[is_named]
        return cls(activations(table, config), labels.astype(np.intp), rekeyed(table.keys, "lots"))

    def take(self, rows: NDArray[Any]) -> "Images":
        """Select images by position or by mask."""
        return Images(self.features[rows], self.labels[rows], self.lots[rows])

    def validation(self, fraction: float) -> "Images":
        """Return those that are held out from thresholds and profiles."""
        return self.take(self.lots / 2**64 < fraction)

    def correct(self, head: Head, validation_fraction: float) -> "Images":
        """Return those that predicates learn from: rightly classified, and not for validation."""
        is_right = head.predict(self.features) == self.labels
        return self.take(is_right & (self.lots / 2**64 >= validation_fraction)).without_loners()

    def without_loners(self) -> "Images":
        """Leave out a class's only image, for the class's sum would be that image's features."""
        kept = has_company(self.labels)
        return self if kept.all() else self.take(kept)

    def batch(self, epoch: int, index: int, count: int) -> "Images":
        """Return one of the `count` batches into which this epoch shuffles the images."""
        if count == 1:
            return self
        shuffle = generator(0, "batches", epoch).integers(2**64, dtype=np.uint64) | np.uint64(1)
        return self.take((self.lots * shuffle >> np.uint64(32)) % count == index).without_loners()
