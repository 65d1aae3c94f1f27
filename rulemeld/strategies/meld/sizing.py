"""Choose the rules' size on held-out rows, and draw the curve of score against size."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rulemeld.logic.folds import FOLDS
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.protocol.payloads import Tally
from rulemeld.protocol.searching import CountHeldOut
from rulemeld.strategies.meld.objective import Objective, merit
from rulemeld.strategies.meld.search import Search

# Prices per literal, in units of the score's noise. Held-out rows choose among them.
PRICES = tuple(np.geomspace(0.7, 0.04, 12).tolist())
_CURVE_POINTS = 16
_HELD_OUT_PRICE = 0.1
DEBUG = {}


class Size(NamedTuple):
    price: float
    most_literals: float


def choose_size(
    search: Search,
    objective: Objective,
    most_literals: float,
    total: Callable[[Sequence[Tally]], list[Counts]],
) -> tuple[RuleList, float, dict[RuleList, float | None]]:
    """Return the chosen rules, their price, and each size's rules with their held-out score."""
    priced = [Size(price, most_literals) for price in PRICES]
    largest = search.rules(PRICES[-1], most_literals).literals
    caps = np.unique(np.rint(np.geomspace(1, max(largest, 1), _CURVE_POINTS)))
    capped = [Size(PRICES[-1], min(cap, most_literals)) for cap in (0, *caps.tolist())]
    by_fold = {
        size: [search.rules(*size, fold) for fold in search.folds] for size in priced + capped
    }
    asked = list(dict.fromkeys(pair for lists in by_fold.values() for pair in enumerate(lists)))
    counted = total(
        [CountHeldOut(ordered=rules.clauses, fold=fold, draw=search.draw) for fold, rules in asked]
    )
    confusions = {
        pair: pair[1].confusion(matches) for pair, matches in zip(asked, counted, strict=True)
    }
    summed = {
        size: sum(confusions[pair] for pair in enumerate(lists)) for size, lists in by_fold.items()
    }
    rows = int(summed[priced[0]].sum()) / FOLDS
    scores = {
        size: objective.score(confusion) if rows else None for size, confusion in summed.items()
    }

    def worth(size: Size) -> float:
        literals = np.mean([rules.literals for rules in by_fold[size]])
        per_class = max(len(summed[size]) / 2, 1)
        return (
            merit(scores[size] or 0, max(rows, 1) / per_class)
            - _HELD_OUT_PRICE * literals / per_class
        )

    chosen = max(priced, key=worth)
    curve = {}
    for size in (*capped, *priced, chosen):
        rules = search.rules(*size)
        curve[rules.literals] = rules, scores[size]
    DEBUG.update(
        rows=rows,
        points=[
            (s, search.rules(*s), scores[s], np.mean([r.literals for r in by_fold[s]]))
            for s in priced
        ],
    )
    return search.rules(*chosen), chosen.price, dict(curve[size] for size in sorted(curve))
