"""What a learner must provide. Its server half sees only answers; its site half sees rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from rulemeld.data.conform import conform
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.image_folders import holds_images
from rulemeld.errors import InputError
from rulemeld.learners.agreement import agree_on_schema, agree_on_table
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.printing import format_clause
from rulemeld.logic.rules import Rows, RuleList
from rulemeld.logic.schema import Schema
from rulemeld.logic.table import Table
from rulemeld.protocol.queries import Part, Payload, Query, RunConfig
from rulemeld.protocol.training import Proposal
from rulemeld.runs.model import RuleModel
from rulemeld.server.federation import Federation
from rulemeld.settings.run import Settings


class BriefedSite(Protocol):
    """What a question's handler may use."""

    data: ClientDataset
    config: RunConfig
    learner: "Learner"

    def rows(self, part: Part) -> Rows:
        """The site's training or test rows, encoded for the agreed vocabulary."""


Handlers = Mapping[type[Query], Callable[[Any, Any], Payload]]
"""For each type of question, a function of (site, question) that returns the answer."""


class Predictions(NamedTuple):
    """For each row: the class's position, its probability, and the reason in words."""

    labels: NDArray[np.intp]
    probabilities: NDArray[np.float64]
    reasons: Sequence[str]


class Learner(ABC):
    """The defaults suit tables: a new learner for them writes the four abstract methods."""

    # Images, and whatever is computed from a single image, never go to the server.
    reads_tables: ClassVar[bool] = True
    # Set where further rounds would only repeat the last, to lower the strategies' defaults.
    useful_rounds: ClassVar[int | None] = None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def agree(self, federation: Federation) -> RunConfig:
        """At the server: agree with the sites on a vocabulary."""
        if self.settings.backbone is not None:
            raise InputError("--backbone is for --learner visionlogic.")
        schema, on_images = agree_on_schema(federation)
        if on_images:
            return self.agree_on_images(federation, schema)
        vocabulary = agree_on_table(federation, schema)
        return RunConfig(settings=federation.config.settings, vocabulary=vocabulary)

    def agree_on_images(self, federation: Federation, schema: Schema) -> RunConfig:
        """At the server: the rest of `agree`, where the sites turn out to hold images."""
        raise InputError(f"The learner {self.settings.learner} reads tables, not images.")

    @abstractmethod
    def initial_weights(self, config: RunConfig) -> Weights:
        """At the server: the weights from which the first round starts."""

    def conclude(self, federation: Federation, rules: RuleList) -> dict[str, JsonValue]:
        """At the server: figures of the learner's own. The brief, as it then stands, is saved."""
        return {}

    def handlers(self) -> Handlers:
        """At a site: answers to the learner's own questions."""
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
        """At a site: the model's class for each row."""

    @abstractmethod
    def explain(
        self, rows: Rows, weights: Weights, config: RunConfig, connector: Connector | None
    ) -> list[Proposal]:
        """At a site: at most one rule per class. `connector` overrides the site's own choice."""

    def has_model(self, weights: Weights) -> bool:
        """Whether `classify` works with these weights, which are empty after no rounds."""
        return bool(weights)

    def predict(self, model: RuleModel, table: Table, config: RunConfig) -> Predictions:
        """Apply a finished model. A table needs only the columns that the rules name."""
        if self.reads_tables and not holds_images(table):
            encoded = conform(table, (model.vocabulary.by_name[name] for name in model.columns))
        else:
            encoded = self.encode(table, config)
        return apply_rules(model, encoded, len(table))


def apply_rules(model: RuleModel, encoded: Table, rows: int) -> Predictions:
    rule_list = model.rule_list
    deciding = Rows(encoded, np.zeros(rows, np.intp)).first_match(rule_list.clauses)
    reasons = [*(format_clause(c, model.vocabulary) for c in rule_list.clauses), "otherwise"]
    return Predictions(
        rule_list.outcomes[deciding],
        np.array([line.evidence.probability for line in model.lines])[deciding],
        [reasons[position] for position in deciding.tolist()],
    )
