"""LR-XFL: Zhang and Yu, "Logical Reasoning-based Explainable Federated Learning" (2024).

This is the server's part of Algorithm 1, whose line numbers the comments give. In a round:

    lines 3-6   each client trains, chooses a connector (Eq. 1 to 4), and uploads weights and rules
    line 8      the clients' majority decides each class's connector
    line 9      a beam search selects the rules whose join has the best rule accuracy (Eq. 6)
    line 10     a client's aggregation weight is its part of the selected rules (Eq. 5)
    line 11     the clients' weights are averaged in those proportions
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rulemeld.logic import beam
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.metrics import rule_score
from rulemeld.protocol.scoring import CountJoins, CountMatches
from rulemeld.protocol.training import Train, Update
from rulemeld.strategies import class_rules
from rulemeld.strategies.base import State, Strategy, Task
from rulemeld.strategies.class_rules import Candidates, Selections


def train_query(task: Task, number: int, weights: Weights) -> Train:
    """Lines 12 and 13: send the global model, and ask for the next round's update."""
    setting = task.settings.lr_xfl.connector
    forced = setting if setting in ("and", "or") else None
    return Train(arrays=weights, round=number, connector=forced)


def aggregate(task: Task, state: State, query: Train, updates: Mapping[str, Update]) -> State:
    """Lines 8 to 11: from the clients' updates to the global rules and the global model."""
    candidates = class_rules.gather(updates, task.constraints)
    setting = task.settings.lr_xfl.connector
    connectors = {label: _to_try(setting, own.ballots) for label, own in candidates.items()}
    selections = select_rules(task, candidates, connectors)
    aggregation_weights = count_selected_rules(list(updates), candidates, selections)
    by_row_count = not any(aggregation_weights.values())
    if by_row_count:  # Eq. 5 would divide by zero
        aggregation_weights = {site: update.rows for site, update in updates.items()}
    weights = task.federation.average(query, updates, aggregation_weights)
    record = class_rules.record(task, query, updates, candidates, selections, aggregation_weights)
    record = record.model_copy(update={"by_row_count": by_row_count})
    return state.after(class_rules.played(record, updates, selections, weights))


def vote(ballots: Sequence[Connector]) -> Connector:
    """Line 8: the majority's connector. A tie goes to OR."""
    return "and" if 2 * ballots.count("and") > len(ballots) else "or"


def _to_try(setting: str, ballots: Sequence[Connector]) -> Sequence[Connector]:
    match setting:
        case "vote":
            return [vote(ballots)]
        case "and" | "or":
            return [setting]
    return ["or", "and"]


def select_rules(
    task: Task,
    candidates: Mapping[int, Candidates],
    connectors: Mapping[int, Sequence[Connector]],
) -> Selections:
    """Line 9: for each class, the subset of the candidates that does best on validation rows."""
    settings = task.settings.lr_xfl

    def rule_accuracy(joins: Sequence[beam.Join]) -> list[float]:
        counts, (members,) = task.validation.total(CountJoins.of(joins), CountMatches())
        own = members[np.array([join.label for join in joins])]
        hits, false_alarms = counts.T
        return rule_score(settings.score, hits, false_alarms, own, int(members.sum())).tolist()

    pools = [
        beam.Join(label, connector, tuple(own.senders))
        for label, own in candidates.items()
        for connector in connectors[label]
    ]
    complements = task.vocabulary.complements
    return beam.select(pools, rule_accuracy, settings.beam_width, settings.beam_depth, complements)


def count_selected_rules(
    sites: Sequence[str], candidates: Mapping[int, Candidates], selections: Selections
) -> dict[str, int]:
    """Line 10: each client's p_k in Eq. 5, w_k = p_k / sum(p). The average divides by the sum."""
    selected = Counter(
        site
        for label, selection in selections.items()
        for formula in selection.join.formulas
        for site in candidates[label].senders[formula]
    )
    return {site: selected[site] for site in sites}


LR_XFL = Strategy("lr-xfl", train_query, aggregate, class_rules.finish)
