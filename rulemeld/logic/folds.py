"""Folds and samples drawn from a row's content, so that it does not matter where it is held."""

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.randomness import generator
from rulemeld.logic.rows import Rows
from rulemeld.logic.table import name_key

FOLDS = 5
SAMPLE_BUCKETS = 256


def draw(rows: Rows, seed: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return each row's fold, and the bucket by which large tables are sampled."""
    total = _scramble(rows.labels.astype(np.uint64) + _salt(seed, ""))
    for name, column in rows.table.columns.items():
        # NaN and zero each have several bit patterns.
        cells = np.where(column.missing, np.inf, column.values) + 0.0
        total += _scramble(cells.view(np.uint64) ^ _salt(seed, name_key(name)))
    total = _scramble(total)
    return ((total >> 8) % FOLDS).astype(np.uint8), (total % SAMPLE_BUCKETS).astype(np.uint8)


def _salt(seed: int, name: str) -> np.uint64:
    return np.uint64(generator(seed, "folds", name).integers(2**62))


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)
