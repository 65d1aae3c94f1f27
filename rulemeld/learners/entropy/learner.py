"""LR-XFL's client: an entropy net on the vocabulary's concepts, and the rules that explain it."""

import numpy as np
from numpy.typing import NDArray

from rulemeld.learners.base import BaseLearner
from rulemeld.learners.entropy import net
from rulemeld.learners.entropy.extraction import concept_signs, propose_rules
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.randomness import generator
from rulemeld.logic.rules import Rows
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.queries import RunConfig
from rulemeld.protocol.training import Proposal
from rulemeld.runtime.tuning import one_thread

_RELEVANT = np.log(0.5)


class EntropyLearner(BaseLearner):
    _classified: tuple[Rows, Weights, NDArray[np.intp]] | None = None

    def initial_weights(self, config: RunConfig) -> Weights:
        vocabulary = config.agreed
        shape = len(vocabulary.classes), self.settings.net.hidden, len(vocabulary.concepts)
        return net.initial_weights(*shape, generator(self.settings.seed, "entropy net"))

    def train(
        self, rows: Rows, weights: Weights, config: RunConfig, rng: np.random.Generator
    ) -> Weights:
        inputs = net_inputs(rows, config.agreed)
        with one_thread():
            return net.fit(weights, inputs, rows.labels, self.settings.net)

    def classify(self, rows: Rows, weights: Weights, config: RunConfig) -> NDArray[np.intp]:
        """The gate and the extraction ask the same in turn, so the last answer is kept."""
        last = self._classified
        if last is None or last[0] is not rows or last[1] is not weights:
            inputs = net_inputs(rows, config.agreed)
            with one_thread():
                logits = net.logits(weights, inputs, self.settings.net.temperature)
            last = self._classified = rows, weights, logits.argmax(axis=1)
        return last[2]

    def explain(
        self, rows: Rows, weights: Weights, config: RunConfig, connector: Connector | None
    ) -> list[Proposal]:
        attention = net.log_attention(weights, self.settings.net.temperature)
        ranking = np.argsort(attention, axis=1, kind="stable")
        counts = np.count_nonzero(attention > _RELEVANT, axis=1)
        relevant = [order[-count:].tolist() for order, count in zip(ranking, counts, strict=True)]
        predicted = self.classify(rows, weights, config)
        return propose_rules(
            rows, predicted, relevant, config.agreed, self.settings.lr_xfl, connector
        )


def net_inputs(rows: Rows, vocabulary: Vocabulary) -> NDArray[np.float32]:
    """By row and concept: 1 where it holds and else 0, or a probability as it is."""

    def compute() -> NDArray[np.float32]:
        inputs = (concept_signs(rows, vocabulary) > 0).astype(np.float32)
        for position, concept in enumerate(vocabulary.concepts):
            if concept.op == ">" and vocabulary.by_name[concept.column].kind == "probability":
                values = rows.table.columns[concept.column].values
                inputs[:, position] = np.nan_to_num(values).clip(0, 1)
        return inputs

    return rows.derive("net inputs", compute)
