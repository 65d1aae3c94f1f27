"""The search for one block's rules. Up to ten classes are a single block.

In each step it asks for a joint table over its list's cuts and the best new ones, and anneals the
list on that. Beside the table it asks for the histograms from which the next new cuts come.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.sampling import generator
from rulemeld.protocol.searching import Layout, Regions
from rulemeld.strategies.meld.annealing import Annealer
from rulemeld.strategies.meld.blocks import Lines
from rulemeld.strategies.meld.drafts import Draft, ListScorer, Outcome
from rulemeld.strategies.meld.objective import SIZE_PENALTY
from rulemeld.strategies.meld.planning import Planner
from rulemeld.strategies.meld.tables import smoothed

_EFFORT = 5  # rules settled in a step, for each literal and each line but one
_FEW_ROWS = 1500
_MANY_CELLS = 4000
_ODD_CELLS = 0.02


class Point(NamedTuple):
    """The best rules of one size."""

    merit: float
    rules: RuleList


class Search:
    """`rules` are its best so far, and `worth` their merit less the size penalty.

    `front` holds the best of each size. `histograms` are those of all rows, `(classes, bins)`.
    """

    def __init__(
        self,
        lines: Lines,
        histograms: NDArray[Any],
        seeds: Sequence[Rule] = (),
        avoided: Collection[str] = (),
    ) -> None:
        self.lines = lines
        self.rules = RuleList(lines.pinned, lines.defaults[0])
        self.worth = 0.0
        self.front: dict[int, Point] = {}
        self.is_stuck = False
        self._merit = 0.0
        self._rng = generator(lines.scope.seed, "meld", *lines.block)
        self._planner = Planner(lines, seeds)
        if avoided:
            self.avoid(avoided)
        first = (lines.folding @ histograms)[np.newaxis]
        self._planner.rank(first, lines.merit(lines.seen).row_worth, {})

    @property
    def found(self) -> RuleList:
        """Its own rules, with their classes."""
        return self.lines.outward(self.rules)

    def avoid(self, columns: Collection[str]) -> None:
        """Keep away from these columns."""
        self._planner.avoid(columns)

    def ask(self, wants_whole: bool) -> tuple[Layout, list[Regions]]:
        """Plan the next step. A table that holds the whole list may have little room for more."""
        self._plan, self._seeds = self._planner.plan(self.rules, wants_whole)
        block, families = self.lines.block, self._planner.families
        regions = [Regions(block, family.outside, family.clauses) for family in families]
        return Layout(block, self._plan.axes), regions

    def learn(
        self, table: NDArray[Any], histograms: NDArray[Any], leniency: float, draws_front: bool
    ) -> None:
        """Take the sums for the last `ask`. `leniency` is taken off the evidence for a rule."""
        lines, table = self.lines, table.reshape(-1, self.lines.count)
        if lines.others:  # among many classes, some are one odd cell away from matching a rule
            table = np.column_stack([table[:, :-1], self._plan.blurred(table[:, -1], _ODD_CELLS)])
        cells = self._plan.read(table)
        if lines.scope.sites_differ and not lines.others:
            cells = smoothed(cells)
        # A weak rule that got frozen could no longer be dropped.
        scorer = ListScorer(
            cells, lines, lines.scope.size_penalty, leniency * (cells.frozen == lines.pinned)
        )
        annealer = Annealer(scorer, self._rng)
        start = draft = scorer.draft(self.rules)
        self._rescale_front(scorer.outcome(start).merit)
        annealer.note(start)
        if len(histograms):
            self._rank(histograms, scorer, scorer.outcome(start))
        for seed in self._seeds:
            draft = scorer.offer(draft, scorer.draft_rule(seed))
        draft = annealer.anneal(draft, self._effort(scorer))
        self.is_stuck = set(draft.rules) == set(start.rules) and not self._planner.seeds
        self.rules, self.worth = scorer.rules(draft), scorer.worth(draft)
        self._merit = scorer.outcome(draft).merit
        if draws_front:
            self._draw_front(annealer, draft)
        self._keep(annealer)

    def _effort(self, scorer: ListScorer) -> float:
        """Short lists and few rows are soon searched. Many cells or blocks make a move dear."""
        lines, size = self.lines, self.rules.literals + 4
        if lines.count == 2:
            size *= min(size / 16, 1) * np.clip((lines.seen.sum() / _FEW_ROWS) ** 0.8, 1, 3)
        dear = max(len(scorer.totals) / _MANY_CELLS, 1) * lines.scope.blocks**0.5
        return _EFFORT * size * (lines.count - 1) / dear

    def _rank(self, histograms: NDArray[Any], scorer: ListScorer, outcome: Outcome) -> None:
        """Work out what each rule gains by taking a row from the rules after it, on average."""
        per_hit, per_prediction = scorer.merit.stakes(outcome.hits, outcome.predicted)
        utility = np.diag(per_hit) - per_prediction[:, np.newaxis]  # (given line, true line)
        stakes = {}
        for position, rule in enumerate(self.rules.rules, start=1):
            is_other = outcome.outcomes[position:] != rule.label
            later = outcome.matches[position:][is_other] + 1e-3
            now = (later * utility[outcome.outcomes[position:][is_other]]).sum(axis=0)
            stakes[rule] = utility[rule.label] - now / (later.sum(axis=0) + 1e-9)
        regions = histograms.reshape(-1, self.lines.count, histograms.shape[1])
        scaled = regions * self.lines.scale[:, np.newaxis]
        self._planner.rank(scaled, scorer.merit.row_worth, stakes)

    def _draw_front(self, annealer: Annealer, draft: Draft) -> None:
        """Look at shorter lists, and at longer ones that a lower size penalty would give."""
        cheaper = Annealer(
            ListScorer(annealer.scorer.cells, self.lines, SIZE_PENALTY / 3), self._rng
        )
        cheaper.anneal(draft, self._effort(cheaper.scorer) / 4)
        self._keep(cheaper)
        annealer.descend(draft)

    def _rescale_front(self, merit: float) -> None:
        """If other rows count now, the front's merits are taken to move as the list's has."""
        for size, point in self.front.items():
            self.front[size] = point._replace(merit=point.merit * merit / self._merit)

    def _keep(self, annealer: Annealer) -> None:
        for size, (merit, draft) in annealer.front.items():
            if size not in self.front or merit >= self.front[size].merit:
                self.front[size] = Point(merit, annealer.scorer.rules(draft))
