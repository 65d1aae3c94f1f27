"""Logistic regression: on a table of counts, or by gradients that cost an exchange each."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.metrics import Floats

RIDGE = 0.5
FAINT_RIDGE = 0.01  # just enough to keep the weights finite
_STEPS = 30
Model = TypeVar("Model")


class Logistic(NamedTuple):
    """`weights` start with the intercept. `loss` is the negative log-likelihood, with the ridge."""

    weights: Floats
    risks: Floats
    curvature: Floats
    loss: float


def risk_of(logits: Any) -> Any:
    """The sigmoid, the inverse of the logit. Importing SciPy's would slow every command."""
    return (1 + np.tanh(logits / 2)) / 2


def fit_logistic(
    inputs: NDArray[Any],
    events: NDArray[Any],
    rows: NDArray[Any],
    start: Floats | None = None,
    ridge: float = RIDGE,
) -> Logistic:
    """`inputs` is `(1 + features, cells)`, with ones first. `events` are among a cell's `rows`."""
    penalty = np.full(len(inputs), ridge)
    penalty[0] = 1e-3
    weights = np.zeros(len(inputs)) if start is None else start
    for _ in range(_STEPS):
        risks = risk_of(weights @ inputs)
        curvature = (inputs * (rows * risks * (1 - risks))) @ inputs.T + np.diag(penalty)
        slope = inputs @ (events - rows * risks) - penalty * weights
        step = np.linalg.solve(curvature, slope)
        weights = weights + step / max(np.abs(step).max() / 2, 1)
        if step @ slope < 0.02:
            break
    logits = weights @ inputs
    loss = rows @ np.logaddexp(0, logits) - events @ logits + penalty @ weights**2 / 2
    return Logistic(weights, risk_of(logits), curvature, float(loss))


def minimise(
    objective: Callable[[Any], tuple[float, Any, Model]], start: Floats, steps: int
) -> Model:
    """L-BFGS. `objective` gives a loss, its gradient and a model: return the best of `steps`."""
    from scipy.optimize import minimize  # slow to load, and applying a run does without it

    tried: list[tuple[float, Model]] = []

    def counted(flat: Floats) -> tuple[float, Floats]:
        if len(tried) == steps:
            raise StopIteration
        loss, gradient, model = objective(flat)
        tried.append((loss, model))
        return loss, gradient

    with suppress(StopIteration):
        minimize(counted, start, jac=True, method="L-BFGS-B")
    return min(tried, key=lambda entry: entry[0])[1]
