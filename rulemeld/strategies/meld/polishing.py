"""Last changes to finished lists: drop what earlier rules make needless, and refine cut points."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rulemeld.logic.formulas import Clause, Condition, tidy
from rulemeld.logic.rules import Constraints, Rule, RuleList
from rulemeld.protocol.scoring import CountMatches
from rulemeld.strategies.meld.objective import Objective, merit
from rulemeld.strategies.meld.sizing import Total

_MOST_LITERALS = 80
_SIZE_PENALTY = 0.04
_FOR_A_FINER_CUT = 0.3  # it must gain more than the best of a few tries gains by chance
_FINER_CUTS = 40

Grids = Mapping[str, Sequence[float]]


class _Change(NamedTuple):
    """Replace one condition, or drop it (`new` is None), or drop its whole rule (`old` too)."""

    position: int
    old: Condition | None = None
    new: Condition | None = None


def polish(
    lists: Sequence[RuleList],
    grids_for: Callable[[RuleList], Grids],
    objective: Objective,
    constraints: Constraints,
    total: Total,
) -> dict[RuleList, RuleList]:
    """Score every single change, and then the good ones together, best first."""

    def worths(candidates: Sequence[RuleList]) -> dict[RuleList, float]:
        distinct = list(dict.fromkeys(candidates))
        counted = total([CountMatches(ordered=r.clauses) for r in distinct]) if distinct else []
        return {
            rules: merit(objective.score(rules.confusion(n)), max(n.sum(), 1))
            - _SIZE_PENALTY * rules.literals
            for rules, n in zip(distinct, counted, strict=True)
        }

    tried = {
        rules: {
            change: _apply(rules, [change])
            for change in _changes(rules, grids_for(rules), constraints)
        }
        for rules in lists
        if 0 < rules.literals <= _MOST_LITERALS
    }
    single = worths([*tried, *(changed for own in tried.values() for changed in own.values())])
    chains = {}
    for rules, own in tried.items():
        gains = {
            c: single[r] - single[rules] - _FOR_A_FINER_CUT * bool(c.new) for c, r in own.items()
        }
        if good := _compatible(sorted((c for c in own if gains[c] > 0), key=lambda c: -gains[c])):
            chains[rules] = [_apply(rules, good[:count]) for count in range(len(good) + 1)]
    joint = worths([rules for chain in chains.values() for rules in chain])
    return {r: max(chains[r], key=joint.__getitem__) if r in chains else r for r in lists}


def _changes(rules: RuleList, grids: Grids, constraints: Constraints) -> Iterator[_Change]:
    for position in range(len(constraints.pinned), len(rules.rules)):
        clause, label = rules.rules[position]
        yield _Change(position)
        for old in clause:
            moved = [old._replace(value=cut) for cut in _finer_cuts(old, grids.get(old.column, ()))]
            for new in [*moved, None] if len(clause) > 1 else moved:
                changed = _changed(clause, {old: new})
                if changed and constraints.allows(Rule(changed, label)):
                    yield _Change(position, old, new)


def _finer_cuts(condition: Condition, grid: Sequence[float]) -> list[float]:
    """Round numbers between the cut point's neighbours on the grid, the roundest first."""
    if condition.op not in (">", "<=") or len(grid) < 2 or condition.value not in grid:
        return []
    padded = [2 * grid[0] - grid[1], *grid, 2 * grid[-1] - grid[-2]]
    low, _, high = padded[grid.index(condition.value) :][:3]
    decimals = int(np.ceil(np.log10(_FINER_CUTS / (high - low))))
    steps = range(int(np.floor(low * 10.0**decimals)) + 1, int(np.ceil(high * 10.0**decimals)))
    stride = next(stride for stride in (1, 2, 5, 10) if len(steps) <= stride * (_FINER_CUTS + 1))
    ordered = sorted((n for n in steps if n % stride == 0), key=lambda n: (n % 100 > 0, n % 10 > 0))
    return [float(f"{step}e{-decimals}") for step in ordered]


def _compatible(changes: Sequence[_Change]) -> list[_Change]:
    """Two drops in one rule, each harmless alone, are seldom harmless together."""
    kept: list[_Change] = []
    for change in changes:
        rivals = [other for other in kept if other.position == change.position]
        if all(other.new and change.new and other.old != change.old for other in rivals):
            kept.append(change)
    return kept


def _apply(rules: RuleList, changes: Sequence[_Change]) -> RuleList:
    kept = []
    for position, (clause, label) in enumerate(rules.rules):
        own = {change.old: change.new for change in changes if change.position == position}
        if None not in own and (changed := _changed(clause, own) if own else clause) is not None:
            kept.append(Rule(changed, label))
    return rules._replace(rules=tuple(kept))


def _changed(clause: Clause, by: Mapping[Condition | None, Condition | None]) -> Clause | None:
    return tidy(new for old in clause if (new := by.get(old, old)))
