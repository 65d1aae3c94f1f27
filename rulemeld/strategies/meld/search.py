"""The search for one block's rules. A table of few classes is a single block.

In each step it asks for a joint table over its list's cuts and the best new ones, and anneals the
list on that. Beside the table it asks for the histograms from which the next new cuts come.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.bins import bins_of
from rulemeld.logic.formulas import Clause
from rulemeld.logic.rules import Constraints, Rule, RuleList
from rulemeld.logic.sampling import generator
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.searching import Block, Layout, Regions
from rulemeld.strategies.meld import cuts
from rulemeld.strategies.meld.annealing import Annealer, Draft, Terms
from rulemeld.strategies.meld.chance import LEAST_HITS, Chance
from rulemeld.strategies.meld.cuts import Cut
from rulemeld.strategies.meld.objective import SIZE_PENALTY, Merit, Objective
from rulemeld.strategies.meld.tables import Plan

_CELLS_PER_ROW = 32
_MOST_CELLS = 2**15
_CELLS_IN_ALL = 2**19
_ROOM_FOR_NEW = 12  # the list's own cuts leave room for a table so many times as large
_FADING = 0.5  # of a cut's mark, each time it has been tried
_MISSES = 12
_ODD_CELLS = 0.02
_PROBES = 6
_EFFORT = 5
_EFFORT_POWER = 1.0
_SEEDS = 3  # in one step


@dataclass(frozen=True)
class Scope:
    """What all blocks share. `members` are each class's rows, of which a search sees `1 / scale`."""

    vocabulary: Vocabulary
    objective: Objective
    constraints: Constraints
    chance: Chance
    order: tuple[int, ...]
    members: NDArray[Any]
    scale: NDArray[Any]
    blocks: int
    max_length: int
    max_literals: float
    seed: int


class Point(NamedTuple):
    """The best rules of one size."""

    merit: float
    rules: RuleList


class Search:
    """Inside it, a rule's label is its line in the block. `front` holds the best of each size.

    With `only`, all rules are for that class, and `otherwise` is the other of two.
    """

    def __init__(
        self, scope: Scope, block: Block, seeds: Sequence[Rule], only: int | None = None
    ) -> None:
        self.scope, self.block = scope, block
        self.classes = scope.order[block.start : block.stop]
        own, self.lines = len(self.classes), block.lines(len(scope.order))
        lines = block.line_of(np.argsort(scope.order))
        self._line_of = np.where(lines < 0, own, lines)
        self._others = int((lines == own).sum())
        self._folding = np.arange(self.lines)[:, np.newaxis] == lines  # (lines, classes)
        members = self._folding @ scope.members
        self._scale = (members + 1e-9) / (self._folding @ (scope.members / scope.scale) + 1e-9)
        self._pinned = tuple(map(self._inward, scope.constraints.pinned))
        self._labels = tuple(range(own)) if only is None else (self.classes.index(only),)
        if self._others or only is not None:
            self._defaults = (own if self._others else 1 - self._labels[0],)
        else:
            largest = np.argsort(-members[:own], kind="stable").tolist()
            self._defaults = (largest[0], *(n for n in largest[1:] if members[n] > LEAST_HITS))
        self.rules = RuleList(self._pinned, self._defaults[0])
        self.worth = 0.0
        self.is_backup = False
        self._is_usable: Any = True
        self.front: dict[int, Point] = {}
        self.is_stuck = False
        self._seeds = [rule for rule in map(self._inward, seeds) if rule.label in self._labels]
        self._rng = generator(scope.seed, "meld", *block)
        self._merit = self.merit(members / self._scale)
        self._splits: list[Cut] = []
        self._changes: list[Cut] = []
        self._tried: Counter[Clause] = Counter()
        self._probed: set[Clause] = set()
        self._thawed: dict[Rule, int] = {}
        self._steps = 0
        cells = min(_CELLS_PER_ROW * (members / self._scale).sum(), _MOST_CELLS)
        self._most_cells = min(
            max(cells, 256) * min(self.lines - 1, 4), _CELLS_IN_ALL / scope.blocks
        )

    def backup(self) -> "Search":
        """A search for the same classes that keeps away from the columns of this one's rules."""
        other, used = Search(self.scope, self.block, ()), set(self.outward(self.rules).columns)
        conditions = bins_of(self.scope.vocabulary).conditions
        other._is_usable = np.array([condition.column not in used for condition in conditions])
        other.is_backup = True
        return other

    def begin(self, histograms: NDArray[Any]) -> None:
        """Take the first cuts from the `(classes, bins)` histograms of all rows."""
        self._families = [cuts.Family((), ((),), self.rules.otherwise)]
        self._rank(self._folding @ histograms)

    def ask(self, draws_front: bool) -> tuple[Layout, list[Regions]]:
        """Plan the next step."""
        self._steps += 1
        self._plan = self._fill(self._thaw(draws_front or self._steps % 3 == 0))
        self._families = list(cuts.families(self.rules, len(self._pinned), self._probes()))
        regions = [Regions(self.block, own.outside, own.clauses) for own in self._families]
        return Layout(self.block, self._plan.axes), regions

    def learn(self, table: NDArray[Any], leniency: float, draws_front: bool) -> None:
        """Improve the list on the summed table."""
        table = table.reshape(-1, self.lines)
        if self._others:
            table = np.column_stack([table[:, :-1], self._plan.blurred(table[:, -1], _ODD_CELLS)])
        cells = self._plan.read(table)
        self._merit = self.merit(cells.counts.sum(axis=0))
        # A weak rule that got frozen could no longer be dropped.
        terms = self._terms(leniency * (len(cells.frozen) == len(self._pinned)))
        annealer = Annealer(cells, self._merit, terms, self._rng)
        start = draft = annealer.draft(self.rules)
        self._before = self.rules, annealer.outcome(start)
        if not self._steps - 1:
            annealer.note(start)
        for seed in self._offered:
            draft = annealer.offer(draft, annealer.line(seed))
        effort = _EFFORT * (self.rules.literals + 4) * (self.lines - 1) ** _EFFORT_POWER
        draft = annealer.anneal(draft, effort / self.scope.blocks**0.4)
        self.is_stuck = set(draft.rules) == set(start.rules) and not self._seeds
        self.rules, self.worth = annealer.rules(draft), annealer.outcome(draft).worth
        if draws_front:
            self._draw_front(annealer, draft, effort)
        self._keep(annealer)

    def rank(self, histograms: NDArray[Any]) -> None:
        """Take the next cuts from the summed histograms."""
        self._rank(histograms * np.tile(self._scale, len(histograms) // self.lines)[:, np.newaxis])

    def outward(self, rules: RuleList) -> RuleList:
        """Give the block's own rules their classes. The rest goes to the largest class."""
        labels = (*self.classes, self.scope.order[-1])
        own = rules.rules[len(self._pinned) :]
        return RuleList(tuple(Rule(c, labels[line]) for c, line in own), labels[rules.otherwise])

    def merit(self, counted: NDArray[Any]) -> Merit:
        """The merit of lists on the rows that were counted on each line."""
        costs, members = self.scope.objective.costs, self.scope.members
        if costs is not None:
            costs = self._folding @ (costs * members) / (self._folding @ members + 1e-9)
        seen = counted.sum() / max(counted @ self._scale, 1)
        return Merit(counted * self._scale, costs, len(self.classes), self._others, seen)

    def allows(self, rule: Rule) -> bool:
        """Whether no expert has banned this rule."""
        return self.scope.constraints.allows(Rule(rule.clause, self.classes[rule.label]))

    def _inward(self, rule: Rule) -> Rule:
        return Rule(rule.clause, int(self._line_of[rule.label]))

    def _terms(self, leniency: float) -> Terms:
        scope = self.scope
        return Terms(
            scope.chance,
            self.allows,
            self._labels,
            self._defaults,
            pinned=len(self._pinned),
            max_length=scope.max_length,
            max_literals=scope.max_literals,
            size_penalty=SIZE_PENALTY,
            scale=self._scale,
            leniency=leniency,
        )

    def _thaw(self, is_whole_wanted: bool) -> Plan:
        """Give their own cuts to as many rules as fit, those that have waited longest first."""
        own = self.rules.rules[len(self._pinned) :]
        whole = Plan(self.scope.vocabulary, self._pinned)
        whole = whole.adding(tuple(condition for rule in own for condition in rule.clause))
        if whole.size <= self._most_cells / (1 if is_whole_wanted else _ROOM_FOR_NEW / 2):
            return whole
        promise: Counter[Rule | None] = Counter()
        for cut in reversed(self._changes):
            promise[cut.rule] = cut.mark  # type: ignore[assignment]
        plan = Plan(self.scope.vocabulary, self.rules.rules)
        for rule in sorted(own, key=lambda r: (self._thawed.get(r, 0), -promise[r])):
            wider = plan.thawing(rule)
            if wider.size <= self._most_cells / (_ROOM_FOR_NEW if plan.columns else 1):
                plan, self._thawed[rule] = wider, self._steps
        return plan

    def _fill(self, plan: Plan) -> Plan:
        """Add seeds, and then the best new cuts, while the table has room."""
        self._offered = []
        for _ in self._seeds[:_SEEDS]:
            seed = self._seeds[0]
            if (wider := plan.adding(seed.clause)).size > self._most_cells and self._offered:
                break
            if (seed := self._seeds.pop(0)) not in self.rules.rules and (
                wider.size <= 8 * self._most_cells
            ):
                plan = wider
                self._offered.append(seed)
        misses = 0
        for cut in self._candidates():
            if cut.rule in plan.frozen:
                continue
            if (wider := plan.adding(cut.conditions)).size <= self._most_cells:
                self._tried[cut.conditions] += wider.size > plan.size
                plan = wider
            elif (misses := misses + 1) == _MISSES:
                break
        return plan

    def _candidates(self) -> Iterator[Cut]:
        def faded(cut: Cut) -> float:
            return -cut.mark * _FADING ** self._tried[cut.conditions]

        in_turn = zip_longest(sorted(self._changes, key=faded), sorted(self._splits, key=faded))
        return filter(None, chain.from_iterable(in_turn))

    def _probes(self) -> list[Clause]:
        """The best single cuts that have not been looked behind."""
        single = (cut.conditions for cut in self._open if len(cut.conditions) == 1)
        probes = [clause for clause in single if clause not in self._probed][:_PROBES]
        self._probed.update(probes)
        return probes if self.scope.max_length > 1 else []

    def _rank(self, histograms: NDArray[Any]) -> None:
        bins, worth = bins_of(self.scope.vocabulary), self._merit.row_worth.astype(float)
        regions = histograms.reshape(-1, self.lines, bins.size)
        starts = np.cumsum([len(family.clauses) for family in self._families])[:-1]
        ranking, self._splits, self._changes = cuts.Ranking(bins, self._is_usable), [], []
        for family, own in zip(self._families, np.split(regions, starts), strict=True):
            found = ranking.splits(family, own, worth)
            self._splits += found
            if family.rule is None:
                self._open = found
            else:
                self._changes += ranking.changes(family, own, self._stakes(family.rule))
        self._changes.sort(key=lambda cut: -cut.mark)

    def _stakes(self, rule: Rule) -> NDArray[Any]:
        """What a rule gains by taking a row of each line from the rules after it, on average."""
        rules, before = self._before
        per_hit, per_prediction = self._merit.stakes(before.hits, before.predicted)
        utility = np.diag(per_hit) - per_prediction[:, np.newaxis]  # (given line, true line)
        position = rules.rules.index(rule) + 1
        is_other = before.outcomes[position:] != rule.label
        later = before.matches[position:][is_other] + 1e-3
        given = utility[before.outcomes[position:][is_other]]
        return utility[rule.label] - (later * given).sum(axis=0) / (later.sum(axis=0) + 1e-9)

    def _draw_front(self, annealer: Annealer, draft: Draft, effort: float) -> None:
        """Look at shorter lists, and at longer ones that a lower size penalty would give."""
        cells, terms = annealer.cells, annealer.terms
        cheaper = Annealer(
            cells, self._merit, terms._replace(size_penalty=SIZE_PENALTY / 3), self._rng
        )
        cheaper.anneal(draft, effort / 4)
        self._keep(cheaper)
        while (shorter := annealer.shorten(draft)) is not None:
            annealer.limit(annealer.outcome(shorter).literals)
            draft = annealer.settle(shorter)

    def _keep(self, annealer: Annealer) -> None:
        for size, (merit, draft) in annealer.front.items():
            if size not in self.front or merit >= self.front[size].merit:
                self.front[size] = Point(merit, annealer.rules(draft))
