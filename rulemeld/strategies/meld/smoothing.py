"""Pull a joint table of two classes towards what its conditions say one at a time.

Weighting leaves few rows' worth of evidence, and a list that fits their accidents fails at the next
site. A logistic model of the table's conditions has far less room for accidents.
"""

import numpy as np

from rulemeld.strategies.meld.tables import Cells

_PULL = 0.5
_RIDGE = 2.0
_NEWTON_STEPS = 6
_MOST_PAIRS = 400
_USUAL_MISFIT = 1.5  # above 1, since the table's cuts were chosen by the same rows


def smoothed(cells: Cells) -> Cells:
    """The more that pairs of conditions add to the model, the less it pulls."""
    if cells.counts.shape[1] != 2 or len(cells.truth) < 2:
        return cells
    inputs = np.column_stack([cells.truth.T, np.ones(len(cells.counts))])
    rows, first = cells.counts.sum(axis=1), cells.counts[:, 0]
    ridge = np.diag(np.append(np.full(len(cells.truth), _RIDGE), 1e-6))
    weights, fitted = np.zeros(len(ridge)), np.full(len(rows), 0.5)
    for _ in range(_NEWTON_STEPS):
        curvature = (inputs.T * (rows * fitted * (1 - fitted))) @ inputs
        slope = inputs.T @ (first - rows * fitted) - ridge @ weights
        weights += np.linalg.solve(curvature + ridge, slope)
        fitted = 1 / (1 + np.exp(-(inputs @ weights).clip(-30, 30)))

    # Score tests of the pairs, less what the single conditions explain. By chance they average 1.
    variances = rows * fitted * (1 - fitted)
    left, right = np.triu_indices(len(cells.truth), 1)
    some = slice(None, None, -(-len(left) // _MOST_PAIRS))
    pairs = inputs[:, left[some]] * inputs[:, right[some]]
    weighted = inputs.T * variances
    pairs -= inputs @ np.linalg.solve(weighted @ inputs + ridge / 1000, weighted @ pairs)
    misfit = (((first - rows * fitted) @ pairs) ** 2).sum() / ((variances @ pairs**2).sum() + 1e-9)
    pull = _PULL * (_USUAL_MISFIT / max(misfit, _USUAL_MISFIT)) ** 2
    expected = rows[:, np.newaxis] * np.column_stack([fitted, 1 - fitted])
    return cells._replace(counts=(1 - pull) * cells.counts + pull * expected)
