"""A site's answers to VisionLogic's questions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rulemeld.learners.base import Handlers, Site
from rulemeld.learners.visionlogic.images import Images, channel_columns
from rulemeld.logic.rules import Rows
from rulemeld.logic.table import Table
from rulemeld.protocol import images as asked
from rulemeld.protocol.queries import Counted, SumQuery
from rulemeld.vision import profiles, statistics, stored
from rulemeld.vision.counting import sum_by_class
from rulemeld.vision.distillation import count_gradients, count_windows
from rulemeld.vision.features import backbone_card
from rulemeld.vision.head import Head, count_head_gradient
from rulemeld.vision.seeds import INFLUENTIAL_RANK


class _Answers:
    """It keeps the site's activations for as long as the brief stays the same."""

    def __init__(self, site: Site) -> None:
        self.data, self.config = site.data, site.config
        self.settings = site.config.settings.vision
        self.classes = len(stored.BackboneTerms.of(site.config.details).classes)
        self.temperature = (
            self.settings.softsort_temperature if self.settings.rank_windows else None
        )

    @cached_property
    def head(self) -> Head:
        return stored.read_head(self.config.arrays)

    @cached_property
    def training(self) -> Images:
        return Images.of(self.data.train, self.data.label, self.config)

    @cached_property
    def correct(self) -> Images:
        return self.training.correct(self.head, self.settings.validation_fraction)

    @cached_property
    def validation(self) -> Images:
        return self.training.validation(self.settings.validation_fraction)

    def moments(self, query: asked.CountMoments) -> np.ndarray:
        images = self.correct if query.only_correct else self.training.without_loners()
        return statistics.count_moments(images.features, images.labels, self.classes)

    def head_gradient(self, query: asked.CountHeadGradient) -> np.ndarray:
        images = self.training.without_loners()
        return count_head_gradient(stored.read_head(query.arrays), images.features, images.labels)

    def activations(self, query: asked.CountActivations) -> np.ndarray:
        images = self.correct
        top = self.head.top_contributors(images.features, images.labels, INFLUENTIAL_RANK)
        return statistics.count_activations(statistics.Grid(**query.arrays), images.features, top)

    def predicates(self, query: asked.CountPredicates) -> np.ndarray:
        predicates = stored.read_predicates(query.arrays)
        features, labels = self.correct.features, self.correct.labels
        if query.windows:
            return count_windows(predicates, self.head, features, labels, query.windows)
        active = predicates.active(features)
        if self.settings.profile == "patterns":
            active, labels = profiles.class_patterns(active, labels)
        return sum_by_class(active, labels, self.classes)[:, :, None]

    def gate_gradients(self, query: asked.CountGateGradients) -> np.ndarray:
        batch = self.correct.batch(query.epoch, query.number, query.batches)
        student = stored.read_student(query.arrays)
        return count_gradients(student, self.head, batch.features, self.temperature)

    def divergence(self, query: asked.CountDivergence) -> np.ndarray:
        student = stored.read_student(query.arrays)
        return count_gradients(student, self.head, self.validation.features, self.temperature)[-2:]

    def rank_score(self, query: asked.CountRankScore) -> np.ndarray:
        score, images = stored.read_rank_score(query.arrays), self.validation
        if query.part == "test":
            images = Images.of(self.data.test, self.data.label, self.config)
        network = self.head.predict(images.features)
        counts = profiles.count_scores(score, images.features, images.labels, network)
        if len(network) == 1:  # these would spell out the one image's pattern
            counts[len(profiles.SCORE_COUNTS) :] = 0
        active = score.predicates.active
        clauses = profiles.class_patterns(active(self.correct.features), self.correct.labels)
        return np.append(
            counts, profiles.satisfies(clauses, active(images.features), network).sum()
        )

    def rivals(self, query: asked.CountRivals) -> np.ndarray:
        score, images = stored.read_rank_score(self.config.arrays), self.validation
        table = Table("", channel_columns(images.features, score.predicates.channels))
        by_rules = query.rules.predict(Rows(table, images.labels, self.classes))
        by_score = score.predict(score.predicates.active(images.features))
        return np.array(
            [
                [
                    np.bincount(p, minlength=self.classes)
                    for p in (made, made[made == images.labels])
                ]
                for made in (by_rules, np.where(by_score < 0, by_rules, by_score))
            ]
        )


_METHODS: dict[Any, Callable[[_Answers, Any], np.ndarray]] = {
    asked.CountMoments: _Answers.moments,
    asked.CountHeadGradient: _Answers.head_gradient,
    asked.CountActivations: _Answers.activations,
    asked.CountPredicates: _Answers.predicates,
    asked.CountGateGradients: _Answers.gate_gradients,
    asked.CountDivergence: _Answers.divergence,
    asked.CountRankScore: _Answers.rank_score,
    asked.CountRivals: _Answers.rivals,
}


def new_handlers() -> Handlers:
    """Return handlers that share each site's activations among them."""
    opened: dict[Site, _Answers] = {}

    def answer(site: Site, query: SumQuery) -> Counted:
        if site not in opened:
            opened[site] = _Answers(site)
        return Counted.of(_METHODS[type(query)](opened[site], query))

    return {**dict.fromkeys(_METHODS, answer), asked.HashBackbone: _hash_backbone}


def _hash_backbone(site: Site, query: asked.HashBackbone) -> asked.BackboneHash:
    return asked.BackboneHash(hash=backbone_card(query.name).hash)
