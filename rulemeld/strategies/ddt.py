"""DDT, the distributed decision tree, a baseline of LR-XFL.

Each client grows a tree on its own rows and sends it as rules. The most accurate one on validation
rows is the model. Trees do not improve from round to round, so there is only one.
"""

from collections.abc import Mapping

from rulemeld.logic.metrics import accuracy
from rulemeld.logic.rules import RuleList
from rulemeld.protocol.scoring import CountMatches
from rulemeld.protocol.training import GrowTree, Round, Tree
from rulemeld.strategies.base import Learned, Played, State, Strategy, Task
from rulemeld.strategies.class_rules import with_otherwise
from rulemeld.strategies.expert import admit_offered, pin_and_ban


def aggregate(task: Task, state: State, query: GrowTree, answers: Mapping[str, Tree]) -> State:
    """Choose the most accurate tree. A tie goes to the one with fewer literals."""
    trees = [pin_and_ban(answer.rules, task.constraints) for answer in answers.values()]
    matches = task.validation.total(*(CountMatches(ordered=tree.clauses) for tree in trees))
    scores = [accuracy(tree.confusion(m)) for tree, m in zip(trees, matches, strict=True)]
    best = min(range(len(trees)), key=lambda i: (-scores[i], trees[i].literals))
    chosen = {site: float(position == best) for position, site in enumerate(answers)}
    record = Round(
        number=len(state.rounds) + 1,
        weights=chosen,
        validation_accuracy=scores[best],
        rule_list_accuracy=scores[best],
    )
    by_site = dict(zip(answers, trees, strict=True))
    return state.after(Played(record, trees[best], {}, trees=by_site))


def finish(task: Task, state: State) -> Learned:
    """The chosen tree is both the rules and the model."""
    if state.rounds:
        tree = state.rounds[-1].rules
    else:
        tree = with_otherwise(RuleList(task.constraints.pinned, 0), task.validation)
    rules = admit_offered(tree, task.constraints, task.validation)
    trees = state.rounds[-1].trees if state.rounds else {}
    return Learned(rules, {}, state.records, rules_are_model=True, trees=trees)


DDT = Strategy(
    "ddt",
    query=lambda task, number, weights: GrowTree(),
    aggregate=aggregate,
    finish=finish,
    begin=lambda task, weights: State({}),
    default_rounds=1,
    most_rounds=1,
    averages=False,
)
