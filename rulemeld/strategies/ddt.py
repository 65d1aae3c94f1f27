"""The distributed decision tree, a baseline of LR-XFL.

Each site grows a tree on its own rows and sends it as rules. The most accurate one is the model.
"""

from typing import Any

from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.metrics import accuracy
from rulemeld.protocol.scoring import CountMatches
from rulemeld.protocol.training import GrowTree, Tree
from rulemeld.runs.record import Round
from rulemeld.server.evaluation import Learned
from rulemeld.strategies.base import RuleStrategy
from rulemeld.strategies.expert import admit_offered, pin_and_ban


class Ddt(RuleStrategy):
    name = "ddt"
    default_rounds = 1

    def begin(self) -> Weights:
        return {}

    def round_limit(self, rounds: int) -> int:
        return 1  # trees do not improve from round to round

    def query(self, number: int, weights: Weights) -> GrowTree:
        return GrowTree()

    def combine(self, number: int, query: Any, answers: dict[str, Tree]) -> tuple[Weights, Round]:
        trees = [pin_and_ban(answer.rules, self.constraints) for answer in answers.values()]
        matches = self.scorer.total(*(CountMatches(ordered=tree.clauses) for tree in trees))
        scores = [accuracy(tree.confusion(m)) for tree, m in zip(trees, matches, strict=True)]
        best = min(range(len(trees)), key=lambda i: (-scores[i], trees[i].literals))
        self._tree = trees[best]
        weights = {site: float(position == best) for position, site in enumerate(answers)}
        return {}, Round(number=number, weights=weights, validation_accuracy=scores[best])

    def finish(self, weights: Weights) -> Learned:
        rules = admit_offered(self._tree, self.constraints, self.scorer)
        return Learned(rules, {}, rules_are_model=True)
