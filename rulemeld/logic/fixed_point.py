"""Real numbers as integers that add, and the federated average of weights that is built on them.

Integers add exactly, so a sum is the same in any order, and under secure sums.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Weights = dict[str, NDArray[np.float32]]

_SCALE = 2**20
_MAX_WEIGHT = 2**15  # so that a weight, times the most rows that a site may claim, fits 63 bits


def to_fixed(values: ArrayLike) -> NDArray[np.int64]:
    """Round real numbers to integers in units of about a millionth."""
    return np.rint(np.asarray(values, np.float64) * _SCALE).astype(np.int64)


def from_fixed(total: ArrayLike, divisor: ArrayLike = 1) -> NDArray[np.float64]:
    """Turn a sum of `to_fixed` values back into real numbers, over a whole-number divisor."""
    return np.divide(total, np.multiply(divisor, _SCALE))


def fedavg_term(weights: Mapping[str, NDArray[Any]], times: int) -> NDArray[np.int64]:
    """One site's part of the average, `(parameters + 1,)`: `times` its weights, and `times`."""
    flat = np.concatenate([weights[name] for name in sorted(weights)], axis=None)
    return times * np.append(to_fixed(flat), 1)


def fedavg(total: NDArray[np.int64], like: Mapping[str, NDArray[Any]]) -> Weights:
    """Divide a sum of `fedavg_term`s, and give it the names and shapes of `like`.

    If no site has moved from `like`, that is returned without the rounding: a frozen net stays so.
    """
    if np.array_equal(total, fedavg_term(like, total[-1])):
        return dict(like)
    names = sorted(like)
    flat = from_fixed(total[:-1], total[-1]).astype(np.float32)
    parts = np.split(flat, np.cumsum([like[name].size for name in names])[:-1])
    return {name: part.reshape(like[name].shape) for name, part in zip(names, parts, strict=True)}


def check_weights(weights: Mapping[str, NDArray[Any]], like: Mapping[str, NDArray[Any]]) -> None:
    """Raise ValueError unless these weights can be averaged with `like`."""
    if weights.keys() != like.keys():
        raise ValueError(f"its weights are not the net's, which are named {sorted(like)}")
    for name, array in weights.items():
        if array.shape != like[name].shape or array.dtype.kind != "f":
            raise ValueError(f"its weights {name!r} have the wrong shape or type")
        if np.count_nonzero(np.abs(array) < _MAX_WEIGHT) < array.size:
            raise ValueError(f"its weights {name!r} hold NaN or huge values")
