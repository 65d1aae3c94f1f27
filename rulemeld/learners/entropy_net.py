"""The entropy net of Barbiero et al. (2022), with its gradients, in NumPy.

Each class has a first layer `weight[c]`. A concept's relevance is the L1 norm of its column,
alpha is the softmax of the relevances over a temperature, and inputs are scaled by
alpha / max(alpha). A leaky ReLU and one linear unit, shared by all classes, give the logit.
The loss is the cross-entropy plus a multiple of alpha's entropy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.protocol.weights import Weights
from rulemeld.settings.algorithms import NetSettings

Array = NDArray[Any]

LEAK = 0.01
_LOWEST_EXPONENT = -30.0  # below this, float32 slows down on denormal numbers
_BLOCK = 2**17  # hidden activations per block of rows, so that a block stays in the cache
_BETAS, _EPSILON, _DECAY = (0.9, 0.999), 1e-8, 0.01  # AdamW, at torch's defaults


def initial_weights(classes: int, hidden: int, concepts: int, rng: np.random.Generator) -> Weights:
    def uniform(fan_in: int, *shape: int) -> Array:
        return (rng.uniform(-1, 1, shape) / np.sqrt(fan_in)).astype(np.float32)

    return {
        "weight": uniform(hidden * concepts, classes, hidden, concepts),
        "bias": uniform(hidden * concepts, classes, hidden),
        "unit": uniform(hidden, hidden),
    }


def log_attention(weights: Weights, temperature: float) -> Array:
    """Return log(alpha / max(alpha)) by class and concept."""
    relevance = np.abs(weights["weight"]).sum(axis=1)
    exponent = (relevance - relevance.max(axis=1, keepdims=True)) / temperature
    return np.maximum(exponent, _LOWEST_EXPONENT)


def logits(weights: Weights, inputs: Array, temperature: float) -> Array:
    """Return logits by row and class, for inputs by row and concept."""
    layer = _scaled_layer(weights, np.exp(log_attention(weights, temperature)))
    blocks = [_forward(weights, layer, inputs[rows])[1] for rows in _blocks(len(inputs), layer)]
    return np.concatenate(blocks, axis=1).T


def gradients(weights: Weights, inputs: Array, labels: Array, settings: NetSettings) -> Weights:
    """Return the gradient of the loss over all rows."""
    weight, unit = weights["weight"], weights["unit"]
    exponent = log_attention(weights, settings.temperature)
    attention = np.exp(exponent)
    layer = _scaled_layer(weights, attention)
    by_layer, by_bias = np.zeros_like(layer), np.zeros_like(weights["bias"])
    for rows in _blocks(len(inputs), layer):
        slopes, error = _forward(weights, layer, inputs[rows])
        error -= error.max(axis=0)
        np.exp(np.maximum(error, _LOWEST_EXPONENT, out=error), out=error)
        error /= error.sum(axis=0)
        error[labels[rows], np.arange(error.shape[1])] -= 1
        slopes *= error[:, None, :]
        by_layer += slopes.reshape(len(layer), -1) @ inputs[rows]
        by_bias += slopes.sum(axis=2)
    # The unit multiplies every row alike, so it is applied to the sums. Its own gradient follows
    # from them too, because a leaky ReLU is its input times its slope.
    by_scaled = by_layer.reshape(weight.shape) / len(inputs)
    by_bias /= len(inputs)
    by_attention = by_scaled * weight
    by_unit = np.einsum("chd,cd->h", by_attention, attention) + (by_bias * weights["bias"]).sum(0)

    by_exponent = (unit @ by_attention) * attention
    by_exponent[np.arange(len(weight)), exponent.argmax(axis=1)] -= by_exponent.sum(axis=1)
    alpha = attention / attention.sum(axis=1, keepdims=True)
    centred = exponent - (alpha * exponent).sum(axis=1, keepdims=True)
    by_exponent -= settings.entropy_weight * alpha * centred

    by_scaled *= unit[:, None] * attention[:, None, :]
    by_scaled += np.sign(weight) * (by_exponent / settings.temperature)[:, None, :]
    return {"weight": by_scaled, "bias": by_bias * unit, "unit": by_unit}


def fit(weights: Weights, inputs: Array, labels: Array, settings: NetSettings) -> Weights:
    """Train with full-batch AdamW. The optimiser starts afresh, so that a site keeps no state."""
    flat = np.concatenate([array.ravel() for array in weights.values()])
    parts = np.split(flat, np.cumsum([array.size for array in weights.values()])[:-1])
    views = {n: part.reshape(a.shape) for (n, a), part in zip(weights.items(), parts, strict=True)}
    mean, square = np.zeros_like(flat), np.zeros_like(flat)
    for step in range(1, settings.epochs + 1):
        by_name = gradients(views, inputs, labels, settings)
        gradient = np.concatenate([by_name[name].ravel() for name in views])
        mean += (1 - _BETAS[0]) * (gradient - mean)
        square += (1 - _BETAS[1]) * (gradient * gradient - square)
        spread = np.sqrt(square / (1 - _BETAS[1] ** step)) + _EPSILON
        flat *= 1 - settings.learning_rate * _DECAY
        flat -= settings.learning_rate / (1 - _BETAS[0] ** step) * mean / spread
    return views


def _scaled_layer(weights: Weights, attention: Array) -> Array:
    """Fold the attention into the weights, which are far fewer than the inputs."""
    return (weights["weight"] * attention[:, None, :]).reshape(-1, attention.shape[1])


def _blocks(rows: int, layer: Array) -> list[slice]:
    size = max(256, _BLOCK // len(layer))
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def _forward(weights: Weights, layer: Array, inputs: Array) -> tuple[Array, Array]:
    """Return the ReLU's slopes by (class, unit, row), and logits by (class, row)."""
    hidden = (layer @ inputs.T).reshape(*weights["bias"].shape, len(inputs))
    hidden += weights["bias"][:, :, None]
    slopes = (hidden > 0).astype(hidden.dtype)
    np.maximum(slopes, LEAK, out=slopes)
    hidden *= slopes
    return slopes, weights["unit"] @ hidden
