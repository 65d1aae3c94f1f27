"""LR-XFL's client model: the entropy net of Barbiero et al. (2022), with its gradients, in NumPy.

Each class has a first layer `weight[c]`. A concept's relevance is the L1 norm of its column,
alpha is the softmax of the relevances over a temperature, and inputs are scaled by
alpha / max(alpha). A leaky ReLU and one linear unit, shared by all classes, give the logit.
The loss is the cross-entropy plus a multiple of alpha's entropy.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.learners.base import BaseLearner
from rulemeld.learners.extraction import concept_signs, propose_rules
from rulemeld.logic.adam import Adam
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.metrics import cross_entropy
from rulemeld.logic.rows import Rows
from rulemeld.logic.sampling import generator
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.queries import RunConfig
from rulemeld.protocol.training import Proposal
from rulemeld.runtime.tuning import one_thread
from rulemeld.settings.run import NetSettings

Array = NDArray[Any]

_LEAK = 0.01
_RELEVANT = np.log(0.5)  # a concept with over half the top attention may enter a class's rules
_LOWEST_EXPONENT = -30.0  # below this, float32 slows down on denormal numbers
_BLOCK = 2**17  # hidden activations per block of rows, so that a block stays in the cache
_LEAST_BLOCK_ROWS = 256  # with fewer, the matrix products lose more than the cache gains
_DECAY = 0.01  # AdamW's, at torch's default


class EntropyLearner(BaseLearner):
    """The net on the vocabulary's concepts. Its attention says which a class's rules may use."""

    _last: tuple[Rows, Weights, Array] | None = None

    def initial_weights(self, config: RunConfig) -> Weights:
        vocabulary = config.agreed
        shape = len(vocabulary.classes), self.settings.net.hidden, len(vocabulary.concepts)
        return initial_weights(*shape, generator(self.settings.seed, "entropy net"))

    def train(
        self, rows: Rows, weights: Weights, config: RunConfig, rng: np.random.Generator
    ) -> Weights:
        inputs = net_inputs(rows, config.agreed)
        with one_thread():
            return fit(weights, inputs, rows.labels, self.settings.net)

    def classify(self, rows: Rows, weights: Weights, config: RunConfig) -> NDArray[np.intp]:
        return self._logits(rows, weights, config).argmax(axis=1)

    def loss(self, rows: Rows, weights: Weights, config: RunConfig) -> float:
        return cross_entropy(self._logits(rows, weights, config), rows.labels)

    def _logits(self, rows: Rows, weights: Weights, config: RunConfig) -> Array:
        """The accuracy check, the loss and the extraction ask the same, so the answer is kept."""
        last = self._last
        if last is None or last[0] is not rows or last[1] is not weights:
            inputs = net_inputs(rows, config.agreed)
            with one_thread():
                found = logits(weights, inputs, self.settings.net.temperature)
            last = self._last = rows, weights, found
        return last[2]

    def explain(
        self, rows: Rows, weights: Weights, config: RunConfig, connector: Connector | None
    ) -> list[Proposal]:
        relevant = relevant_concepts(weights, self.settings.net.temperature)
        predicted = self.classify(rows, weights, config)
        return propose_rules(
            rows, predicted, relevant, config.agreed, self.settings.lr_xfl, connector
        )


def net_inputs(rows: Rows, vocabulary: Vocabulary) -> NDArray[np.float32]:
    """`(rows, concepts)`: 1 where the concept holds and else 0, or a probability as it is."""
    return rows.derive("net inputs", lambda: _net_inputs(rows, vocabulary))


def _net_inputs(rows: Rows, vocabulary: Vocabulary) -> NDArray[np.float32]:
    inputs = (concept_signs(rows, vocabulary) > 0).astype(np.float32)
    for position, concept in enumerate(vocabulary.concepts):
        if concept.op == ">" and vocabulary.by_name[concept.column].kind == "probability":
            values = rows.table.columns[concept.column].values
            inputs[:, position] = np.nan_to_num(values).clip(0, 1)
    return inputs


def initial_weights(classes: int, hidden: int, concepts: int, rng: np.random.Generator) -> Weights:
    """`weight` is `(classes, hidden, concepts)`, `bias` `(classes, hidden)`, `unit` `(hidden,)`."""

    def uniform(fan_in: int, *shape: int) -> Array:
        return (rng.uniform(-1, 1, shape) / np.sqrt(fan_in)).astype(np.float32)

    return {
        "weight": uniform(hidden * concepts, classes, hidden, concepts),
        "bias": uniform(hidden * concepts, classes, hidden),
        "unit": uniform(hidden, hidden),
    }


def log_attention(weights: Weights, temperature: float) -> Array:
    """Return log(alpha / max(alpha)), `(classes, concepts)`."""
    relevance = np.abs(weights["weight"]).sum(axis=1)
    exponent = (relevance - relevance.max(axis=1, keepdims=True)) / temperature
    return exponent.clip(_LOWEST_EXPONENT, 0)


def relevant_concepts(weights: Weights, temperature: float) -> list[list[int]]:
    """For each class, the concepts that may enter its rules, from the least relevant on."""
    attention = log_attention(weights, temperature)
    ranking = np.argsort(attention, axis=1, kind="stable")
    counts = np.count_nonzero(attention > _RELEVANT, axis=1)
    return [order[-count:].tolist() for order, count in zip(ranking, counts, strict=True)]


def logits(weights: Weights, inputs: Array, temperature: float) -> Array:
    """Return the logits, `(rows, classes)`, for inputs `(rows, concepts)`."""
    net = _Net(weights, temperature)
    net.attend()
    return np.concatenate([net.forward(block) for block in net.blocks(inputs)], axis=1).T


def fit(weights: Weights, inputs: Array, labels: Array, settings: NetSettings) -> Weights:
    """Train with full-batch AdamW. The optimiser starts afresh, so that a site keeps no state."""
    net = _Net(weights, settings.temperature)
    loss = _Loss(net, inputs, labels, settings.entropy_weight)
    flat, adam = net.flat, Adam(net.flat, settings.learning_rate)
    decay = net.constant(1 - settings.learning_rate * _DECAY)
    for _ in range(settings.epochs):
        descent = adam.descent(loss.gradient())
        flat *= decay
        flat -= descent
    return net.named(flat)


class _ByConcept(NamedTuple):
    """Four views of one number for each class and concept, where the bias comes last."""

    table: Array
    flat: Array
    concepts: Array
    bias: Array


class _Block:
    """Some rows' `inputs` by concept and row, with the bias's ones below, and room to work.

    `hidden` and the ReLU's `slopes` are by unit and (class, row). An output of the first layer
    is a (unit, class).
    """

    def __init__(self, rows: Array, units: int, classes: int, room: Array) -> None:
        self.inputs = np.ones((rows.shape[1] + 1, len(rows)), room.dtype)
        self.inputs[:-1] = rows.T
        room = room[:, : units * classes * len(rows)]
        self.hidden, self.slopes = room.reshape(2, units, -1)
        self.hidden_by_output, self.slopes_by_output = room.reshape(2, units * classes, -1)


class _Net:
    """The weights in one vector, laid out so that every step is one call on whole arrays.

    `layer` is by hidden unit and (class, concept). The bias is one more concept, which always
    holds and always has full attention. On a small site a call costs more than its arithmetic,
    and twice as much on a slice or a Python number. So views and constants are made once.
    """

    def __init__(self, weights: Weights, temperature: float) -> None:
        self.classes, self.hidden, self.concepts = weights["weight"].shape
        joined = np.concatenate([weights["weight"], weights["bias"][:, :, None]], axis=2)
        self.flat = np.concatenate([joined.transpose(1, 0, 2), weights["unit"]], axis=None)
        self.layer, self.unit = self.split(self.flat)
        self.temperature = temperature
        self.scaled = np.empty_like(self.layer)
        self._scaled_by_output = self.scaled.reshape(-1, self.concepts + 1)
        self.attention, self.exponent = self.by_concept(), self.by_concept()
        self._zero, self.lowest = self.constant(0), self.constant(_LOWEST_EXPONENT)
        self._leak, self._one = self.constant(_LEAK), self.constant(1)
        self._over_temperature = np.full(self.hidden, 1 / temperature, self.flat.dtype)
        self._class_starts = np.arange(0, self.layer.shape[1], self.concepts + 1)[:, None]

    def constant(self, value: float) -> Array:
        return np.array(value, self.flat.dtype)

    def by_concept(self) -> _ByConcept:
        table = np.empty((self.classes, self.concepts + 1), self.flat.dtype)
        return _ByConcept(table, table.ravel(), table[:, :-1], table[:, -1:])

    def split(self, flat: Array) -> tuple[Array, Array]:
        return flat[: -self.hidden].reshape(self.hidden, -1), flat[-self.hidden :]

    def named(self, flat: Array) -> Weights:
        layer, unit = self.split(flat)
        by_class = layer.reshape(self.hidden, self.classes, -1).transpose(1, 0, 2)
        return {"weight": by_class[..., :-1].copy(), "bias": by_class[..., -1].copy(), "unit": unit}

    def blocks(self, inputs: Array) -> list[_Block]:
        """Cut the rows into equal blocks, which take turns in one piece of working memory."""
        most = max(_LEAST_BLOCK_ROWS, _BLOCK // (self.hidden * self.classes))
        size = ceil(len(inputs) / ceil(len(inputs) / most)) if len(inputs) else 1
        room = np.empty((2, self.hidden * self.classes * size), self.flat.dtype)
        starts = range(0, max(len(inputs), 1), size)
        return [_Block(inputs[at : at + size], self.hidden, self.classes, room) for at in starts]

    def attend(self) -> Array:
        """Fold the attention into the weights, not the far more inputs.

        `exponent` becomes its logarithm. Return the flat position of each class's top concept.
        """
        exponent, flat, concepts, bias = self.exponent
        self._over_temperature.dot(np.abs(self.layer, self.scaled), flat)
        top = concepts.argmax(axis=1, keepdims=True) + self._class_starts
        bias[...] = highest = flat[top]
        exponent -= highest
        np.exp(np.maximum(flat, self.lowest, out=flat), self.attention.flat)
        np.multiply(self.layer, self.attention.flat, self.scaled)
        return top

    def forward(self, block: _Block) -> Array:
        """Fill in the block's `slopes`, and return logits by class and row."""
        hidden, slopes = block.hidden, block.slopes
        self._scaled_by_output.dot(block.inputs, block.hidden_by_output)
        slopes[...] = hidden > self._zero
        hidden *= slopes.clip(self._leak, self._one, slopes)
        return self.unit.dot(hidden).reshape(self.classes, -1)


class _Loss:
    """The loss of one net on one site's rows."""

    def __init__(self, net: _Net, inputs: Array, labels: Array, entropy_weight: float) -> None:
        self._net = net
        self._rows, self._one_row = net.constant(len(inputs)), net.constant(1 / len(inputs))
        self._entropy_factor = net.constant(-entropy_weight)
        self._temperature = net.constant(net.temperature)
        self._blocks, start = [], 0
        for block in net.blocks(inputs):
            size = block.inputs.shape[1]
            self._blocks.append((block, labels[start : start + size] * size + np.arange(size)))
            start += size
        self._gradient = np.empty_like(net.flat)
        self._by_layer, self._by_unit = net.split(self._gradient)
        self._by_scaled = self._by_layer.reshape(-1, net.concepts + 1)

    def gradient(self) -> Array:
        """Return it at the net's present weights, in a vector that the next call overwrites."""
        net, by_layer = self._net, self._by_layer
        top = net.attend()
        self._back_to_inputs(*self._blocks[0], self._by_scaled)
        for block, true_cells in self._blocks[1:]:
            self._by_scaled += self._back_to_inputs(block, true_cells)
        # The unit multiplies every row alike, so it is applied to the sums. Its own gradient
        # follows from them too, because a leaky ReLU is its input times its slope.
        by_attention = np.multiply(by_layer, net.layer, net.scaled)
        by_attention.dot(net.attention.flat, self._by_unit)
        by_relevance = self._back_to_relevance(net.unit.dot(by_attention), top)
        by_layer *= net.attention.flat
        by_layer *= net.unit[:, None]
        through_relevance = np.sign(net.layer, net.scaled)
        through_relevance *= by_relevance
        by_layer += through_relevance
        return self._gradient

    def _back_to_inputs(self, block: _Block, true_cells: Array, out: Array | None = None) -> Array:
        error = self._net.forward(block)
        error -= np.maximum.reduce(error)
        np.exp(np.maximum(error, self._net.lowest, out=error), error)
        error /= np.add.reduce(error) * self._rows
        error = error.ravel()
        error[true_cells] -= self._one_row
        block.slopes *= error
        return block.slopes_by_output.dot(block.inputs.T, out)

    def _back_to_relevance(self, by_attention: Array, top: Array) -> Array:
        """Add the entropy's gradient, and go back through the softmax, in `exponent`'s place."""
        attention, (table, flat, concepts, bias) = self._net.attention, self._net.exponent
        total = np.add.reduce(attention.concepts, 1, keepdims=True)
        table -= np.vecdot(attention.concepts, concepts)[:, None] / total
        table *= self._entropy_factor / total
        flat += by_attention
        flat *= attention.flat
        flat[top] -= np.add.reduce(concepts, 1, keepdims=True)
        flat /= self._temperature
        bias.fill(0)
        return flat
