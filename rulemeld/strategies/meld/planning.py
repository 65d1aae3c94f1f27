"""Choose what a search asks next: the cuts of its joint table, and the regions to look into."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.bins import bins_of
from rulemeld.logic.formulas import Clause
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.strategies.meld.blocks import Lines
from rulemeld.strategies.meld.cuts import Cut, Family, Ranking, families
from rulemeld.strategies.meld.tables import Plan

# A table's cells, for each line but one, up to four. With more, nearly all would be empty.
_CELLS_PER_ROW = 32
_FEWEST_CELLS, _MOST_CELLS = 2**8, 2**15
_CELLS_IN_ALL = 2**19
_ROOM_FOR_NEW = 12  # the list's own cuts leave room for a table so many times as large
_FADING = 0.5  # of a cut's mark, each time that it has been tried
_MISSES = 12  # cuts that do not fit, after which a table counts as full
_PROBES = 6
_SEEDS = 3  # in one table


class Planner:
    """It offers each of the `seeds` once."""

    def __init__(self, lines: Lines, seeds: Sequence[Rule]) -> None:
        self.seeds = [rule for rule in map(lines.inward, seeds) if rule.label in lines.labels]
        self.families = [Family((), ((),), lines.defaults[0])]
        self._lines, self._vocabulary = lines, lines.scope.vocabulary
        self._ranking = Ranking(bins_of(self._vocabulary), np.array(True))
        cells = np.clip(_CELLS_PER_ROW * lines.seen.sum(), _FEWEST_CELLS, _MOST_CELLS)
        self._most_cells = min(cells * min(lines.count - 1, 4), _CELLS_IN_ALL / lines.scope.blocks)
        self._splits: list[Cut] = []
        self._changes: list[Cut] = []
        self._singles: list[Clause] = []
        self._tried: Counter[Clause] = Counter()
        self._probed: set[Clause] = set()
        self._thawed_in: dict[Rule, int] = {}
        self._step = 0

    def avoid(self, columns: Collection[str]) -> None:
        """From now on, offer no cut on these columns."""
        bins = self._ranking.bins
        self._ranking = Ranking(bins, np.array([c.column not in columns for c in bins.conditions]))
        self._splits, self._changes, self._singles = [], [], []

    def plan(self, rules: RuleList, wants_whole: bool) -> tuple[Plan, list[Rule]]:
        """Return the next table, and the seeds that it can score. `families` are set too."""
        self._step += 1
        probes = [single for single in self._singles if single not in self._probed][:_PROBES]
        self._probed.update(probes)
        is_probing = self._lines.scope.max_length > 1
        self.families = list(families(rules, len(self._lines.pinned), probes * is_probing))
        plan, seeds = self._sow(self._thaw(rules, wants_whole or self._step % 3 == 0), rules)
        return self._fill(plan), seeds

    def rank(self, histograms: NDArray[Any], worth: NDArray[Any], stakes: dict[Rule, Any]) -> None:
        """Take the next cuts from the families' `(regions, lines, bins)` histograms.

        For a row of each line, `worth` is its weight, and `stakes` what a rule gains by taking it.
        """
        starts = np.cumsum([len(family.clauses) for family in self.families])[:-1]
        self._splits, self._changes = [], []
        for family, regions in zip(self.families, np.split(histograms, starts), strict=True):
            found = self._ranking.splits(family, regions, worth)
            self._splits += found
            if family.rule is None:
                self._singles = [cut.conditions for cut in found if len(cut.conditions) == 1]
            else:
                self._changes += self._ranking.changes(family, regions, stakes[family.rule])

    def _thaw(self, rules: RuleList, wants_whole: bool) -> Plan:
        """Give their own cuts to as many rules as fit, those that have waited longest first."""
        free = rules.rules[len(self._lines.pinned) :]
        whole = Plan(self._vocabulary, self._lines.pinned).adding(c for r in free for c in r.clause)
        if whole.size <= self._most_cells / (1 if wants_whole else _ROOM_FOR_NEW / 2):
            return whole
        promise = {cut.rule: cut.mark for cut in sorted(self._changes, key=lambda cut: cut.mark)}
        plan = Plan(self._vocabulary, rules.rules)
        for rule in sorted(free, key=lambda r: (self._thawed_in.get(r, 0), -promise.get(r, 0))):
            wider = plan.thawing(rule)
            if wider.size <= self._most_cells / (_ROOM_FOR_NEW if plan.columns else 1):
                plan, self._thawed_in[rule] = wider, self._step
        return plan

    def _sow(self, plan: Plan, rules: RuleList) -> tuple[Plan, list[Rule]]:
        """Add the next seeds. One that does not fit beside the list gets it frozen."""
        sown: list[Rule] = []
        while self.seeds and len(sown) < _SEEDS:
            seed = self.seeds[0]
            wider = plan.adding(seed.clause)
            if wider.size > self._most_cells:
                if sown:
                    break
                wider = Plan(self._vocabulary, rules.rules).adding(seed.clause)
            del self.seeds[0]
            if seed not in rules.rules and wider.size <= max(self._most_cells, _MOST_CELLS):
                plan = wider
                sown.append(seed)
        return plan, sown

    def _fill(self, plan: Plan) -> Plan:
        """Add the best new cuts while the table has room."""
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
        """Changes to rules and cuts for new ones take turns, as their marks cannot be compared."""

        def faded(cut: Cut) -> float:
            return -cut.mark * _FADING ** self._tried[cut.conditions]

        in_turn = zip_longest(sorted(self._changes, key=faded), sorted(self._splits, key=faded))
        return filter(None, chain.from_iterable(in_turn))
