"""A model's weights, and their average in fixed point.

Integers add exactly, so the average is the same in any order, and under secure sums.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[np.float32]]

_SCALE = 2**20
MAX_WEIGHT = 2**15


def to_fixed(weights: Mapping[str, NDArray[Any]]) -> NDArray[np.int64]:
    """Return all weights as one vector of integers, in the order of their names."""
    flat = np.concatenate([weights[name].ravel() for name in sorted(weights)])
    return np.rint(flat.astype(np.float64) * _SCALE).astype(np.int64)


def from_fixed(total: NDArray[np.int64], divisor: int, like: Mapping[str, NDArray[Any]]) -> Weights:
    """Divide a sum of `to_fixed` vectors, and give it the names and shapes of `like`."""
    names = sorted(like)
    flat = (total / (divisor * _SCALE)).astype(np.float32)
    parts = np.split(flat, np.cumsum([like[name].size for name in names])[:-1])
    return {name: part.reshape(like[name].shape) for name, part in zip(names, parts, strict=True)}


def check_weights(weights: Mapping[str, NDArray[Any]], like: Mapping[str, NDArray[Any]]) -> None:
    if weights.keys() != like.keys():
        raise ValueError("its weights are not those of the net")
    for name, array in weights.items():
        if array.shape != like[name].shape or array.dtype.kind != "f":
            raise ValueError(f"its weights {name!r} have the wrong shape or type")
        if not (np.abs(array) < MAX_WEIGHT).all():
            raise ValueError(f"its weights {name!r} hold NaN or huge values")
