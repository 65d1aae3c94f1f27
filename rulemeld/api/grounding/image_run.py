"""A finished VisionLogic run, opened together with its backbone."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rulemeld.clients.inference import OpenedRun
from rulemeld.data.image_folders import image_paths
from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.learners.visionlogic.images import activations
from rulemeld.logic.formulas import LOWER_BOUNDS, UPPER_BOUNDS, Condition
from rulemeld.logic.grammar import format_condition
from rulemeld.logic.randomness import generator
from rulemeld.logic.table import Table
from rulemeld.runs.model import RuleModel
from rulemeld.settings.run import Settings
from rulemeld.vision import stored
from rulemeld.vision.cache import content_key
from rulemeld.vision.counting import Floats
from rulemeld.vision.extra import require_vision
from rulemeld.vision.grounding.predicate import Predicate
from rulemeld.vision.head import Head
from rulemeld.vision.predicates import channel_name
from rulemeld.vision.profiles import RankScore


@dataclass(frozen=True)
class ImageRun:
    run: OpenedRun
    model: RuleModel
    terms: stored.BackboneTerms
    head: Head
    score: RankScore

    @classmethod
    def open(cls, folder: str | Path) -> "ImageRun":
        run = OpenedRun.open(folder)
        if (learner := run.model.learner) != "visionlogic":
            raise InputError(
                f"{folder} was learned by {learner!r}, and has no image predicates. "
                "Give a run of --learner visionlogic."
            )
        arrays, terms = run.config.arrays, stored.BackboneTerms.of(run.model.details)
        return cls(run, run.model, terms, stored.read_head(arrays), stored.read_rank_score(arrays))

    def features(self, images: Table) -> Floats:
        """Return the images' activations. Other weights than the run's are refused."""
        return activations(images, self.run.config)

    def text(self, condition: Condition) -> str:
        return format_condition(condition, self.model.vocabulary)

    def predicate(self, condition: Condition) -> Predicate:
        channel = [*map(channel_name, range(self.terms.channels))].index(condition.column)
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


def is_threshold(condition: Condition) -> bool:
    return condition.op in LOWER_BOUNDS + UPPER_BOUNDS


def read_images(folder: str | Path, seed: int) -> Table:
    """List a folder's images in a random order, which more images or new names do not upset."""
    require_vision()
    if not Path(folder).is_dir():
        raise InputError(f"There is no folder {folder}. Give a folder of images.")
    images = load_table(Path(folder), Settings())
    lots = [generator(seed, content_key(path)).random() for path in image_paths(images)]
    return images.take(np.argsort(lots))


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from None
