"""LR-XFL's baselines on the same net: FedAvg-Logic, and centralised learning.

Every site's rules are joined by OR, with no gate and no selection, and all sites weigh the same.
"""

from collections.abc import Mapping

from rulemeld.errors import InputError
from rulemeld.logic.beam import Join
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import count_literals, join
from rulemeld.protocol.training import Train
from rulemeld.strategies.class_rules import Candidates, ClassRuleStrategy, Decision


class FedAvgLogic(ClassRuleStrategy):
    name = "fedavg-logic"

    def query(self, number: int, weights: Weights) -> Train:
        return Train(arrays=weights, round=number, connector="or", gate=False)

    def decide(self, offers: Mapping[int, Candidates]) -> dict[int, Decision]:
        decisions = {}
        for label, offer in offers.items():
            parts = Join(label, "or", tuple(sorted(offer.senders)))
            formula = join(parts.formulas, "or", self.vocabulary.complements)
            # Where the sites' rules cover every row between them, keep them readable.
            decisions[label] = Decision(
                formula if count_literals(formula) else join(parts.formulas, "or"), parts
            )
        return decisions

    def shares(self, sites: list[str], credited: list[str]) -> dict[str, int]:
        return dict.fromkeys(sites, 1)


class Centralised(FedAvgLogic):
    """One site holds all the training rows."""

    name = "centralised"
    pools_rows = True

    def begin(self) -> Weights:
        if len(self.federation.site_rows) > 1:
            raise InputError("centralised needs all rows in one place, so it is only simulated.")
        return super().begin()
