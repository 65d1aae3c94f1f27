"""FedAvg-Logic and centralised learning, LR-XFL's baselines on the same net.

Every client's rules are joined by OR, with no accuracy threshold and no selection, and all clients
weigh the same. Centralised learning is the same with one client that holds all the training rows.
"""

from collections.abc import Mapping
from dataclasses import replace

from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Join, count_literals, join
from rulemeld.protocol.training import Train, Update
from rulemeld.strategies.base import State, Strategy, Task
from rulemeld.strategies.class_rules import Selection, finish, gather, note_sites, played


def train_query(task: Task, number: int, weights: Weights) -> Train:
    """Send the global model, and ask for rules joined by OR, however poor the local model."""
    return Train(arrays=weights, round=number, connector="or", check_accuracy=False)


def aggregate(task: Task, state: State, query: Train, updates: Mapping[str, Update]) -> State:
    """Join all the rules of each class, and take the plain mean of the weights."""
    candidates = gather(updates, task.constraints)
    selections = {}
    for label, of_class in candidates.items():
        every = Join(label, "or", tuple(sorted(of_class.senders)))
        formula = join(every.formulas, "or", task.vocabulary.complements)
        if not count_literals(formula):  # between them they cover every row: keep them readable
            formula = join(every.formulas, "or")
        selections[label] = Selection(every, formula)
    sites, alike = note_sites(task, updates, candidates, selections), dict.fromkeys(updates, 1)
    return state.after(played(task, query, updates, candidates, selections, sites, alike))


FEDAVG_LOGIC = Strategy("fedavg-logic", train_query, aggregate, finish)
CENTRALISED = replace(FEDAVG_LOGIC, name="centralised", pools_rows=True)
