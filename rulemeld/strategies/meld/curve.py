"""Join the blocks' rules into one list, at the chosen size and at others."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from rulemeld.logic.rules import Rule, RuleList
from rulemeld.strategies.meld.search import Search

_CURVE_POINTS = 12


def join(searches: Sequence[Search], picks: Sequence[RuleList] = ()) -> RuleList:
    """The pinned rules, and then each search's, or its pick. Neighbours of one class are sorted."""
    picks = picks or [search.rules for search in searches]
    lists = [search.lines.outward(rules) for search, rules in zip(searches, picks, strict=True)]
    runs = groupby((rule for rules in lists for rule in rules.rules), key=lambda rule: rule.label)
    found: list[Rule] = [rule for _, run in runs for rule in sorted(run)]
    while found and found[-1].label == lists[-1].otherwise:
        found.pop()
    scope = searches[0].lines.scope
    at_stake = scope.members * (1 if scope.objective.costs is None else scope.objective.costs)
    otherwise = lists[-1].otherwise if found else int(at_stake.argmax())
    return RuleList((*scope.constraints.pinned, *found), otherwise)


def curve(searches: Sequence[Search]) -> list[RuleList]:
    """Lists of all sizes up to the largest, the shortest first."""
    scope = searches[0].lines.scope
    pinned = scope.constraints.pinned_literals
    longest = sum(max(search.front) - pinned for search in searches)
    room = min(longest, scope.max_literals - pinned)
    sizes = np.unique(np.rint(np.geomspace(1, max(room, 1), _CURVE_POINTS))).clip(0, room)
    return list(dict.fromkeys(at_sizes(searches, [pinned, *(pinned + sizes).tolist()])))


def at_sizes(searches: Sequence[Search], sizes: Sequence[float]) -> list[RuleList]:
    """Share out the literals so that the blocks' merits add up to the most: a knapsack."""
    pinned = searches[0].lines.scope.constraints.pinned_literals
    room = int(max(sizes)) - pinned
    best, choices = np.zeros(room + 1), []
    for search in searches:
        options = sorted(size for size in search.front if size - pinned <= room)
        totals = np.full((len(options), room + 1), -np.inf)
        for line, size in enumerate(options):
            spent = size - pinned
            totals[line, spent:] = best[: room + 1 - spent] + search.front[size].merit
        best = totals.max(axis=0)
        choices.append(np.array(options)[totals.argmax(axis=0)])
    lists = []
    for wanted in sizes:
        left, picks = int(wanted) - pinned, []
        for search, choice in zip(reversed(searches), reversed(choices), strict=True):
            picks.append(search.front[choice[left]].rules)
            left -= choice[left] - pinned
        lists.append(join(searches, picks[::-1]))
    return lists
