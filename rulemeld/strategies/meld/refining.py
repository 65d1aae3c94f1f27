"""Move a finished list's cut points to round numbers between those of the vocabulary."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rulemeld.logic.formulas import Condition, tidy
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.sampling import Draw
from rulemeld.logic.spelling import name_key
from rulemeld.protocol.searching import Block, CountCells, Layout
from rulemeld.strategies.base import Task
from rulemeld.strategies.meld.objective import Merit, Objective

_FINER_CUTS = 40
_MOST_COUNTS = 2**19
_LEAST_GAIN = 0.3  # in merit: more than the best of a few tries gains by chance


class _Move(NamedTuple):
    """One condition of the rule at `position`, and the values to try, the narrowest first."""

    position: int
    condition: Condition
    values: list[float]


class Refinement:
    """One table for each cut point scores all its moves. Cut points from the settings stay."""

    def __init__(self, task: Task, rules: RuleList, draw: Draw) -> None:
        self._task, self._rules = task, rules
        classes = len(task.vocabulary.classes)
        self._moves = list(self._find_moves())
        tables = [self._layout(move, Block(0, classes)) for move in self._moves]
        fitting = np.cumsum([table.cells * classes for table in tables]) <= _MOST_COUNTS
        self.query = CountCells(
            order=tuple(range(classes)), draw=draw, tables=tuple(tables[: fitting.sum()])
        )

    def refined(self, counts: Counts, objective: Objective) -> RuleList:
        """Make each move that gains enough. They are too small to get in each other's way."""
        rules, classes = list(self._rules.rules), len(self.query.order)
        for move, layout in zip(self._moves, self.query.tables, strict=False):
            table, counts = np.split(counts, [layout.cells * classes])
            merits = self._merits(
                move, table.reshape(len(layout.axes[0]) + 1, -1, classes), objective
            )
            best = max(move.values, key=lambda value: (merits[value], _roundness(value)))
            clause, label = rules[move.position]
            moved = tidy(c._replace(value=best) if c == move.condition else c for c in clause)
            is_better = merits[best] > merits[float(move.condition.value or 0)] + _LEAST_GAIN
            if is_better and moved and self._task.constraints.allows(Rule(moved, label)):
                rules[move.position] = Rule(moved, label)
        return self._rules._replace(rules=tuple(rules))

    def _find_moves(self) -> Iterator[_Move]:
        columns = self._task.settings.columns.items()
        fixed = {name_key(name) for name, given in columns if given.cuts is not None}
        for position in range(len(self._task.constraints.pinned), len(self._rules.rules)):
            for condition in self._rules.rules[position].clause:
                feature = self._task.vocabulary.by_name[condition.column]
                is_free = feature.kind != "date" and name_key(feature.name) not in fixed
                if is_free and not feature.values and (values := _finer(condition, feature.cuts)):
                    yield _Move(position, condition, sorted(values, reverse=condition.op == ">"))

    def _layout(self, move: _Move, block: Block) -> Layout:
        """One axis has the earlier rules and this one's forms, the other the later rules."""
        clauses = self._rules.clauses
        rest = tuple(c for c in clauses[move.position] if c != move.condition)
        forms = [(*rest, move.condition._replace(value=value)) for value in move.values]
        return Layout(block, ((*clauses[: move.position], *forms), clauses[move.position + 1 :]))

    def _merits(self, move: _Move, table: Counts, objective: Objective) -> dict[float, float]:
        earlier, open_rows = table[: move.position].sum(axis=1), table[move.position :]
        members = table.sum(axis=(0, 1))
        merit, merits = Merit(members, objective.costs), {}
        for value, taken in zip(move.values, open_rows.cumsum(axis=0), strict=False):
            matches = np.vstack([earlier, taken.sum(axis=0), open_rows.sum(axis=0) - taken])
            confusion = self._rules.confusion(matches)
            merits[value] = merit(confusion.diagonal(), confusion.sum(axis=0))
        return merits


def _finer(condition: Condition, grid: Sequence[float]) -> set[float]:
    """Round numbers between the cut point's neighbours on the grid, and the cut point itself."""
    if condition.op not in (">", "<=") or len(grid) < 2 or condition.value not in grid:
        return set()
    padded = [2 * grid[0] - grid[1], *grid, 2 * grid[-1] - grid[-2]]
    low, cut, high = padded[grid.index(condition.value) :][:3]
    decimals = int(np.ceil(np.log10(_FINER_CUTS / (high - low))))
    steps = range(int(np.floor(low * 10.0**decimals)) + 1, int(np.ceil(high * 10.0**decimals)))
    stride = next(stride for stride in (1, 2, 5, 10) if len(steps) <= stride * (_FINER_CUTS + 1))
    return {cut, *(float(f"{step}e{-decimals}") for step in steps if step % stride == 0)}


def _roundness(value: float) -> int:
    return -len(f"{value:.15e}".partition("e")[0].rstrip("0"))
