"""From a logistic model's weights to whole points, and from the objective to the cut-off."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.logistic import FAINT_RIDGE, Floats, fit_logistic
from rulemeld.logic.scorecard import Scorecard
from rulemeld.strategies.meld.objective import Objective

_LARGEST = 9
_PER_POINT = 0.05  # the log-likelihood for which the largest may be one more


def whole_points(weights: Floats, fires: Floats, events: Floats, rows: Floats) -> NDArray[np.intp]:
    """Round on the scale that loses least, and on a smaller one if that hardly matters."""
    relative = weights / max(np.abs(weights).max(initial=0), 1e-9)

    def cost(largest: int) -> float:
        scores = np.rint(relative * largest) @ fires / largest
        inputs = np.array([np.ones_like(scores), scores])
        return fit_logistic(inputs, events, rows, ridge=FAINT_RIDGE).loss + _PER_POINT * largest

    return np.rint(relative * min(range(1, _LARGEST + 1), key=cost)).astype(np.intp)


def with_cutoff(card: Scorecard, matches: NDArray[Any], objective: Objective) -> Scorecard:
    """`matches` are the rows by score and class. Of equally good cut-offs, take the middle one."""
    cutoffs = [*card.scores.tolist(), int(card.scores[-1]) + 1]
    options = [card._replace(cutoff=cutoff) for cutoff in cutoffs]
    scores = np.array([objective.score(own.confusion(matches)) for own in options])
    (best,) = (scores >= scores.max() - 1e-12).nonzero()
    return options[best[len(best) // 2]]
