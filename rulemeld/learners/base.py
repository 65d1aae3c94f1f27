"""What a learner must provide. Its server half sees only answers; its site half sees rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from rulemeld.data.conform import blanked, class_positions, conform
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.image_folders import holds_images
from rulemeld.errors import InputError
from rulemeld.learners.agreement import agree_on_table
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.grammar import format_reasons
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rows import Rows
from rulemeld.logic.schema import Schema
from rulemeld.logic.scorecard import Form, lines_of
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import Part, Payload, Query, RunConfig, SumQuery
from rulemeld.protocol.scoring import CountMatches, ScoringQuery
from rulemeld.protocol.training import Proposal
from rulemeld.settings.run import Settings

Handlers = Mapping[type[Query], Callable[[Any, Any], Payload]]
"""For each type of query, a function of (site, query) that returns the answer."""

MAX_SITE_WEIGHT = 32  # in a vocabulary's sums; small, so that no site can be singled out by it


class Predictions(NamedTuple):
    """Each `(rows,)`: the class's position, its probability, and the reason in words."""

    labels: NDArray[np.intp]
    probabilities: NDArray[np.float64]
    reasons: Sequence[str]


class BaseLearner(ABC):
    """How rows become concepts, and how a site trains on them and proposes rules.

    The defaults suit tables: a new learner for them writes the four abstract methods.
    """

    # Images, and whatever is computed from a single image, never go to the server.
    reads_tables: ClassVar[bool] = True
    # Set where further rounds would add little, to lower the strategies' defaults.
    useful_rounds: ClassVar[int | None] = None
    # Set where the vocabulary is learned from labels, and so has to `refit` once sites are judged.
    follows_sites: ClassVar[bool] = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def agree(self, federation: Federation, schema: Schema, on_images: bool) -> RunConfig:
        """At the server: agree on a vocabulary with the sites, whose data has this schema."""
        if on_images:
            raise InputError(f"The learner {self.settings.learner} reads tables, not images.")
        if self.settings.backbone is not None:
            raise InputError("--backbone is for folders of images. On tables, leave it out.")
        vocabulary = agree_on_table(federation, schema)
        return RunConfig(settings=federation.config.settings, vocabulary=vocabulary)

    def refit(
        self, federation: Federation, site_weights: Mapping[str, int], weights: Weights
    ) -> RunConfig:
        """At the server: fit the vocabulary again, to the model in `weights`, or else a new one.

        A row counts as often as its site's weight says. Empty `site_weights` mean once each.
        """
        raise NotImplementedError

    @abstractmethod
    def initial_weights(self, config: RunConfig) -> Weights:
        """At the server: the weights from which the first round starts."""

    def conclude(
        self, federation: Federation, rules: Form, weights: Weights
    ) -> tuple[RunConfig, dict[str, JsonValue]]:
        """At the server: the run config that is to be saved, and metrics of the learner's own."""
        return federation.config, {}

    def handlers(self) -> Handlers:
        """At a site: answers to the learner's own queries."""
        return {}

    def encode(self, table: Table, config: RunConfig) -> Table:
        """At a site: return the vocabulary's columns for these rows."""
        return conform(table, config.agreed.features)

    @abstractmethod
    def train(
        self, rows: Rows, weights: Weights, config: RunConfig, rng: np.random.Generator
    ) -> Weights:
        """At a site: one round of local training."""

    @abstractmethod
    def classify(self, rows: Rows, weights: Weights, config: RunConfig) -> NDArray[np.intp]:
        """At a site: the model's class for each row, `(rows,)`."""

    def loss(self, rows: Rows, weights: Weights, config: RunConfig) -> float | None:
        """At a site: the model's mean loss on these rows, for the learning curves."""
        return None

    def cross_check(self, rows: Rows, config: RunConfig) -> NDArray[np.intp]:
        """At a site, if it `follows_sites`: each row's class, where none was learned by heart."""
        raise NotImplementedError

    @abstractmethod
    def explain(
        self, rows: Rows, weights: Weights, config: RunConfig, connector: Connector | None
    ) -> list[Proposal]:
        """At a site: at most one rule per class. `connector` overrides the site's own choice."""

    def has_model(self, weights: Weights) -> bool:
        """Whether `classify` works with these weights, which are empty after no rounds."""
        return bool(weights)

    def predict(
        self, rules: Form, probabilities: NDArray[np.float64], table: Table, config: RunConfig
    ) -> Predictions:
        """Apply a finished run's rules. A table needs only the columns that they name."""
        if self.reads_tables and not holds_images(table):
            encoded = conform(table, (config.agreed.by_name[name] for name in rules.columns))
        else:
            encoded = self.encode(table, config)
        rows = Rows(encoded, np.zeros(len(table), np.intp))
        return apply_rules(rules, probabilities, rows, config.agreed)


def apply_rules(
    rules: Form, probabilities: NDArray[np.float64], rows: Rows, vocabulary: Vocabulary
) -> Predictions:
    """Give each row its line's class. `probabilities` is `(lines,)`."""
    lines = lines_of(rows, rules.clauses, rules.points)
    return Predictions(
        rules.outcomes[lines], probabilities[lines], format_reasons(rules, rows, vocabulary)
    )


class Site:
    """One client dataset under one run config. It keeps only what it could work out again."""

    def __init__(self, data: ClientDataset, config: RunConfig, learner: BaseLearner) -> None:
        self.data = data
        self.config = config
        self.learner = learner
        self.learner_handlers = learner.handlers()
        self._tables: dict[Part, Table] = {}
        self._rows: dict[Part, Rows] = {}

    def table(self, part: Part) -> Table:
        """One part of the site's rows as they were read."""
        if part not in self._tables:
            self._tables[part] = self.data.part(part)
        return self._tables[part]

    def column(self, name: str, part: Part = "train") -> Column:
        """One of its columns. One that the site lacks is empty."""
        found = (table := self.table(part)).find(name)
        return table.columns[found] if found else Column.of_numbers(np.full(len(table), np.nan))

    def rows(self, part: Part) -> Rows:
        """One part of the site's rows, encoded for the agreed vocabulary."""
        if part not in self._rows:
            table, classes = self.table(part), self.config.agreed.classes
            labels = class_positions(table, self.data.label, classes)
            if not holds_images(table):
                table = blanked(table, self.config.agreed.features, self._owner(part))
            self._rows[part] = Rows(self.learner.encode(table, self.config), labels, len(classes))
            if self.data.has_repeats:
                self._rows[part].people = self.data.people(table)
        return self._rows[part]

    def _owner(self, part: Part) -> str | None:
        return self.data.name if self.data.own_test or part != "test" else None

    def _counted(self, query: ScoringQuery) -> Rows:
        rows = self.rows(query.part)
        if not isinstance(query, CountMatches) or query.within is None:
            return rows
        feature, clause = query.within
        table = blanked(self.table(query.part), [feature], self._owner(query.part))
        return rows.take(Rows(conform(table, [feature])).first_match([clause]) == 0)

    def total(self, *queries: SumQuery) -> list[Counts]:
        """Score on these rows alone, as the server does with its validation table."""
        classify, totals = partial(self.learner.classify, config=self.config), []
        for query in queries:
            assert isinstance(query, ScoringQuery)
            totals.append(query.count(self._counted(query), classify))
        return totals
