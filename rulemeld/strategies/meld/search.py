"""The class searches in lockstep, so that all classes and folds share each exchange.

One set of searches sees all training rows and gives the rules. The others each leave out a fold,
on which their rules are later scored to choose the size.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import Constraints, Rule, RuleList
from rulemeld.logic.sampling import BUCKETS, FOLDS, Draw
from rulemeld.protocol.queries import SumQuery
from rulemeld.protocol.searching import CountBins, CountPatterns
from rulemeld.strategies.meld.assembly import add_backups, assemble
from rulemeld.strategies.meld.class_search import ClassSearch, Scope
from rulemeld.strategies.meld.objective import ClassObjective, Objective


class Search:
    """`buckets` counts the rows by class and hash bucket."""

    def __init__(
        self,
        scope: Scope,
        objective: Objective,
        constraints: Constraints,
        seeds: Sequence[Rule],
        folds: int,
        buckets: Counts,
    ) -> None:
        self.folds = range(min(folds, FOLDS))
        self._scope = scope
        self._objective = objective
        self._constraints = constraints
        self._class_rows = buckets.sum(axis=1)
        self.draw = Draw.plan(buckets)
        self._views: dict[int | None, list[ClassSearch]] = {
            # Seeds were learned from all rows, so a fold's held-out score is a little optimistic.
            left_out: [
                ClassSearch(label, left_out, scope, [r.clause for r in seeds if r.label == label])
                for label in range(len(buckets))
            ]
            for left_out in (None, *self.folds)
        }
        self._searches = [search for view in self._views.values() for search in view]
        self._backups: dict[int | None, list[ClassSearch]] = {}

    @property
    def has_backups(self) -> bool:
        """Whether second formulas are being searched for."""
        return bool(self._backups)

    def start_backups(self, size_penalty: float) -> None:
        """From now on, also search for a second formula for each class, on other columns.

        With many classes, a row that one odd cell keeps from its rule falls to `otherwise`, which
        is nearly always wrong. Such rows are too few to learn from, but a rule that describes the
        whole class in other terms catches them.
        """
        for left_out, view in self._views.items():
            used = [
                search.front.best(size_penalty).formula if search.front else () for search in view
            ]
            self._backups[left_out] = [
                ClassSearch(
                    label,
                    left_out,
                    self._scope,
                    avoided={c.column for clause in formula for c in clause},
                )
                for label, formula in enumerate(used)
            ]
            self._searches += self._backups[left_out]

    def ask(self, size_penalty: float, without: tuple[str, ...]) -> list[SumQuery]:
        """Return the next exchange's sum queries, which leave out the sites in `without`."""
        self._requests = [search.ask(size_penalty) for search in self._searches]
        shared: dict[str, Any] = {
            "pinned": self._constraints.pinned,
            "draw": self.draw,
            "without": without,
        }
        histograms = tuple(group for asked in self._requests for group in asked.histograms)
        patterns = tuple(group for asked in self._requests for group in asked.patterns)
        # The groups are the server's own, and checking them all again would take long.
        return [
            CountBins.model_construct(groups=histograms, **shared),
            CountPatterns.model_construct(groups=patterns, **shared),
        ]

    def learn(self, histograms: Counts, patterns: Counts) -> None:
        """Hand each search its part of the sums."""
        groups = [group for asked in self._requests for group in asked.patterns]
        tables = iter(np.split(patterns, np.cumsum([2 ** len(g.clauses) + 2 for g in groups])))
        parts = zip(self._searches, self._requests, self._by_search(histograms), strict=True)
        for search, asked, own in parts:
            scale = self._scale(search.label)
            own_tables = [next(tables) * scale for _ in asked.patterns]
            search.learn(own * scale[:, np.newaxis], own_tables, self._class_objective)

    def start_over(self) -> None:
        """Keep the clauses but forget all else, since other rows count from now on."""
        for search in self._searches:
            search.start_over()

    def forget_scores(self) -> None:
        """Forget the scores alone."""
        for search in self._searches:
            search.front = None

    def first_histograms(self, histograms: Counts) -> Counts:
        """From the first exchange's sums, each class's histograms of all rows."""
        return np.array([own[0] for own in self._by_search(histograms)[: len(self._class_rows)]])

    def _by_search(self, histograms: Counts) -> list[Counts]:
        lines = [sum(len(group.clauses) for group in asked.histograms) for asked in self._requests]
        return np.split(histograms, np.cumsum(lines)[:-1])

    def rules(
        self,
        size_penalty: float,
        most_literals: float,
        with_backups: bool = False,
        left_out: int | None = None,
    ) -> RuleList:
        """Assemble the best list so far, of the main search or of the one without a fold."""
        fronts = [search.front for search in self._views[left_out] if search.front]
        rules = assemble(fronts, self._constraints, size_penalty, most_literals)
        if with_backups:
            backups = [search.front for search in self._backups[left_out] if search.front]
            rules = add_backups(rules, backups, size_penalty, most_literals)
        return rules

    def _scale(self, label: int) -> NDArray[np.float64]:
        """What one sampled row of the class, and of the others, stands for."""
        if not self.draw.sample:
            return np.ones(2)
        seen = self._class_rows * np.array(self.draw.sample) / BUCKETS
        others = (self._class_rows.sum() - self._class_rows[label]) / (seen.sum() - seen[label])
        return np.array([BUCKETS / self.draw.sample[label], others])

    def _class_objective(self, label: int, rows: NDArray[Any]) -> ClassObjective:
        costs, cost = self._objective.costs, None
        if costs is not None:
            others = np.arange(len(costs)) != label
            cost = float(
                np.average(costs[others], weights=self._class_rows[others] + 1e-9) / costs[label]
            )
        return ClassObjective(float(rows[0]), float(rows[1]), len(self._class_rows) == 2, cost)
