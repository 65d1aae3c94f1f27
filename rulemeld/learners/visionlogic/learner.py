"""The `visionlogic` learner: agree on a backbone, a head and predicates, then find rules."""

import hashlib
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from rulemeld.errors import InputError
from rulemeld.learners.backbone import common_backbone
from rulemeld.learners.base import BaseLearner, Handlers, Predictions, apply_rules
from rulemeld.learners.extraction import ballot
from rulemeld.learners.visionlogic.fitting import (
    beats,
    learn_rank_score,
    settle_head,
    warn_of_a_strange_head,
)
from rulemeld.learners.visionlogic.given_head import given_head
from rulemeld.learners.visionlogic.head import (
    Head,
    Moments,
    classify_by_the_others,
    has_company,
    train_locally,
)
from rulemeld.learners.visionlogic.images import (
    BackboneDetails,
    ChannelTable,
    activations,
    channel_columns,
)
from rulemeld.learners.visionlogic.queries import (
    CountRankScore,
    CountRivals,
    as_arrays,
    new_handlers,
    read_head,
    read_rank_score,
)
from rulemeld.learners.visionlogic.rank_score import (
    characteristic,
    score_metrics,
    short_formula,
    valid_predicates,
)
from rulemeld.logic.connector import Ballot
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.grammar import format_clause
from rulemeld.logic.metrics import cross_entropy
from rulemeld.logic.rows import Rows
from rulemeld.logic.schema import Schema
from rulemeld.logic.scorecard import Form, Scorecard
from rulemeld.logic.table import Table
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.progress import log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import RunConfig
from rulemeld.protocol.training import Proposal
from rulemeld.settings.run import CONCEPT_KEYS
from rulemeld.vision.checks import pick
from rulemeld.vision.predicates import Floats

DEFAULT_BACKBONE = "resnet18"

_TRAINED: dict[str, JsonValue] = {"head": "trained"}


class VisionLogicLearner(BaseLearner):
    """Its weights are the head's. The sites train it, unless it came with the backbone."""

    reads_tables = False
    useful_rounds = 1
    follows_sites = True

    def agree(self, federation: Federation, schema: Schema, on_images: bool) -> RunConfig:
        """Learn the predicates and their profiles: the predicates are the vocabulary."""
        if not on_images:
            raise InputError("visionlogic needs folders of images. On tables, leave out --learner.")
        self.settings.vision.refuse_unused(CONCEPT_KEYS, "with --learner visionlogic")
        card = common_backbone(federation, self.settings.backbone or DEFAULT_BACKBONE)
        details = BackboneDetails(
            backbone=card.name,
            backbone_hash=card.hash,
            channels=card.channels,
            classes=schema.classes,
        ).model_dump(mode="json")
        head, facts = given_head(card, schema.classes, self.settings.vision) or (None, _TRAINED)
        federation = _under(federation, details | facts)
        head, moments = settle_head(federation, head, is_frozen=head is not None)
        if facts["head"] == "pretrained":
            warn_of_a_strange_head(federation, moments)
        return _fitted(federation, schema.label, head, moments)

    def refit(
        self, federation: Federation, site_weights: Mapping[str, int], weights: Weights
    ) -> RunConfig:
        """Fit the head, the thresholds and the profiles again."""
        config, is_frozen = federation.config, _is_frozen(federation.config)
        given = _head(weights, config) if weights or is_frozen else None
        federation = _under(federation, config.details | {"site_weights": dict(site_weights)})
        head, moments = settle_head(federation, given, is_frozen=is_frozen)
        return _fitted(federation, config.agreed.label, head, moments)

    def conclude(
        self, federation: Federation, rules: Form, weights: Weights
    ) -> tuple[RunConfig, dict[str, JsonValue]]:
        """Measure D.1's metrics, and settle whether the rank score or the rules will predict."""
        arrays = federation.config.arrays | as_arrays(_head(weights, federation.config))
        config = federation.config.model_copy(update={"arrays": arrays})
        tested, ((_, by_rules), (predicted, by_score)) = federation.under(config).total(
            CountRankScore(part="test", arrays=as_arrays(read_rank_score(config.arrays))),
            CountRivals(rules=rules, without=_weightless(federation, config.details)),
        )
        images = int(predicted.sum())
        # Strategies fit their rules on the validation images too, so the rules must win clearly.
        must_decide = self.settings.edits or isinstance(rules, Scorecard)
        is_better = not (must_decide or beats(by_rules.sum(), by_score.sum(), images))
        outcome = {"rank_score_beats": _fingerprint(rules) if is_better else None}
        measured = {"precision": (by_score + 1) / (predicted + 2)}
        if tested[0] and (valid := valid_predicates(tested[:-1])) is not None:
            measured["valid"] = valid
        update = {"details": config.details | outcome, "arrays": config.arrays | measured}
        return config.model_copy(update=update), {
            "backbone": config.details["backbone"],
            "head": config.details["head"],
            "class_order": config.details.get("class_order"),
            "predict_with": "rank score" if is_better else "rules",
            "rank_score": {
                **score_metrics(tested[:-1]),
                "exact_dnf_coverage": float(tested[-1] / tested[0]) if tested[0] else None,
            },
            "validation": {
                "images": images,
                "rank_score_accuracy": float(by_score.sum() / images) if images else None,
                "rules_accuracy": float(by_rules.sum() / images) if images else None,
            },
            "thresholds": config.details["thresholds"],
        }

    def initial_weights(self, config: RunConfig) -> Weights:
        """Start from the head that the vocabulary was fitted to."""
        return as_arrays(read_head(config.arrays))

    def has_model(self, weights: Weights) -> bool:
        """The run config has a head without any round."""
        return True

    def handlers(self) -> Handlers:
        """Answer the queries of `queries`."""
        return new_handlers()

    def encode(self, table: Table, config: RunConfig) -> Table:
        """Return a column for each channel with a predicate, and all activations beside them."""
        channels = read_rank_score(config.arrays).predicates.channels
        features = activations(table, config)
        return ChannelTable(table.source, channel_columns(features, channels), features=features)

    def train(
        self, rows: Rows, weights: Weights, config: RunConfig, rng: np.random.Generator
    ) -> Weights:
        """Train the head, unless it is the very classifier that is to be explained."""
        if _is_frozen(config):
            return weights
        steps = self.settings.vision.head_steps
        return as_arrays(train_locally(read_head(weights), _features(rows), rows.labels, steps))

    def classify(self, rows: Rows, weights: Weights, config: RunConfig) -> NDArray[np.intp]:
        """Return the net's classes."""
        return _head(weights, config).predict(_features(rows))

    def loss(self, rows: Rows, weights: Weights, config: RunConfig) -> float:
        """The head's cross-entropy."""
        return cross_entropy(_head(weights, config).scores(_features(rows)), rows.labels)

    def cross_check(self, rows: Rows, config: RunConfig) -> NDArray[np.intp]:
        """A label is borne out only if the shared head and the site's other images both give it."""
        by_head = self.classify(rows, {}, config)
        if _is_frozen(config):
            return by_head
        by_others = classify_by_the_others(_features(rows), rows.labels, rows.classes)
        return np.where((by_head == rows.labels) & has_company(rows.labels), by_others, by_head)

    def explain(
        self, rows: Rows, weights: Weights, config: RunConfig, connector: Connector | None
    ) -> list[Proposal]:
        """Offer a short DNF and a ballot for each class of which the net has an image right."""
        ranks, vocabulary = read_rank_score(config.arrays).ranks, config.agreed
        correct = np.where(self.classify(rows, weights, config) == rows.labels, rows.labels, -1)
        settings, proposals = self.settings.lr_xfl, []
        for label in np.unique(correct[correct >= 0]).tolist():
            best = characteristic(ranks[label])
            conditions = [vocabulary.concepts[position] for position in best]
            if formula := short_formula(rows, label, conditions, settings.score):
                if connector:
                    vote = Ballot(connector)
                else:
                    vote = ballot(rows, correct, label, best[::-1], vocabulary, settings)
                proposals.append(Proposal(label=label, formula=formula, **vote._asdict()))
        return proposals

    def predict(
        self, rules: Form, probabilities: NDArray[np.float64], table: Table, config: RunConfig
    ) -> Predictions:
        """Use the rank score only where it beat these very rules: edited ones must take effect."""
        encoded = self.encode(table, config)
        labels, probabilities, by_rules = apply_rules(
            rules, probabilities, Rows(encoded), config.agreed
        )
        if config.details.get("rank_score_beats") != _fingerprint(rules):
            return Predictions(labels, probabilities, by_rules)
        score, reasons = read_rank_score(config.arrays), list(by_rules)
        (precision,) = pick(config.arrays, "precision")
        conditions = score.predicates.conditions
        active = np.column_stack([c.holds(encoded.columns[c.column]) for c in conditions])
        texts = [format_clause((condition,), config.agreed) for condition in conditions]
        for row, label in enumerate(score.predict(active).tolist()):
            if label >= 0:
                true = sorted(np.flatnonzero(active[row]), key=score.ranks[label].__getitem__)
                labels[row], probabilities[row] = label, precision[label]
                reasons[row] = "rank score: " + "; ".join(texts[position] for position in true)
        return Predictions(labels, probabilities, reasons)


def _fingerprint(rules: Form) -> str:
    text = CountRivals(rules=rules).model_dump_json(include={"rules"})
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_frozen(config: RunConfig) -> bool:
    return config.details["head"] != _TRAINED["head"]


def _head(weights: Weights, config: RunConfig) -> Head:
    """That of the rounds, or if there were none, the one that the vocabulary was fitted to."""
    return read_head(config.arrays | weights)


def _features(rows: Rows) -> Floats:
    assert isinstance(rows.table, ChannelTable)
    return rows.table.features


def _weightless(federation: Federation, details: Mapping[str, JsonValue]) -> tuple[str, ...]:
    counted = BackboneDetails.of(details).site_weights or federation.site_rows
    return tuple(site for site in federation.site_rows if site not in counted)


def _under(federation: Federation, details: dict[str, JsonValue]) -> Federation:
    """Return the sites that count, under a run config that has no vocabulary yet."""
    config = RunConfig(settings=federation.config.settings, details=details)
    return federation.under(config).without(_weightless(federation, details))


def _fitted(federation: Federation, label: str, head: Head, moments: Moments) -> RunConfig:
    """Learn the predicates and the profiles for this head."""
    config = federation.config
    classes = BackboneDetails.of(config.details).classes
    score, metrics = learn_rank_score(federation.changing(arrays=as_arrays(head)), head, moments)
    if unseen := [name for name, n in zip(classes, moments.images, strict=True) if not n]:
        log.warning(
            "The rank score cannot learn %s: no site with any weight has two usable images. "
            "Add images or use fewer sites. If the head is your own, check vision.class-order.",
            ", ".join(map(repr, unseen)),
        )
    conditions = score.predicates.conditions
    names = dict.fromkeys(condition.column for condition in conditions)
    features = tuple(Feature(name, "number") for name in names)
    return RunConfig(
        settings=config.settings,
        vocabulary=Vocabulary(label, classes, features, conditions),
        details=config.details | {"thresholds": metrics},
        arrays=as_arrays(head) | as_arrays(score),
    )
