"""How often a rule will be right on new rows, given that the training rows chose it.

The best of many rules does better on those rows than it deserves, by some standard errors. Their
number grows with the rule's conditions, and is nil where the labels hold no noise to fit. The
estimate is the precision that lies so many standard errors below the observed one: an end of
Wilson's interval. The constants were fitted on twelve public tables, none of them a benchmark.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.estimates import Outcomes, Z, wilson
from rulemeld.logic.formulas import Clause
from rulemeld.logic.logistic import fit_logistic, risk_of
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.logic.scorecard import Scorecard

# Squared standard errors. `otherwise` gains from every condition of the list.
_PER_RULE, _PER_CONDITION, _PER_CUT, _FOR_OTHERWISE = 0.6, 0.6, 0.9, 0.45
_MOST = 4.0
_FOR_RARE_CLASSES = 0.4  # more, since macro-F1 prizes their rows
_FEW_ERRORS = 0.01  # the error rate at which half of all this applies
_DOUBT = 0.35  # by which the interval widens, as the allowance is itself an estimate


class Precisions(NamedTuple):
    """Each `(rules + 1,)`. `probability` is smoothed by one imaginary row."""

    precision: Any
    low: Any
    high: Any
    probability: Any


def breadth_of(strategy: str) -> float:
    """The others choose among rules that were fitted to a part of the rows."""
    return 1.0 if strategy in ("meld", "centralised") else 0.45


def precisions(
    rules: RuleList, matches: Counts, pairs: Counts | None, breadths: NDArray[np.float64]
) -> Precisions:
    """`matches` counts training rows by (rule, class). An expert's rule has a breadth of 0."""
    outcomes, (lines, classes) = Outcomes(matches, rules.outcomes, pairs), matches.shape
    support, correct = matches.sum(axis=1), matches[outcomes.says]
    observed, rows = correct / np.maximum(support, 1), np.maximum(support, 1).astype(float)
    for line in np.flatnonzero(support) if pairs is not None else ():
        among = np.broadcast_to((np.arange(lines) == line)[:, np.newaxis], matches.shape)
        rows[line] = outcomes.independent_rows(outcomes.says, among)
    lengths = np.array([len(clause) for clause in rules.clauses])
    squares = np.array([*map(_squared_errors, rules.clauses)]) * breadths**2
    errors = np.sqrt(np.append(squares, _FOR_OTHERWISE * lengths @ breadths**2))
    error_rate = 1 - correct.sum() / max(support.sum(), 1)
    mix = (outcomes.members / max(outcomes.rows, 1))[rules.outcomes]
    rarity = 1 + _FOR_RARE_CLASSES * np.maximum(1 - classes * mix, 0)
    errors = np.minimum(errors * rarity * error_rate / (error_rate + _FEW_ERRORS), _MOST)
    margin = Z + _DOUBT * np.minimum(errors, 1)
    precision, low, high = (wilson(observed, rows, errors + z)[0] for z in (0, margin, -margin))
    precision = np.clip(precision, np.minimum(mix, observed), high)  # no worse than a blind guess
    if outcomes.is_noisy:  # a few rows under much noise say little
        precision = ((precision * rows + 1) / (rows + 2)).clip(low, high)
    imaginary = 1 - np.minimum(errors, 1)  # which the allowance makes unnecessary
    hits = precision * support + imaginary / classes + 1e-9
    return Precisions(precision, low, high, hits / (support + imaginary + 1e-9 * classes))


def risks(card: Scorecard, matches: Counts, pairs: Counts | None) -> NDArray[np.float64]:
    """Each score's risk on new rows: a logistic curve whose slope is shrunk for the rules' choice.

    The factor is van Houwelingen and le Cessie's, with the squared errors as degrees of freedom.
    """
    events, rows = matches[:, card.event] + 0.0, matches.sum(axis=1) + 0.0
    if pairs is not None:  # a person's rows tell less than as many people's
        outcomes = Outcomes(matches, card.outcomes, pairs)
        worth = outcomes.independent_rows(outcomes.says, np.ones_like(outcomes.says)) / rows.sum()
        events, rows = events * worth, rows * worth
    inputs = np.array([np.ones(len(rows)), card.scores])
    fitted, bare = (fit_logistic(terms, events, rows) for terms in (inputs, inputs[:1]))
    gain = max(2 * (bare.loss - fitted.loss), 1e-9)
    shrinkage = max(1 - sum(map(_squared_errors, card.clauses)) / gain, 0)
    logits = fitted.weights[1] * shrinkage * card.scores
    level = np.linspace(-30, 30, 6001) + fitted.weights[0]
    expected = risk_of(level[:, np.newaxis] + logits) @ rows
    return risk_of(np.interp(events.sum(), expected, level) + logits).round(4).clip(1e-4, 1 - 1e-4)


def _squared_errors(clause: Clause) -> float:
    cuts = sum(condition.is_bound for condition in clause)
    return _PER_RULE + _PER_CONDITION * len(clause) + _PER_CUT * cuts
