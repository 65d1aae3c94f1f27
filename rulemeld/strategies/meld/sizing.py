"""Choose the rules' size on held-out rows, and draw the curve of score against size."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.logic.sampling import FOLDS
from rulemeld.protocol.queries import SumQuery
from rulemeld.protocol.searching import CountHeldOut
from rulemeld.strategies.meld.objective import Objective, merit
from rulemeld.strategies.meld.search import Search

Total = Callable[[Sequence[SumQuery]], list[Counts]]
Curve = dict[RuleList, float | None]

# Size penalties per literal, in units of merit. Held-out rows choose among them.
SIZE_PENALTIES: tuple[float, ...] = tuple(np.geomspace(0.7, 0.04, 12).tolist())
USUAL_PENALTY = 0.17
# Held-out scores are noisy, so it takes evidence to leave the usual penalty, and to add literals.
_PULL_TO_USUAL = 0.7
_HELD_OUT_PENALTY = 0.08
_CURVE_POINTS = 16


class _Size(NamedTuple):
    size_penalty: float
    most_literals: float
    with_backups: bool = False


class _HeldOut(NamedTuple):
    score: float | None
    worth: float


def penalty_schedule(steps: int) -> list[float]:
    """Down from dear to cheap, and then back up, to polish the middle of the curve."""
    down = steps * 2 // 3
    return [
        *np.geomspace(SIZE_PENALTIES[1], SIZE_PENALTIES[-1], down),
        *np.geomspace(SIZE_PENALTIES[-3], SIZE_PENALTIES[2], steps - down),
    ]


def choose_size(
    search: Search, objective: Objective, most_literals: float, total: Total
) -> tuple[RuleList, Curve]:
    """Return the chosen rules, and the rules of each size with their held-out score."""
    penalised = [_Size(size_penalty, most_literals) for size_penalty in SIZE_PENALTIES]
    largest = search.rules(*penalised[-1]).literals
    if search.has_backups:
        penalised += [size._replace(with_backups=True) for size in penalised[:-3:2]]
    caps = np.unique(np.rint(np.geomspace(1, max(largest, 1), _CURVE_POINTS))).tolist()
    capped = [_Size(SIZE_PENALTIES[-1], min(cap, most_literals)) for cap in (0, *caps)]
    held_out = _hold_out(search, objective, [*penalised, *capped], total)
    chosen = max(penalised, key=lambda size: held_out[size].worth)
    rules = {size: search.rules(*size) for size in held_out}
    # Where several sizes give equally long rules, the later one stands for them.
    by_length = {rules[size].literals: size for size in (*reversed(capped), *penalised, chosen)}
    curve = {rules[size]: held_out[size].score for _, size in sorted(by_length.items())}
    return rules[chosen], curve


def _hold_out(
    search: Search, objective: Objective, sizes: Sequence[_Size], total: Total
) -> dict[_Size, _HeldOut]:
    """Score, in one exchange, what each fold's search gives at each size on that fold's rows."""
    by_fold = {size: [(f, search.rules(*size, f)) for f in search.folds] for size in sizes}
    asked = list(dict.fromkeys(pair for pairs in by_fold.values() for pair in pairs))
    queries = [CountHeldOut(ordered=rules.clauses, fold=f, draw=search.draw) for f, rules in asked]
    confusions = {pair: pair[1].confusion(n) for pair, n in zip(asked, total(queries), strict=True)}
    results = {}
    for size, pairs in by_fold.items():
        confusion = np.sum([confusions[pair] for pair in pairs], axis=0)
        score = objective.score(confusion) if confusion.any() else None
        # Each two classes count as one table. With many, a literal weighs less, since a reader
        # looks up one class at a time.
        tables = len(confusion) / 2
        literals = np.mean([rules.literals for _, rules in pairs])
        worth = (
            merit(score or 0, max(confusion.sum() / FOLDS, 1)) * tables**0.5
            - _HELD_OUT_PENALTY * literals / tables**0.5
        )
        pull = _PULL_TO_USUAL * np.log(size.size_penalty / USUAL_PENALTY) ** 2
        results[size] = _HeldOut(score, worth - pull)
    return results
