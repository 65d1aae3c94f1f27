"""LR-XFL (Zhang and Yu, 2024), Algorithm 1.

Per class, the sites vote on the connector, and a beam search picks the subset of their rules with
the best rule accuracy (Eq. 6). A site's weight is its share of the selected rules (Eq. 5).
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rulemeld.logic import beam
from rulemeld.logic.connector import vote
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Connector
from rulemeld.logic.metrics import rule_score
from rulemeld.protocol.scoring import CountJoins, CountMatches
from rulemeld.protocol.training import Train
from rulemeld.strategies.class_rules import Candidates, ClassRuleStrategy, Decision


class LrXfl(ClassRuleStrategy):
    name = "lr-xfl"

    def query(self, number: int, weights: Weights) -> Train:
        setting = self.settings.lr_xfl.connector
        forced = setting if setting in ("and", "or") else None
        return Train(arrays=weights, round=number, connector=forced)

    def decide(self, offers: Mapping[int, Candidates]) -> dict[int, Decision]:
        settings = self.settings.lr_xfl
        pools = [
            beam.Join(label, connector, tuple(offer.senders))
            for label, offer in offers.items()
            for connector in self._connectors(offer)
        ]
        selections = beam.select(
            pools,
            self._score,
            settings.beam_width,
            settings.beam_depth,
            self.vocabulary.complements,
        )
        return {label: Decision(s.formula, s.join, s.score) for label, s in selections.items()}

    def shares(self, sites: list[str], credited: list[str]) -> dict[str, int]:
        selected = Counter(credited)
        return {site: selected[site] for site in sites}

    def _connectors(self, offer: Candidates) -> Sequence[Connector]:
        setting = self.settings.lr_xfl.connector
        if setting == "best":
            return "or", "and"
        return [vote(offer.ballots) if setting == "vote" else setting]

    def _score(self, joins: Sequence[beam.Join]) -> list[float]:
        counts, (members,) = self.scorer.total(CountJoins.of(list(joins)), CountMatches())
        own = members[np.array([join.label for join in joins])]
        kind = self.settings.lr_xfl.score
        return rule_score(kind, counts[:, 0], counts[:, 1], own, int(members.sum())).tolist()
