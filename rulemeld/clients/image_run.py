"""A finished VisionLogic run as a site opens it, and the names that people give its channels."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rulemeld.clients.inference import OpenedRun
from rulemeld.data.image_folders import image_files, image_paths
from rulemeld.data.sources import load_table
from rulemeld.errors import InputError, suggest
from rulemeld.learners.backbone import agreed_backbone
from rulemeld.learners.visionlogic.head import Head
from rulemeld.learners.visionlogic.images import BackboneDetails, activations
from rulemeld.learners.visionlogic.queries import read_head, read_rank_score
from rulemeld.learners.visionlogic.rank_score import RankScore
from rulemeld.logic.formulas import LOWER_BOUNDS, Condition
from rulemeld.logic.grammar import format_condition, quote
from rulemeld.logic.sampling import generator
from rulemeld.logic.table import Table
from rulemeld.runs.folder import refresh_page, save_model
from rulemeld.runs.model import RuleModel
from rulemeld.settings.loading import read_toml, read_versioned
from rulemeld.settings.run import Settings
from rulemeld.storage import TOML_KEY, check_version, write_atomically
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


NAMES_VERSION = 1
LONGEST_NAME = 60
_HEADING = f"""\
# Name what each channel responds to, then: rulemeld ground RUN --names THIS_FILE
{TOML_KEY} = {NAMES_VERSION}
"""


def name_predicates(run: str | Path, names: str | Path) -> None:
    """Store a file's names, such as `ch788 = "steeple"`, in the run, whose rules then use them.

    Channels that the file leaves out or blank keep their names, and `false` removes one.
    """
    save_model(_with_names(ImageRun.open(run).model, names), Path(run))
    refresh_page(Path(run))


def check_names_version(file: Path) -> None:
    """Lines must not be added to a newer release's file. One that is half written may stay so."""
    try:
        content = read_toml(file)
    except InputError:
        return
    check_version(content, NAMES_VERSION, file)


def write_names_template(file: Path, model: RuleModel, uses: Iterable[tuple[str, str]]) -> None:
    """Give a names file a line for each channel that it lacks. What people wrote in it stays.

    `uses` pairs each channel with a class that it serves.
    """
    text = file.read_bytes() if file.is_file() else _HEADING.encode()
    if text[:2] in (b"\xff\xfe", b"\xfe\xff"):  # An editor has saved it as UTF-16.
        return
    classes: dict[str, list[str]] = {}
    for channel, label in dict.fromkeys(uses):
        if not re.search(rf"\b{channel}\b".encode(), text):
            classes.setdefault(channel, []).append(quote(label))
    for channel, labels in classes.items():
        name = json.dumps(model.vocabulary.by_name[channel].display_name or "", ensure_ascii=False)
        text = text.rstrip(b"\r\n") + f"\n{channel} = {name}  # {', '.join(labels)}\n".encode()
    write_atomically(file, text)


def _with_names(model: RuleModel, file: str | Path) -> RuleModel:
    known = model.vocabulary.by_name
    shown = {channel: feature.display_name for channel, feature in known.items()}
    for channel, name in read_versioned(file, NAMES_VERSION).items():
        if channel not in known:
            raise InputError(
                f"{file} names {channel!r}, which the run lacks. {suggest(channel, known)}"
            )
        if name is False:
            shown[channel] = None
            continue
        if not isinstance(name, str) or len(name) > LONGEST_NAME or not name.isprintable():
            raise InputError(
                f"In {file}, the name of {channel} is not one line of at most {LONGEST_NAME} "
                f'characters. Write it as {channel} = "steeple".'
            )
        shown[channel] = name.strip() or shown[channel]
    # Printed rules must read back, so a name may stand for one channel only.
    owners = {channel: channel for channel in known}
    for channel, name in shown.items():
        if name and owners.setdefault(name, channel) != channel:
            raise InputError(
                f"With {file}, {name!r} would mean both {owners[name]} and {channel}. "
                "Give each its own name."
            )
    features = tuple(replace(known[channel], display_name=name) for channel, name in shown.items())
    return model.model_copy(update={"vocabulary": replace(model.vocabulary, features=features)})
