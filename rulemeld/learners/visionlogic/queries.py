"""VisionLogic's queries, each with a site's answer. What a site says of images is always a sum.

They stand in the order in which `fitting` and `learner` ask them.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from rulemeld.learners.backbone import HashBackbone, hash_backbone
from rulemeld.learners.base import Handlers, Site
from rulemeld.learners.visionlogic.head import (
    Head,
    count_head_gradient,
    count_moments,
    sum_by_class,
)
from rulemeld.learners.visionlogic.images import BackboneDetails, Images, channel_columns
from rulemeld.learners.visionlogic.rank_score import (
    SCORE_COUNTS,
    RankScore,
    class_patterns,
    count_scores,
    satisfies,
)
from rulemeld.learners.visionlogic.seeds import (
    BINS,
    INFLUENTIAL_RANK,
    ChannelBins,
    count_activations,
)
from rulemeld.learners.visionlogic.thresholds import Student, count_gradients, count_windows
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rows import Rows
from rulemeld.logic.scorecard import Form
from rulemeld.logic.table import Table
from rulemeld.protocol.queries import Counted, RunConfig, SumQuery
from rulemeld.vision.checks import pick
from rulemeld.vision.predicates import Predicates

Arrays = Mapping[str, Any]


def as_arrays(value: Head | Predicates | RankScore | Student) -> dict[str, Any]:
    """Name an object's arrays after its fields, as they travel and are saved."""
    fields = dict(vars(value))
    inner = fields.pop("predicates", None)
    return fields if inner is None else as_arrays(inner) | fields


def read_head(arrays: Arrays) -> Head:
    """Undo `as_arrays`."""
    return Head(*pick(arrays, "weight", "bias"))


def read_rank_score(arrays: Arrays) -> RankScore:
    """Undo `as_arrays`."""
    return RankScore(_read_predicates(arrays), *pick(arrays, "ranks"))


def _read_predicates(arrays: Arrays) -> Predicates:
    return Predicates(*pick(arrays, "channels", "signs", "thresholds"))


def _read_student(arrays: Arrays) -> Student:
    return Student(_read_predicates(arrays), *pick(arrays, "units", "sharpness", "weight", "bias"))


class _SiteImages:
    """A site's activations, which are kept for as long as the run config stays the same."""

    def __init__(self, site: Site) -> None:
        self.data, self.config = site.data, site.config
        self.settings = site.config.settings.vision
        details = BackboneDetails.of(site.config.details)
        self.classes = len(details.classes)
        self.site_weight = details.site_weights.get(site.data.name, 1)

    @cached_property
    def head(self) -> Head:
        return read_head(self.config.arrays)

    @cached_property
    def training(self) -> Images:
        return Images.of(self.data.train, self.data.label, self.config)

    @cached_property
    def correct(self) -> Images:
        return self.training.correct(self.head, self.settings.validation_fraction)

    @cached_property
    def validation(self) -> Images:
        return self.training.validation(self.settings.validation_fraction)

    def gradients(self, student: Student, images: Images) -> Counts:
        temperature = self.settings.softsort_temperature if self.settings.rank_windows else None
        return count_gradients(student, self.head, images.features, temperature)


class _ImageSum(SumQuery):
    # What builds the vocabulary counts by the site's weight. What scores it counts each image once.
    is_weighted: ClassVar[bool] = True

    def _count(self, site: _SiteImages) -> Counts:
        """Return one site's part of the sum."""
        raise NotImplementedError


class CountMoments(_ImageSum):
    """Sums of activations by class, and of their squares: (classes + 1, channels + 1)."""

    signed = True

    only_correct: bool

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        details = BackboneDetails.of(config.details)
        return len(details.classes) + 1, details.channels + 1

    def _count(self, site: _SiteImages) -> Counts:
        images = site.correct if self.only_correct else site.training.without_loners()
        return count_moments(images.features, images.labels, site.classes)


class CountHeadGradient(_ImageSum):
    """The gradient and loss of the head in `arrays`: (parameters + 1,)."""

    signed = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (self.array_size + 1,)

    def _count(self, site: _SiteImages) -> Counts:
        images = site.training.without_loners()
        return count_head_gradient(read_head(self.arrays), images.features, images.labels)


class CountActivations(_ImageSum):
    """Histograms of every channel, in the bins in `arrays`: (3, channels, BINS)."""

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return 3, BackboneDetails.of(config.details).channels, BINS

    def _count(self, site: _SiteImages) -> Counts:
        images = site.correct
        top = site.head.top_contributors(images.features, images.labels, INFLUENTIAL_RANK)
        return count_activations(ChannelBins(**self.arrays), images.features, top)


class CountPredicates(_ImageSum):
    """How often the predicates in `arrays` appear: (classes, predicates, windows or 1)."""

    windows: int = Field(default=0, ge=0, le=10)

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        classes = len(BackboneDetails.of(config.details).classes)
        return classes, len(self.arrays["channels"]), max(self.windows, 1)

    def _count(self, site: _SiteImages) -> Counts:
        predicates = _read_predicates(self.arrays)
        features, labels = site.correct.features, site.correct.labels
        if self.windows:
            return count_windows(predicates, site.head, features, labels, self.windows)
        active = predicates.active(features)
        if site.settings.profile == "patterns":
            active, labels = class_patterns(active, labels)
        return sum_by_class(active, labels, site.classes)[:, :, None]


class CountRankScore(_ImageSum):
    """D.1's counts for the rank score in `arrays`, then the images that satisfy the site's DNF."""

    is_weighted = False

    part: Literal["validation", "test"]

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (len(SCORE_COUNTS) + len(self.arrays["channels"]) + 1,)

    def _count(self, site: _SiteImages) -> Counts:
        score, images = read_rank_score(self.arrays), site.validation
        if self.part == "test":
            images = Images.of(site.data.test, site.data.label, site.config)
        network = site.head.predict(images.features)
        counts = count_scores(score, images.features, images.labels, network)
        if len(network) == 1:  # These would spell out the one image's pattern.
            counts[len(SCORE_COUNTS) :] = 0
        active = score.predicates.active
        clauses = class_patterns(active(site.correct.features), site.correct.labels)
        return np.append(counts, satisfies(clauses, active(images.features), network).sum())


class CountGateGradients(_ImageSum):
    """Eq. 5's gradients for the student in `arrays`, on one batch of an epoch.

    Sites' logs know it by this name: the paper calls a soft predicate a gate.
    """

    signed = True

    epoch: int = Field(ge=0)
    number: int = Field(ge=0)
    batches: int = Field(ge=1)

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (_read_student(self.arrays).gradient_size,)

    def _count(self, site: _SiteImages) -> Counts:
        batch = site.correct.batch(self.epoch, self.number, self.batches)
        return site.gradients(_read_student(self.arrays), batch)


class CountDivergence(_ImageSum):
    """The KL loss of the student in `arrays` on validation images, and their number."""

    signed = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (2,)

    def _count(self, site: _SiteImages) -> Counts:
        return site.gradients(_read_student(self.arrays), site.validation)[-2:]


class CountRivals(_ImageSum):
    """On validation images, by predicted class: how many there are and how many are right, for
    `rules` and then for the rank score, which leaves to the rules what it does not cover."""

    is_weighted = False

    rules: Form

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return 2, 2, len(config.agreed.classes)

    def _count(self, site: _SiteImages) -> Counts:
        score, images = read_rank_score(site.config.arrays), site.validation
        table = Table("", channel_columns(images.features, score.predicates.channels))
        by_rules = self.rules.predict(Rows(table, images.labels, site.classes))
        by_score = score.predict(score.predicates.active(images.features))
        counts = []
        for predicted in (by_rules, np.where(by_score < 0, by_rules, by_score)):
            right = predicted[predicted == images.labels]
            counts.append([np.bincount(p, minlength=site.classes) for p in (predicted, right)])
        return np.array(counts)


def new_handlers() -> Handlers:
    """Return a handler for each query above. They share each site's activations."""
    opened: dict[Site, _SiteImages] = {}

    def answer(site: Site, query: _ImageSum) -> Counted:
        if site not in opened:
            opened[site] = _SiteImages(site)
        times = opened[site].site_weight if query.is_weighted else 1
        return Counted.of(times * query._count(opened[site]))

    return {**dict.fromkeys(_ImageSum.__subclasses__(), answer), HashBackbone: hash_backbone}
