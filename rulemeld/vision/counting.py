"""Real numbers as integers that add, and rows in blocks that bound temporary memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rulemeld.logic.metrics import Counts

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]

ONE = 2**24


def fixed(values: ArrayLike) -> Counts:
    """Return values in units of 1 / ONE."""
    return np.rint(np.asarray(values, np.float64) * ONE).astype(np.int64)


def blocks(rows: int) -> Iterator[slice]:
    return (slice(start, start + 512) for start in range(0, rows, 512))


def sum_by_class(values: NDArray[Any], labels: Indices, classes: int) -> Counts:
    total = np.zeros((classes, *values.shape[1:]), np.int64)
    for label in np.unique(labels):
        total[label] = values[labels == label].sum(axis=0, dtype=np.int64)
    return total


def log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
