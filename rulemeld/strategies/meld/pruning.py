"""Shorten finished lists of many classes, where earlier rules make later conditions needless."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from rulemeld.logic.constraints import Constraints
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.protocol.payloads import Tally
from rulemeld.protocol.scoring import CountMatches
from rulemeld.strategies.meld.objective import Objective, merit

EXCHANGES = 2
_MOST_LITERALS = 80
_PRICE = 0.1

Cut = tuple[int, int | None]  # a rule's position, and that of a condition or None for all


def prune(
    lists: Sequence[RuleList],
    objective: Objective,
    constraints: Constraints,
    total: Callable[[Sequence[Tally]], list[Counts]],
) -> dict[RuleList, RuleList]:
    """Score every single cut, and then the harmless ones together, best first."""

    def worths(candidates: Sequence[RuleList]) -> Mapping[RuleList, float]:
        distinct = list(dict.fromkeys(candidates))
        counted = (
            total([CountMatches(ordered=rules.clauses) for rules in distinct]) if distinct else []
        )
        return {
            rules: merit(objective.score(rules.confusion(matches)), max(int(matches.sum()), 1))
            - _PRICE * rules.literals
            for rules, matches in zip(distinct, counted, strict=True)
        }

    cuts = {
        rules: list(_cuts(rules, constraints))
        for rules in lists
        if rules.literals <= _MOST_LITERALS
    }
    single = worths(
        [
            _apply(rules, some)
            for rules, own in cuts.items()
            for some in ([], *([cut] for cut in own))
        ]
    )
    chains = {}
    for rules, own in cuts.items():
        gains = {cut: single[_apply(rules, [cut])] - single[rules] for cut in own}
        harmless = sorted((cut for cut in own if gains[cut] > 0), key=lambda cut: -gains[cut])
        # Two cuts in one rule, each harmless alone, are seldom harmless together.
        harmless = list({cut[0]: cut for cut in reversed(harmless)}.values())
        harmless.sort(key=lambda cut: -gains[cut])
        if harmless:
            chains[rules] = [_apply(rules, harmless[:count]) for count in range(len(harmless) + 1)]
    joint = worths([rules for chain in chains.values() for rules in chain])
    return {
        rules: max(chains[rules], key=joint.__getitem__) if rules in chains else rules
        for rules in lists
    }


def _cuts(rules: RuleList, constraints: Constraints) -> Iterator[Cut]:
    for position in range(len(constraints.pinned), len(rules.rules)):
        yield position, None
        clause = rules.rules[position].clause
        yield from ((position, index) for index in range(len(clause)) if len(clause) > 1)


def _apply(rules: RuleList, cuts: Sequence[Cut]) -> RuleList:
    cut_at = dict(cuts)
    kept = []
    for position, (clause, label) in enumerate(rules.rules):
        if position not in cut_at:
            kept.append(Rule(clause, label))
        elif (index := cut_at[position]) is not None:
            kept.append(Rule(clause[:index] + clause[index + 1 :], label))
    return rules._replace(rules=tuple(kept))
