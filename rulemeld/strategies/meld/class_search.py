"""The search for one class's formula on one set of rows.

In every exchange it does three things at once. It grows new clauses: on the rows that its formula
misses, and on those that it would miss without its worst clause. It varies each clause, by
dropping, adding or swapping a condition or moving a cut point. And it scores every subset of its
clauses and the last exchange's best finds.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.bins import Bins
from rulemeld.logic.formulas import Clause, Dnf, count_literals
from rulemeld.logic.rules import Rule
from rulemeld.protocol.searching import Group
from rulemeld.strategies.meld import growth
from rulemeld.strategies.meld.front import Front
from rulemeld.strategies.meld.growth import GAIN, PRECISION, SURPRISE, Beam, Extension
from rulemeld.strategies.meld.objective import ClassObjective, MultiplicityPenalty


class Breadth(NamedTuple):
    """How much one class's search asks in an exchange."""

    widths: tuple[int, ...]  # of a beam, at each clause length
    variations: int
    table_clauses: int

    @classmethod
    def for_classes(cls, classes: int) -> "Breadth":
        """All classes share each exchange, so with more of them each gets less."""
        if classes <= 4:
            return cls(widths=(6, 6, 4, 2, 1), variations=24, table_clauses=13)
        if classes <= 20:
            return cls(widths=(3, 3, 2, 1), variations=12, table_clauses=10)
        return cls(widths=(2, 2, 1, 1), variations=8, table_clauses=8)


@dataclass(frozen=True)
class Scope:
    """What all class searches share."""

    bins: Bins
    multiplicity: MultiplicityPenalty
    allows: Callable[[Rule], bool]
    max_length: int
    max_literals: float
    breadth: Breadth


class Requests(NamedTuple):
    """`histograms` has a group for each beam, and then one for each varied clause."""

    histograms: list[Group]
    table: Group

    @property
    def patterns(self) -> list[Group]:
        """The table, the totals with no clause at all, and the totals behind each histogram."""
        totals = [self.table._replace(covered=()), *self.histograms]
        return [self.table, *(group._replace(clauses=()) for group in totals)]


class ClassSearch:
    """It starts from the clauses in `seeds`, and keeps away from the columns in `avoided`."""

    def __init__(
        self,
        label: int,
        left_out: int | None,
        scope: Scope,
        seeds: Sequence[Clause] = (),
        avoided: Collection[str] = (),
    ) -> None:
        self.label = label
        self.left_out = left_out
        self.scope = scope
        self.front: Front | None = None
        self._formula: Dnf = ()
        self._seeds = list(seeds)
        self._finds: list[Clause] = []
        self._beams = Beam(), Beam()
        self._explored: set[tuple[Dnf, Clause]] = set()
        self._false_alarms: dict[Clause, float] = {}
        self._turn = 0
        self._is_usable = (
            np.array([c.column not in avoided for c in scope.bins.conditions])
            if avoided
            else np.True_
        )

    def start_over(self) -> None:
        """Other rows count from now on. Keep the clauses, and forget their scores."""
        self._finds = [*self._formula, *self._finds]
        self.front, self._formula, self._explored = None, (), set()
        self._beams = Beam(), Beam()

    def ask(self, size_penalty: float) -> Requests:
        """Work on the formula that is best at this size penalty."""
        previous = self._formula
        if self.front is not None:
            self._formula = self.front.best(size_penalty, self.scope.max_literals).formula
        self._size_penalty = size_penalty
        self._turn += 1
        self._asked = Requests([*self._grow(), *self._vary()], self._table(previous))
        return self._asked

    def learn(
        self,
        histograms: NDArray[Any],
        patterns: Sequence[NDArray[Any]],
        objective_for: Callable[[int, NDArray[Any]], ClassObjective],
    ) -> None:
        """Take the sums for the last `ask`: histograms by clause, and patterns by group."""
        table, no_formula, *contexts = patterns
        if self.front is None:
            self.front = Front(
                objective_for(self.label, table.sum(axis=0)), self.scope.multiplicity
            )
        self.front.offer((), *no_formula[-2].tolist())
        self.front.offer_subsets(self._asked.table.covered, self._asked.table.clauses, table)
        groups, bins = self._asked.histograms, self.scope.bins
        starts = np.cumsum([len(group.clauses) for group in groups])[:-1]
        sizes, counts = (
            np.split(bins.rows_in(histograms), starts),
            np.split(bins.counts(histograms), starts),
        )
        varied: list[list[Extension]] = []
        for index, group in enumerate(groups):
            is_beam = index < len(self._beams)
            ranked = self._extend(
                self.front, group, contexts[index], sizes[index], counts[index], is_beam
            )
            if is_beam:
                self._beams[index].add(ranked)
            else:
                varied.append(ranked[GAIN])
        self._finds = self._choose_finds(varied)

    def _grow(self) -> Iterator[Group]:
        formula = self._formula
        worst = max(formula, key=lambda c: (self._false_alarms.get(c, 0), len(c)), default=None)
        contexts = formula, tuple(clause for clause in formula if clause != worst)
        widths = self.scope.breadth.widths[: self.scope.max_length - 1]
        for beam, covered in zip(self._beams, contexts, strict=True):
            beam.covered = covered
            clauses = beam.next_clauses(widths, partial(self._is_new, covered))
            yield self._group(covered, clauses)

    def _is_new(self, covered: Dnf, clause: Clause) -> bool:
        """The empty clause always is: it keeps a beam supplied with single conditions."""
        return not clause or (covered, clause) not in self._explored

    def _vary(self) -> Iterator[Group]:
        """Each clause, and each with one condition less, on the rows that the others leave."""
        room = self.scope.breadth.variations
        for clause in _rotated(self._formula, self._turn * 3):
            rest = tuple(other for other in self._formula if other != clause)
            shorter = [clause[:i] + clause[i + 1 :] for i in range(len(clause))]
            new = [c for c in (clause, *shorter) if (rest, c) not in self._explored]
            if new and room > 0:
                room -= len(new)
                yield self._group(rest, new)

    def _group(self, covered: Dnf, clauses: Sequence[Clause]) -> Group:
        self._explored.update((covered, clause) for clause in clauses)
        return Group(self.label, self.left_out, covered, tuple(clauses))

    def _table(self, previous: Dnf) -> Group:
        """A long formula keeps some clauses fixed, in turns, to leave room for new ones."""
        size = self.scope.breadth.table_clauses
        in_turn = _rotated(self._formula, self._turn * 3)
        free, fixed = in_turn[: size * 2 // 3], in_turn[size * 2 // 3 :]
        seeds, self._seeds = self._seeds[: size // 2], self._seeds[size // 2 :]
        offered = dict.fromkeys(
            [
                *free,
                *seeds,
                *growth.interleave(self._finds, [c for c in previous if c not in in_turn]),
            ]
        )
        usable = (c for c in offered if c not in fixed and self._is_allowed(c))
        return Group(self.label, self.left_out, fixed, tuple(islice(usable, size)))

    def _extend(
        self,
        front: Front,
        group: Group,
        context: NDArray[Any],
        own: NDArray[Any],
        counts: NDArray[Any],
        is_beam: bool,
    ) -> list[list[Extension]]:
        """Rank one group's extensions, and offer the formulas that they make to the front."""
        (open_hits, open_others), (won_hits, won_others) = context[:2].tolist()
        front.offer(group.covered, won_hits, won_others)
        for clause, (hits, false_alarms) in zip(group.clauses, own.tolist(), strict=True):
            if clause in self._formula:
                self._false_alarms[clause] = false_alarms
            if clause and not is_beam and self._is_allowed(clause):
                front.offer((*group.covered, clause), won_hits + hits, won_others + false_alarms)
        useful = (counts[:, 0] > 0) & (counts[:, 1] < own[:, 1:]) & self._is_usable
        extra = self.scope.multiplicity
        paid = [
            self._size_penalty * count_literals(f) + extra.total(*f)
            for f in ((*group.covered, c) for c in group.clauses)
        ]
        gains = front.objective.merit(won_hits + counts[:, 0], won_others + counts[:, 1])
        gains -= np.array(paid)[:, np.newaxis] + extra.by_condition
        rate = open_hits / max(open_hits + open_others, 1)
        ranked = []
        for marks in growth.rank_marks(counts, gains, rate) if is_beam else [gains]:
            marks = np.where(useful, marks, -np.inf)
            found = list(growth.best_extensions(group.clauses, counts, marks, self.scope.bins, 2))
            if is_beam:
                found += growth.best_extensions(
                    [()], counts[:1], marks[:1], self.scope.bins, self.scope.breadth.widths[0] * 2
                )
            allowed = (extension for _, extension in found if self._is_allowed(extension.clause))
            ranked.append(sorted(allowed, key=lambda extension: -extension.mark))
        for _, clause, hits, false_alarms in ranked[GAIN][:8]:
            front.offer((*group.covered, clause), won_hits + hits, won_others + false_alarms)
        return ranked

    def _choose_finds(self, varied: list[list[Extension]]) -> list[Clause]:
        fresh = [[e for e in group if e.clause not in self._formula] for group in varied]
        variations = [e.clause for e in sorted((g[0] for g in fresh if g), key=lambda e: -e.mark)]
        rest, redo = self._beams
        sources = [
            rest.best(GAIN),
            redo.best(PRECISION),
            rest.best(PRECISION),
            redo.best(GAIN),
            rest.best(SURPRISE),
        ]
        unlike = [_unlike(source) for source in sources]
        return list(dict.fromkeys(growth.interleave(variations, *unlike)))

    def _is_allowed(self, clause: Clause) -> bool:
        return 0 < len(clause) <= self.scope.max_length and self.scope.allows(
            Rule(clause, self.label)
        )


def _rotated(clauses: Dnf, steps: int) -> Dnf:
    cut = steps % max(len(clauses), 1)
    return clauses[cut:] + clauses[:cut]


def _unlike(clauses: Sequence[Clause]) -> list[Clause]:
    """The first few that share at most half of their columns with any before them."""
    kept: list[tuple[Clause, set[str]]] = []
    for clause in clauses[:60]:
        columns = {condition.column for condition in clause}
        if all(2 * len(columns & other) <= min(len(columns), len(other)) for _, other in kept):
            kept.append((clause, columns))
    return [clause for clause, _ in kept[:6]]
