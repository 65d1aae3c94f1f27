"""Choose among the rounds' results on validation rows.

Once a net fits its task, the entropy term alone keeps narrowing its attention, and later rounds'
rules can lose concepts that they need.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rulemeld.logic.beam import Join
from rulemeld.logic.dnf import Dnf
from rulemeld.logic.metrics import RuleScore, rule_score
from rulemeld.protocol.federation import Scorer
from rulemeld.protocol.scoring import CountJoins, CountMatches, CountModel
from rulemeld.protocol.weights import Weights


class RoundResult(NamedTuple):
    """One formula for every class, empty where it has none, and the model of the same round."""

    number: int
    formulas: tuple[Dnf, ...]
    weights: Weights


def best_round(results: Sequence[RoundResult], scorer: Scorer, score: RuleScore) -> RoundResult:
    """The highest sum of rule score and model accuracy, in one exchange. Ties go to the latest."""
    if len(results) == 1:
        return results[0]
    joins = [
        Join(label, "or", (formula,))
        for result in results
        for label, formula in enumerate(result.formulas)
    ]
    (members,), fired, *models = scorer.total(
        CountMatches(), CountJoins.of(joins), *(CountModel(arrays=r.weights) for r in results)
    )
    rows = int(members.sum())
    hits, false_alarms = fired.T.reshape(2, len(results), -1)
    worth = rule_score(score, hits, false_alarms, members, rows).mean(axis=1)
    worth += [counts[:, 1].sum() / rows for counts in models]
    return results[np.flatnonzero(worth >= worth.max() - 1e-12)[-1]]
