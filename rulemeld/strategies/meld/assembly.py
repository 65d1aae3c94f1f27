"""From each class's front to one list of rules, at a given size penalty."""

from collections.abc import Mapping, Sequence

from rulemeld.logic.rules import Constraints, Rule, RuleList
from rulemeld.strategies.meld.front import Front, Scored


def assemble(
    fronts: Sequence[Front], constraints: Constraints, size_penalty: float, most_literals: float
) -> RuleList:
    """Return the pinned rules, followed by the best that fit into the rest of `most_literals`."""
    room = max(most_literals - constraints.pinned_literals, 0)
    found = (
        _two_classes(fronts, size_penalty, room)
        if len(fronts) == 2
        else _many_classes(fronts, size_penalty, room)
    )
    return found._replace(rules=(*constraints.pinned, *found.rules))


def add_backups(
    rules: RuleList, fronts: Sequence[Front], size_penalty: float, most_literals: float
) -> RuleList:
    """Append each class's second formula, if they all fit."""
    picks = {c: front.best(size_penalty) for c, front in enumerate(fronts) if c != rules.otherwise}
    longer = rules._replace(rules=tuple(dict.fromkeys((*rules.rules, *_by_precision(picks)))))
    return longer if longer.literals <= most_literals else rules


def _two_classes(fronts: Sequence[Front], size_penalty: float, room: float) -> RuleList:
    """One class gets the rules, and the other is `otherwise`."""
    picks = [front.best(size_penalty, room) for front in fronts]
    worth = [round(pick.merit - size_penalty * pick.literals, 6) for pick in picks]
    # In a tie, describe the rarer class: it is usually the one of interest.
    label = max((1, 0), key=lambda c: (worth[c], -fronts[c].objective.members))
    return RuleList(tuple(Rule(clause, label) for clause in picks[label].formula), 1 - label)


def _many_classes(fronts: Sequence[Front], size_penalty: float, room: float) -> RuleList:
    """The most precise classes go first. Over the limit, the least useful literals go."""
    picks = [front.best(size_penalty, room) for front in fronts]
    otherwise = _choose_otherwise(fronts, picks, size_penalty)
    kept = {label: pick for label, pick in enumerate(picks) if label != otherwise and pick.literals}

    def next_smaller(label: int) -> tuple[float, Scored]:
        pick, front = kept[label], fronts[label]
        smaller = front.best(size_penalty, pick.literals - 1)
        lost = front.objective.score(pick.hits, pick.false_alarms) - front.objective.score(
            smaller.hits, smaller.false_alarms
        )
        return lost / (pick.literals - smaller.literals), smaller

    excess = sum(pick.literals for pick in kept.values()) - room
    options = {label: next_smaller(label) for label in kept} if excess > 0 else {}
    while excess > 0:
        label = min(options, key=lambda c: options[c][0])
        _, smaller = options.pop(label)
        excess -= kept[label].literals - smaller.literals
        kept[label] = smaller
        if smaller.literals:
            options[label] = next_smaller(label)
    return RuleList(_by_precision(kept), otherwise)


def _by_precision(picks: Mapping[int, Scored]) -> tuple[Rule, ...]:
    def imprecision(label: int) -> float:
        return (picks[label].false_alarms + 0.5) / (
            picks[label].hits + picks[label].false_alarms + 1
        )

    order = sorted(picks, key=imprecision)
    return tuple(Rule(clause, label) for label in order for clause in picks[label].formula)


def _choose_otherwise(fronts: Sequence[Front], picks: Sequence[Scored], size_penalty: float) -> int:
    """The class that gains most by taking all rows without a rule, and needing none itself."""
    misses = [
        front.objective.members - pick.hits for front, pick in zip(fronts, picks, strict=True)
    ]
    # A false alarm takes a row that some other class missed.
    uncovered = max(1 - sum(pick.false_alarms for pick in picks) / max(sum(misses), 1), 0)

    def gain(label: int) -> float:
        pick, objective = picks[label], fronts[label].objective
        own, others = uncovered * misses[label], uncovered * (sum(misses) - misses[label])
        before = objective.score(pick.hits, pick.false_alarms)
        after = objective.score(pick.hits + own, pick.false_alarms + others)
        weight = (
            1
            if objective.false_alarm_cost is None
            else objective.members / sum(f.objective.members for f in fronts) * len(fronts)
        )
        return weight * (after - before) + size_penalty * pick.literals * 0.3 / objective.rows**0.5

    return max(range(len(fronts)), key=gain)
