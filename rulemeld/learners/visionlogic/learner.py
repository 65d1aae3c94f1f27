"""The `visionlogic` learner: agree on a backbone, a head and predicates, then find rules."""

import hashlib

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from rulemeld.errors import InputError
from rulemeld.learners.base import BaseLearner, Handlers, Predictions, apply_rules
from rulemeld.learners.visionlogic.fitting import (
    beats,
    common_backbone,
    learn_rank_score,
    settle_head,
    under_head,
)
from rulemeld.learners.visionlogic.images import BackboneDetails, activations, channel_columns
from rulemeld.learners.visionlogic.queries import (
    CountRankScore,
    CountRivals,
    as_arrays,
    new_handlers,
    read_head,
    read_rank_score,
)
from rulemeld.learners.visionlogic.rank_score import score_metrics, short_formula
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.grammar import format_clause
from rulemeld.logic.rules import Rows, RuleList
from rulemeld.logic.schema import Schema
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.progress import log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import RunConfig
from rulemeld.protocol.training import Proposal
from rulemeld.vision.checks import pick

DEFAULT_BACKBONE = "resnet18"

_NETWORK = "network's class"  # a column beside the channels, which no rule may name


class VisionLogicLearner(BaseLearner):
    """Its model is the frozen network, so a round trains nothing and only proposes rules."""

    reads_tables = False
    useful_rounds = 1

    def agree(self, federation: Federation, schema: Schema, on_images: bool) -> RunConfig:
        """Learn the predicates and their profiles: the predicates are the vocabulary."""
        if not on_images:
            raise InputError("visionlogic needs folders of images. On tables, leave out --learner.")
        card = common_backbone(federation, self.settings.backbone or DEFAULT_BACKBONE)
        details = BackboneDetails(
            backbone=card.name,
            backbone_hash=card.hash,
            channels=card.channels,
            classes=schema.classes,
        )
        config = RunConfig(
            settings=federation.config.settings, details=details.model_dump(mode="json")
        )
        federation = federation.under(config)
        head, moments, origin = settle_head(federation, card, schema.classes)
        score, metrics = learn_rank_score(under_head(federation, head), head, moments)
        if unseen := [
            name for name, n in zip(schema.classes, moments.images, strict=True) if not n
        ]:
            log.warning(
                "The rank score cannot learn %s: no site has two usable images. "
                "Add images, or use fewer sites.",
                ", ".join(map(repr, unseen)),
            )
        conditions = score.predicates.conditions
        names = dict.fromkeys(condition.column for condition in conditions)
        features = tuple(Feature(name, "number") for name in names)
        return RunConfig(
            settings=config.settings,
            vocabulary=Vocabulary(schema.label, schema.classes, features, conditions),
            details=config.details | origin | {"thresholds": metrics},
            arrays=as_arrays(head) | as_arrays(score),
        )

    def conclude(
        self, federation: Federation, rules: RuleList
    ) -> tuple[RunConfig, dict[str, JsonValue]]:
        """Measure D.1's metrics, and settle whether the rank score or the rules will predict."""
        config = federation.config
        tested, ((_, by_rules), (predicted, by_score)) = federation.total(
            CountRankScore(part="test", arrays=as_arrays(read_rank_score(config.arrays))),
            CountRivals(rules=rules),
        )
        images = int(predicted.sum())
        # Strategies fit their rules on the validation images too, so the rules must win clearly.
        is_better = not (self.settings.edits or beats(by_rules.sum(), by_score.sum(), images))
        outcome = {"rank_score_beats": _fingerprint(rules) if is_better else None}
        precision = {"precision": (by_score + 1) / (predicted + 2)}
        update = {"details": config.details | outcome, "arrays": config.arrays | precision}
        return config.model_copy(update=update), {
            "backbone": config.details["backbone"],
            "head": config.details["head"],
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
        """Return one empty array: rounds have nothing to average."""
        return {"nothing": np.zeros(0, np.float32)}

    def has_model(self, weights: Weights) -> bool:
        """The frozen net is there without any round."""
        return True

    def handlers(self) -> Handlers:
        """Answer the queries of `queries`."""
        return new_handlers()

    def encode(self, table: Table, config: RunConfig) -> Table:
        """Return a column for each channel with a predicate, and one of the net's classes."""
        head, score = read_head(config.arrays), read_rank_score(config.arrays)
        features = activations(table, config)
        columns = channel_columns(features, score.predicates.channels)
        return Table(table.source, columns | {_NETWORK: Column.of_numbers(head.predict(features))})

    def train(
        self, rows: Rows, weights: Weights, config: RunConfig, rng: np.random.Generator
    ) -> Weights:
        """Change nothing."""
        return weights

    def classify(self, rows: Rows, weights: Weights, config: RunConfig) -> NDArray[np.intp]:
        """Return the net's classes, which `encode` has put in a column."""
        return rows.table.columns[_NETWORK].values.astype(np.intp)

    def explain(
        self, rows: Rows, weights: Weights, config: RunConfig, connector: Connector | None
    ) -> list[Proposal]:
        """Offer a short DNF for each class of which the net has an image right."""
        ranks, kind = read_rank_score(config.arrays).ranks, self.settings.lr_xfl.score
        correct = rows.labels[self.classify(rows, weights, config) == rows.labels]
        return [
            Proposal(label=label, formula=formula, connector=connector or "or")
            for label in np.unique(correct).tolist()
            if (formula := short_formula(rows, label, config.agreed.concepts, ranks[label], kind))
        ]

    def predict(
        self, rules: RuleList, probabilities: NDArray[np.float64], table: Table, config: RunConfig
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


def _fingerprint(rules: RuleList) -> str:
    return hashlib.sha256(
        CountRivals(rules=rules).model_dump_json(include={"rules"}).encode()
    ).hexdigest()[:16]
