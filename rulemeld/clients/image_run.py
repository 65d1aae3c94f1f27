"""A finished VisionLogic run as a site opens it, for `ground`, `explain` and `probe`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rulemeld.clients.inference import OpenedRun
from rulemeld.data.image_folders import image_files, image_paths
from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.learners.backbone import agreed_backbone
from rulemeld.learners.visionlogic.head import Head
from rulemeld.learners.visionlogic.images import BackboneDetails, activations
from rulemeld.learners.visionlogic.queries import read_head, read_rank_score
from rulemeld.learners.visionlogic.rank_score import RankScore
from rulemeld.logic.formulas import LOWER_BOUNDS, Condition
from rulemeld.logic.grammar import format_condition
from rulemeld.logic.sampling import generator
from rulemeld.logic.table import Table
from rulemeld.runs.model import RuleModel
from rulemeld.settings.run import Settings
from rulemeld.vision.cache import content_key
from rulemeld.vision.checks import require_vision
from rulemeld.vision.own_models import BackboneSource
from rulemeld.vision.predicates import Floats, Predicate, channel_name

if TYPE_CHECKING:
    from rulemeld.vision.backbones import Backbone


@dataclass(frozen=True)
class ImageRun:
    """An opened run, with the head and the rank score that it saved."""

    run: OpenedRun
    model: RuleModel
    details: BackboneDetails
    head: Head
    score: RankScore

    @classmethod
    def open(cls, folder: str | Path, backbone: BackboneSource | None = None) -> "ImageRun":
        """Open a run folder, refusing that of another learner. `backbone` gives its model again."""
        run = OpenedRun.open(folder, backbone=backbone)
        if (learner := run.model.learner) != "visionlogic":
            raise InputError(
                f"{folder} was learned by {learner!r}, and has no image predicates. "
                "Give a run of --learner visionlogic."
            )
        arrays, details = run.config.arrays, BackboneDetails.of(run.model.details)
        return cls(run, run.model, details, read_head(arrays), read_rank_score(arrays))

    def features(self, images: Table) -> Floats:
        """Return activations, as (images, channels). Other weights than the run's are refused."""
        self.run.ready_backbone()
        return activations(images, self.run.config)

    def files(self, images: Table) -> list[str]:
        """Return the paths from which pictures are read as the run reads them."""
        self.run.check_range(images)
        return image_files(images, self.run.config.settings)

    def backbone(self) -> "Backbone":
        """Load the net that the run learned with, and no other."""
        from rulemeld.vision.backbones import open_backbone

        self.run.ready_backbone()
        return open_backbone(agreed_backbone(self.details.backbone, self.details.backbone_hash))

    def text(self, condition: Condition) -> str:
        """Print a condition, with the name of its channel if it has one."""
        return format_condition(condition, self.model.vocabulary)

    def predicate(self, condition: Condition) -> Predicate:
        """Turn a rule's threshold into a predicate, which is never strict."""
        channel = [*map(channel_name, range(self.details.channels))].index(condition.column)
        sign, threshold = 1 if condition.op in LOWER_BOUNDS else -1, float(condition.value or 0)
        if condition.op in (">", "<"):
            threshold = math.nextafter(threshold, sign * math.inf)
        return Predicate(channel, sign, threshold)

    def needs_presence(self, condition: Condition) -> bool:
        """Whether a rule's condition asks that something be seen, and not that it be absent."""
        if condition in self.model.vocabulary.literals:
            return condition in self.model.vocabulary.concepts
        # An expert or a search has set another threshold.
        return (condition.op in LOWER_BOUNDS) == (float(condition.value or 0) >= 0)


def read_images(folder: str | Path, seed: int) -> Table:
    """List a folder's images in a random order, which more images or new names do not upset."""
    require_vision()
    if not Path(folder).is_dir():
        raise InputError(f"There is no folder {folder}. Give a folder of images.")
    images = load_table(Path(folder), Settings())
    lots = [generator(seed, content_key(path)).random() for path in image_paths(images)]
    return images.take(np.argsort(lots))


def make_folder(folder: Path) -> None:
    """Make the folder for `--out`, or say why that cannot be done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from None
