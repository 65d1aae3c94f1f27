"""An expert's edits to a card. What they leave open is settled on the training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rulemeld.logic.constraints import apply_edits
from rulemeld.logic.edits import Edit, Edits
from rulemeld.logic.logistic import fit_logistic
from rulemeld.logic.rules import RuleList, normal
from rulemeld.logic.scorecard import MOST_POINTS, Scorecard
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.searching import Block, CountCells, Layout
from rulemeld.strategies.meld.objective import Objective
from rulemeld.strategies.scorecard.selection import with_cutoff

_MOST_RULES = 18  # whose joint table is asked for
_POINTS_PER_LOGIT = 3  # where no rule has points to go by


class EditedCard(NamedTuple):
    """Of the points that are not `given`, only the sign is known."""

    card: Scorecard
    given: tuple[bool, ...]
    has_cutoff: bool

    @classmethod
    def of(
        cls, before: Scorecard, file: Edits, edits: Sequence[Edit], had_cutoff: bool
    ) -> "EditedCard":
        """Points stay unless the expert gives others, and so does an expert's earlier cut-off."""
        rules = apply_edits(RuleList(before.rules, 0), edits).rules
        if len(rules) > _MOST_RULES:
            raise file.error(file.lines[-1], f"a card can be edited up to {_MOST_RULES} rules")
        points = dict(zip(map(normal, before.rules), before.points, strict=True))
        points |= {normal(rule): e.points for e in edits for rule in e.wanted if e.points}
        cutoffs = [before.cutoff, *(edit.cutoff for edit in edits if edit.cutoff is not None)]
        found = (points.get(normal(r), 1 if r.label == before.event else -1) for r in rules)
        card = Scorecard(tuple(r.clause for r in rules), tuple(found), cutoffs[-1], before.event)
        given = tuple(normal(rule) in points for rule in rules)
        return cls(card, given, had_cutoff or len(cutoffs) > 1)

    def settled(self, federation: Federation, objective: Objective) -> Scorecard:
        """Fit the open points on the scale of the others, and then the cut-off. One exchange."""
        card, is_given = self.card, np.array(self.given, bool)
        layout = Layout(Block(0, 2), tuple((clause,) for clause in card.clauses))
        (counts,) = federation.total(CountCells(order=(0, 1), tables=(layout,)))
        cells = np.flatnonzero(counts.reshape(-1, 2).any(axis=1))
        table, points = counts.reshape(-1, 2)[cells], np.array(card.points, np.intp)
        fires = 1 - (cells >> np.arange(len(points))[::-1, np.newaxis] & 1)
        inputs = np.vstack([np.ones(len(cells)), points * is_given @ fires, fires[~is_given]])
        _, slope, *weights = fit_logistic(inputs, table[:, card.event], table.sum(axis=1)).weights
        fitted = np.rint(np.array(weights) * (1 / slope if slope > 0.01 else _POINTS_PER_LOGIT))
        points[~is_given] *= (fitted * points[~is_given]).clip(1, MOST_POINTS).astype(np.intp)
        card = card._replace(points=tuple(points.tolist()))
        if self.has_cutoff:
            return card
        matches = np.zeros((len(card.scores), 2), np.int64)
        np.add.at(matches, card.scores.searchsorted(points @ fires), table)
        return with_cutoff(card, matches, objective)
