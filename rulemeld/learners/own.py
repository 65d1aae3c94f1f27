"""A user's own model of tables. It sees only arrays, so nothing else need stay as it is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rulemeld.errors import InputError
from rulemeld.importing import import_reference, instance_of, is_reference
from rulemeld.learners import LEARNERS, LearnerFactory, base, make_learner
from rulemeld.learners.entropy_net import EntropyLearner, net_inputs
from rulemeld.learners.extraction import propose_rules
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.rows import Rows
from rulemeld.logic.sampling import generator
from rulemeld.protocol.queries import RunConfig
from rulemeld.protocol.training import Proposal
from rulemeld.settings.run import Settings


class Learner(ABC):
    """A model that the sites train together, and from which they propose rules.

    `inputs` has a line for each row and a column for each concept. Classes are numbered from 0.
    One object serves all simulated sites, so it must keep nothing from one call to the next.
    """

    @abstractmethod
    def initial_weights(
        self, concepts: int, classes: int, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        """At the server: named arrays, which keep their shapes from round to round."""

    @abstractmethod
    def train(
        self,
        weights: Weights,
        inputs: NDArray[np.float32],
        labels: NDArray[np.intp],
        rng: np.random.Generator,
    ) -> Mapping[str, ArrayLike]:
        """At a site: return the weights after one round."""

    @abstractmethod
    def classify(self, weights: Weights, inputs: NDArray[np.float32]) -> ArrayLike:
        """At a site: return each row's class."""

    @abstractmethod
    def relevant_concepts(self, weights: Weights) -> Sequence[Sequence[int]] | NDArray[Any]:
        """At a site: for each class, the concepts that its rule may use, the best first."""

    def training_loss(
        self, weights: Weights, inputs: NDArray[np.float32], labels: NDArray[np.intp]
    ) -> float | None:
        """At a site, if you like: the mean loss, for the learning curves."""
        return None


def learner_name(own: object) -> str:
    """The name under which settings and stored runs know a user's learner."""
    if not isinstance(own, Learner):
        raise InputError(
            f"`learner` must be a name or an instance of a subclass of Learner, but is {own!r}."
        )
    if (name := type(own).__name__) in LEARNERS:
        raise InputError(f"rulemeld has a learner named {name!r}. Give your class another name.")
    return name


def learner_factory(own: Any, name: str | None = None) -> LearnerFactory:
    """Let `own` serve the runs that name it, and built-in learners the others.

    Without a `name`, it answers to that of its class, bare or at the end of a reference.
    """
    wanted = learner_name(own)

    def make(settings: Settings) -> base.BaseLearner:
        is_named = settings.learner == name or settings.learner.rpartition(":")[2] == wanted
        return _Adapted(settings, own) if is_named else make_learner(settings)

    return make


def choose_learner(name: str, reference: str | None = None) -> LearnerFactory:
    """Import the learner that this machine's user named, or `reference` in its place."""
    if not is_reference(reference := reference or name):
        return make_learner
    return learner_factory(instance_of(import_reference(reference), reference), name)


def stand_in(settings: Settings) -> base.BaseLearner:
    """The learner of a stored run. A user's own gives way to one that only applies rules."""
    return make_learner(settings) if settings.learner in LEARNERS else _RulesOnly(settings)


class _RulesOnly(EntropyLearner):
    def has_model(self, weights: Weights) -> bool:
        return False


class _Adapted(base.BaseLearner):
    def __init__(self, settings: Settings, own: Learner) -> None:
        super().__init__(settings)
        self._own = own

    def initial_weights(self, config: RunConfig) -> Weights:
        concepts, classes = len(config.agreed.concepts), len(config.agreed.classes)
        rng = generator(self.settings.seed, "own learner")
        return _copied(self._own.initial_weights(concepts, classes, rng))

    def train(
        self, rows: Rows, weights: Weights, config: RunConfig, rng: np.random.Generator
    ) -> Weights:
        inputs, labels = net_inputs(rows, config.agreed).copy(), rows.labels.copy()
        return _copied(self._own.train(_copied(weights), inputs, labels, rng))

    def classify(self, rows: Rows, weights: Weights, config: RunConfig) -> NDArray[np.intp]:
        inputs = net_inputs(rows, config.agreed).copy()
        found = np.asarray(self._own.classify(_copied(weights), inputs))
        classes = len(config.agreed.classes)
        if found.shape != (rows.size,) or not np.isin(found, range(classes)).all():
            raise InputError(f"`classify` must give each row a class from 0 to {classes - 1}.")
        return found.astype(np.intp)

    def loss(self, rows: Rows, weights: Weights, config: RunConfig) -> float | None:
        inputs, labels = net_inputs(rows, config.agreed).copy(), rows.labels.copy()
        found = self._own.training_loss(_copied(weights), inputs, labels)
        return None if found is None else float(found)

    def explain(
        self, rows: Rows, weights: Weights, config: RunConfig, connector: Connector | None
    ) -> list[Proposal]:
        vocabulary, known = config.agreed, set(range(len(config.agreed.concepts)))
        relevant = [list(own)[::-1] for own in self._own.relevant_concepts(_copied(weights))]
        if len(relevant) != len(vocabulary.classes) or not all(
            own and known.issuperset(own) for own in relevant
        ):
            raise InputError(
                f"`relevant_concepts` must give each of the {len(vocabulary.classes)} classes at "
                f"least one concept, numbered from 0 to {len(known) - 1}."
            )
        predicted = self.classify(rows, weights, config)
        return propose_rules(rows, predicted, relevant, vocabulary, self.settings.lr_xfl, connector)


def _copied(weights: Mapping[str, ArrayLike]) -> Weights:
    return {name: np.array(array, np.float32) for name, array in weights.items()}
