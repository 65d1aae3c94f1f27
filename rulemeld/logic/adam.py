"""Adam (Kingma and Ba, 2015) on one NumPy vector, so that tables and the server need no torch."""

from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BETAS, _EPSILON = (0.9, 0.999), 1e-8  # torch's defaults


class Adam:
    """The moments of gradients that have the shape and type of `like`.

    `rate` is one learning rate, or one for each parameter.
    """

    def __init__(self, like: NDArray[Any], rate: float | NDArray[Any]) -> None:
        self._rate = rate
        self._steps = 0
        # NumPy would convert a Python number anew in every step.
        self._betas = [np.array(beta, like.dtype) for beta in _BETAS]
        # Both lack their constant factors, which are applied to scalars instead.
        self._first_moment, self._second_moment = np.zeros_like(like), np.zeros_like(like)

    def descent(self, gradient: NDArray[Any]) -> NDArray[Any]:
        """Overwrite `gradient` with what this step subtracts from the parameters, and return it."""
        first, second = _BETAS
        self._steps += 1
        self._first_moment *= self._betas[0]
        self._first_moment += gradient
        gradient *= gradient
        self._second_moment *= self._betas[1]
        self._second_moment += gradient
        to_spread = sqrt((1 - second) / (1 - second**self._steps))
        np.sqrt(self._second_moment, out=gradient)
        gradient += _EPSILON / to_spread
        np.divide(self._first_moment, gradient, out=gradient)
        gradient *= self._rate * (1 - first) / (1 - first**self._steps) / to_spread
        return gradient
