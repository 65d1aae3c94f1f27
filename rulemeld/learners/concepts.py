"""The `entropy` learner. On images it follows LR-XFL's path: image, concepts, class.

The sites first learn one concept extractor: a ResNet-10 by federated averaging, or a head on a
frozen backbone (`concept_head`). From then on its predictions stand in for a table's columns, and
the entropy net and the strategies work as on any table.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from math import cos, log2, pi

import numpy as np
from pydantic import Field, JsonValue

from rulemeld.data.image_folders import CONCEPTS_FILE, concept_labels, holds_images, image_files
from rulemeld.errors import InputError
from rulemeld.learners import concept_head
from rulemeld.learners.backbone import HashBackbone, common_backbone, hash_backbone
from rulemeld.learners.base import Handlers, Site
from rulemeld.learners.concept_head import (
    CountConceptGradient,
    CountConceptMoments,
    HeadDetails,
    SiteHead,
)
from rulemeld.learners.entropy_net import EntropyLearner
from rulemeld.logic.fixed_point import Weights, fedavg, fedavg_term, from_fixed, to_fixed
from rulemeld.logic.formulas import Condition
from rulemeld.logic.sampling import generator
from rulemeld.logic.schema import Schema
from rulemeld.logic.scorecard import Form
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.progress import advance, log
from rulemeld.protocol.codec import from_blob, to_blob
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import Counted, RunConfig, SumQuery
from rulemeld.settings.run import VISIONLOGIC_KEYS, Settings
from rulemeld.vision.cache import Cache, content_key
from rulemeld.vision.checks import Details, pick, require_vision
from rulemeld.vision.features import cached_vectors

_SIDES = 8, 128
_SIZE_SAMPLE = 20
_LOSS = "loss"  # it is averaged as one more weight
_MOST_CACHED_WEIGHTS = 2**20  # a wider net would fill the disk: it is stored in every round
_RESNET_KEYS = "concept_rounds", "concept_epochs", "concept_rate", "concept_width", "concept_size"


class CountImageSizes(SumQuery):
    """The sum of log2 of the shorter side over a sample of images, and its size: `(2,)`."""

    signed = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (2,)


class TrainConcepts(SumQuery):
    """Train the concept extractor in `arrays`, and give your term of the average.

    The loss is averaged with the weights, both by the number of images: `(parameters + 2,)`.
    """

    signed = True

    concepts: tuple[str, ...]
    side: int = Field(ge=8, le=512)
    round: int
    rate: float = Field(gt=0)

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (self.array_size + 2,)


class CountConcepts(SumQuery):
    """Test images that are labelled, labelled true, and got right: `(3, concepts)`."""

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return 3, len(config.agreed.features)


class ExtractorDetails(Details):
    """What a run config says of any concept extractor. `side` is a ResNet-10's input, in pixels."""

    concepts: tuple[str, ...]
    side: int | None = None
    backbone: str | None = None
    training_loss: float


class ConceptLearner(EntropyLearner):
    """The entropy net, behind a concept extractor where the sites hold images."""

    def agree(self, federation: Federation, schema: Schema, on_images: bool) -> RunConfig:
        """On images, learn the concept extractor: its concepts are the vocabulary."""
        if not on_images:
            return super().agree(federation, schema, on_images)
        concepts = tuple(name for name, kind in schema.columns if kind == "binary")
        if not concepts:
            raise InputError(
                f"On images, the entropy learner needs concept labels. Put a {CONCEPTS_FILE} in "
                "the folder, or use --learner visionlogic, which needs none."
            )
        for name in (name for name, kind in schema.columns if kind == "empty"):
            log.warning("Left out the concept %r: no training image has a label for it.", name)
        _check_used(self.settings)
        require_vision()
        if self.settings.backbone is None:
            weights, details = _train_resnet(federation, concepts)
        else:
            weights, details = _train_head(federation, concepts, self.settings.backbone)
        features = tuple(Feature(name, "probability") for name in concepts)
        conditions = tuple(Condition(name, ">", 0.5) for name in concepts)
        return RunConfig(
            settings=federation.config.settings,
            vocabulary=Vocabulary(schema.label, schema.classes, features, conditions),
            details=details,
            arrays=weights,
        )

    def conclude(
        self, federation: Federation, rules: Form, weights: Weights
    ) -> tuple[RunConfig, dict[str, JsonValue]]:
        if not federation.config.details:
            return federation.config, {}
        terms = ExtractorDetails.of(federation.config.details)
        labelled, true, right = federation.total(CountConcepts())[0]
        count, commoner = labelled.sum(), np.maximum(true, labelled - true).sum()
        return federation.config, {
            "concept_extractor": {
                "backbone": terms.backbone,
                "picture_side": terms.side,
                "training_loss": terms.training_loss,
                "test_accuracy": float(right.sum() / count) if count else None,
                "majority_accuracy": float(commoner / count) if count else None,
            }
        }

    def handlers(self) -> Handlers:
        if self.settings.backbone is None:  # Then no query may make a site fetch one.
            return {
                CountImageSizes: _count_sizes,
                TrainConcepts: _train,
                CountConcepts: _count_right,
            }
        head_at = cache(SiteHead)
        return {
            HashBackbone: hash_backbone,
            CountConceptMoments: lambda site, _: head_at(site).moments(),
            CountConceptGradient: lambda site, query: head_at(site).gradient(query.arrays),
            CountConcepts: _count_right,
        }

    def encode(self, table: Table, config: RunConfig) -> Table:
        if not holds_images(table):
            return super().encode(table, config)
        if not config.details:
            raise InputError(f"{table.source} holds images, but this run learned from a table.")
        terms = ExtractorDetails.of(config.details)
        found: np.ndarray
        if terms.side is None:
            found = concept_head.probabilities(table, config)
        else:
            pick(config.arrays, "0.weight")
            digest = hashlib.sha256(str(terms.side).encode() + to_blob(config.arrays))
            compute = partial(_probabilities, config.arrays, terms.side)
            paths = image_files(table, config.settings)
            found = cached_vectors(digest.hexdigest(), len(terms.concepts), paths, compute)
        columns = zip(terms.concepts, map(Column.of_numbers, found.T), strict=True)
        return Table(table.source, dict(columns))


def _check_used(settings: Settings) -> None:
    """Refuse a setting of the other learner, or of the extractor that was not chosen."""
    settings.vision.refuse_unused(VISIONLOGIC_KEYS, "without --learner visionlogic")
    if settings.backbone:
        settings.vision.refuse_unused(_RESNET_KEYS, "with --backbone")
    else:
        settings.vision.refuse_unused(["concept_steps"], "without --backbone")


def _train_head(
    federation: Federation, concepts: tuple[str, ...], backbone: str
) -> tuple[Weights, dict[str, JsonValue]]:
    card = common_backbone(federation, backbone)
    details = HeadDetails(
        concepts=concepts, backbone=card.name, backbone_hash=card.hash, channels=card.channels
    ).model_dump(mode="json")
    config = RunConfig(settings=federation.config.settings, details=details)
    head, loss = concept_head.fit(federation.under(config))
    return head, details | {"training_loss": loss}


def _train_resnet(
    federation: Federation, concepts: tuple[str, ...]
) -> tuple[Weights, dict[str, JsonValue]]:
    from rulemeld.vision import concept_net

    settings, seed = federation.config.settings.vision, federation.config.settings.seed
    side = settings.concept_size or _usual_side(federation)
    weights: Weights = concept_net.initial_weights(
        len(concepts), settings.concept_width, side, seed
    )
    for number in range(settings.concept_rounds):
        advance("Training the concept extractor", number, settings.concept_rounds)
        rate = settings.concept_rate * (1 + cos(pi * number / settings.concept_rounds)) / 2
        (total,) = federation.total(
            TrainConcepts(arrays=weights, concepts=concepts, side=side, round=number, rate=rate)
        )
        weights = fedavg(total, like={**weights, _LOSS: np.zeros(1)})
        loss = weights.pop(_LOSS).item()
    advance("Training the concept extractor", settings.concept_rounds, settings.concept_rounds)
    terms = ExtractorDetails(concepts=concepts, side=side, training_loss=loss)
    return weights, terms.model_dump(mode="json", exclude_none=True)


def _usual_side(federation: Federation) -> int:
    logs, images = federation.total(CountImageSizes())[0]
    return int(np.clip(np.rint(2 ** from_fixed(logs, images)), *_SIDES))


def _count_sizes(site: Site, query: CountImageSizes) -> Counted:
    from rulemeld.vision.images import read_image

    paths = image_files(site.data.train, site.config.settings)
    sample = paths[:: -(-len(paths) // _SIZE_SAMPLE)]
    sides = [min(*read_image(path, at_least=_SIDES[1]).size, _SIDES[1]) for path in sample]
    return Counted.of([to_fixed(sum(map(log2, sides))), len(sides)])


def _train(site: Site, query: TrainConcepts) -> Counted:
    """Results are cached: every strategy on a split would train the same extractor again."""
    table, settings = site.data.train, site.config.settings
    paths, labels = image_files(table, settings), concept_labels(table, query.concepts)
    epochs, draw = settings.vision.concept_epochs, (settings.seed, query.round, site.data.name)
    given = [query.model_dump_json(), epochs, draw, *map(content_key, paths)]
    key = hashlib.sha256(ascii(given).encode() + to_blob({**query.arrays, "labels": labels}))
    cache = Cache("concept-weights")
    for _, stored in cache.get([key.hexdigest()]):
        return Counted.of(fedavg_term(from_blob(stored), len(table)))

    from rulemeld.vision import concept_net

    rng = generator(draw[0], "concepts", *draw[1:])
    weights, loss = concept_net.train(
        query.arrays, query.side, paths, labels, epochs, query.rate, rng
    )
    if not np.isfinite(loss):
        raise InputError("The concept extractor diverged. Lower vision.concept-rate.")
    trained = {**weights, _LOSS: np.array([loss], np.float32)}
    if sum(array.size for array in trained.values()) <= _MOST_CACHED_WEIGHTS:
        cache.put({key.hexdigest(): to_blob(trained)})
    return Counted.of(fedavg_term(trained, len(table)))


def _count_right(site: Site, query: CountConcepts) -> Counted:
    concepts = ExtractorDetails.of(site.config.details).concepts
    truth = concept_labels(site.data.test, concepts)
    predicted = concept_labels(site.rows("test").table, concepts) > 0.5
    return Counted.of(np.sum([~np.isnan(truth), truth == 1, truth == predicted], axis=1))


def _probabilities(weights: Weights, side: int, paths: Sequence[str]) -> Iterator[np.ndarray]:
    """Import torch only for images that the cache does not know."""
    from rulemeld.vision import concept_net

    return concept_net.probabilities(weights, side, paths)
