"""The sum of the sites' answers to one tally."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.metrics import Counts

_BYTES_THAT_FIT = 257  # so many uint8 counts cannot overflow a uint16


class RunningTotal:
    """Small sites answer in bytes. Those are first added in 16 bits, which is much faster."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._total = np.zeros(shape, np.int64)
        self._recent = np.zeros(shape, np.uint16)
        self._recent_answers = 0

    def add(self, counts: NDArray[Any]) -> None:
        if counts.dtype != np.uint8:
            self._total += counts
            return
        if self._recent_answers == _BYTES_THAT_FIT:
            self.result()
        self._recent += counts
        self._recent_answers += 1

    def result(self) -> Counts:
        if self._recent_answers:
            self._total += self._recent
            self._recent[...], self._recent_answers = 0, 0
        return self._total
