"""Anneal rules on the synthetic rows, and choose the table that would best test them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.codebook import entry_for
from rulemeld.logic.bins import bins_of
from rulemeld.logic.constraints import Constraints
from rulemeld.logic.rules import RuleList
from rulemeld.logic.sampling import generator
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.noisy import Axes, cells_of
from rulemeld.protocol.searching import Block
from rulemeld.settings.run import Settings
from rulemeld.strategies.bounded.columns import Histogram
from rulemeld.strategies.bounded.synthetic import Synthetic, summed
from rulemeld.strategies.meld.annealing import Annealer
from rulemeld.strategies.meld.blocks import Lines, Scope
from rulemeld.strategies.meld.chance import Chance
from rulemeld.strategies.meld.drafts import ListScorer
from rulemeld.strategies.meld.objective import SIZE_PENALTY, Objective
from rulemeld.strategies.meld.tables import Cells, Plan

_PRICE, _DRAFT_PRICE = 0.4, 0.1  # of meld's for a literal
_LENIENCY = np.inf  # the finished list meets the bar of chance on counts of its own
_MOST_ROWS = 6000  # that the synthetic rows are worth, however many real ones there are
_EFFORT = 15  # for each class but one
_LITERALS, _LITERALS_PER_CLASS = 12, 4  # unless max-literals is given
_FEWEST_CELLS, _MOST_CELLS, _COUNTS_FOR_A_DRAFT = 16, 1024, 4096


class Drafter:
    """Only the classes that are `seen` get rules. `sd` is that of a joint table's noise."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        histograms: Sequence[Histogram],
        is_seen: NDArray[Any],
        sd: float,
        settings: Settings,
        constraints: Constraints,
    ) -> None:
        self._vocabulary, self._settings, self._constraints = vocabulary, settings, constraints
        self._rng, self._classes = generator(settings.seed, "bounded"), len(is_seen)
        self.synthetic = Synthetic(histograms, self._rng)
        rows, self._counted = self.synthetic.weights.sum(), constraints.conditions
        # Whether a cell is missing often tells the sites apart.
        offered = [
            literal
            for literal in bins_of(vocabulary).conditions
            if literal.value is not None or entry_for(literal.column, settings.columns).keep
        ]
        self._literals = list(dict.fromkeys([*offered, *sorted(self._counted)]))
        self._truth = self.synthetic.rows.truths(self._literals)
        self._cells = np.clip(rows / (2 * sd * self._classes), _FEWEST_CELLS, _MOST_CELLS)
        # Noise makes the rows worth fewer, and so a literal dearer.
        self._worth = is_seen / (1 + self._classes * sd**2 / rows + rows / _MOST_ROWS)

    def table_for(self, rules: RuleList) -> Axes:
        """The list's cuts, and then those that say most of the class, while the table has room."""
        plan, rows = Plan(self._vocabulary, self._constraints.pinned), self.synthetic.rows
        for condition in (c for rule in rules.rules[len(plan.frozen) :] for c in rule.clause):
            wider = plan.adding([condition])
            if wider.size <= max(4 * self._cells, _COUNTS_FOR_A_DRAFT / self._classes):
                plan = wider
        weights = self.synthetic.weights / self.synthetic.weights.sum(axis=0)
        while 1.5 * plan.size <= self._cells:
            cells = np.unique(cells_of(rows, plan.axes), return_inverse=True)[1]
            gains = [_purity(summed(2 * cells + truth, weights)) for truth in self._truth]
            if (wider := plan.adding([self._literals[np.argmax(gains)]])).size == plan.size:
                break
            plan = wider
        self._counted |= {literal for axis in plan.columns.values() for literal in axis.literals}
        return plan.axes

    def anneal(self, start: RuleList, *, is_draft: bool) -> RuleList:
        """A draft may be long, and use any literal. The last list keeps to those of the tables."""
        rows, pinned = self.synthetic.rows, self._constraints.pinned
        weights = self.synthetic.weights * self._worth
        lines = Lines(self._scope(weights.sum(axis=0)), Block(0, self._classes))
        allowed = self._counted | {condition for clause in start.clauses for condition in clause}
        chosen = [i for i, literal in enumerate(self._literals) if is_draft or literal in allowed]
        deciders = rows.first_match([rule.clause for rule in pinned])
        frozen = np.arange(len(pinned))[:, np.newaxis] == deciders
        truth = np.vstack([self._truth[chosen], frozen])
        packed = np.packbits(truth, axis=0)
        _, first, cells = np.unique(packed, axis=1, return_index=True, return_inverse=True)
        counts = summed(cells.ravel(), weights[:, lines.scope.order])
        table = Cells(
            counts, tuple(self._literals[i] for i in chosen), lines.pinned, truth[:, first]
        )
        price = SIZE_PENALTY * (_DRAFT_PRICE if is_draft else _PRICE)
        scorer = ListScorer(table, lines, price, _LENIENCY)
        draft = scorer.draft(RuleList(tuple(map(lines.inward, start.rules)), lines.defaults[0]))
        for rule in map(lines.inward, self._constraints.offered):
            draft = scorer.offer(draft, scorer.draft_rule(rule))
        draft = Annealer(scorer, self._rng).anneal(draft, _EFFORT * (self._classes - 1))
        found = lines.outward(scorer.rules(draft))
        return found._replace(rules=(*pinned, *found.rules))

    def _scope(self, members: NDArray[Any]) -> Scope:
        settings, vocabulary, constraints = self._settings, self._vocabulary, self._constraints
        usual = max(_LITERALS, _LITERALS_PER_CLASS * self._classes) + constraints.pinned_literals
        return Scope(
            vocabulary,
            Objective.of(settings, vocabulary),
            constraints,
            Chance(bins_of(vocabulary), max(int(members.sum()), 1), self._classes),
            order=tuple(np.argsort(members, kind="stable").tolist()),
            members=members,
            scale=np.ones(self._classes),
            blocks=1,
            max_length=settings.meld.max_rule_length,
            max_literals=settings.max_literals or usual,
            seed=settings.seed,
        )


def _purity(table: NDArray[Any]) -> float:
    return float(((table**2).sum(axis=1) / (table.sum(axis=1) + 1e-12)).sum())
