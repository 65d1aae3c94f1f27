"""Spend the budget on a few tables, and anneal the rules on synthetic rows that fit them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rulemeld.data.codebook import entry_for
from rulemeld.data.features import concepts_of
from rulemeld.logic.bins import bins_of
from rulemeld.logic.rules import Constraints, RuleList
from rulemeld.logic.sampling import generator
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.protocol.noisy import Axes, cells_of
from rulemeld.protocol.searching import Block
from rulemeld.settings.run import Settings
from rulemeld.strategies.bounded import columns
from rulemeld.strategies.bounded.columns import Floats, Histogram, levels_of
from rulemeld.strategies.bounded.synthetic import Synthetic
from rulemeld.strategies.meld.annealing import Annealer
from rulemeld.strategies.meld.blocks import Lines, Scope
from rulemeld.strategies.meld.chance import Chance
from rulemeld.strategies.meld.drafts import Scorer
from rulemeld.strategies.meld.objective import SIZE_PENALTY, Objective
from rulemeld.strategies.meld.tables import Cells, Plan

# Shares of the budget. What a step does not need goes to the later ones.
SCALES, COLUMNS, SECOND, JOINT, EVIDENCE = 0.08, 0.33, 0.0, (0.18, 0.18, 0.18), 0.05
KEPT = 10
BINS = 6, 24
CELLS = 0.5, 16, 1024
DEFLATE = 1.0
PRICE = 0.4
DRAFT = 0.5
EFFORT = 15
FIRST_GREEDY = 1
ONE_WAY = 0
MEASURED = 1
MOST_ROWS = 2000
LENIENCY = 10
CAP = 4
RARE = 2


class Noisy(NamedTuple):
    """Tables of `(cells, classes)`, and the standard deviation of each count's noise."""

    tables: list[Floats]
    sd: float

    def merging_from(self, cell: int) -> "Noisy":
        """Add up each table's cells from this one on. `sd` stays an upper bound."""
        merged = [np.vstack([own[:cell], own[cell:].sum(axis=0)]) for own in self.tables]
        return Noisy(merged, self.sd * (max(map(len, self.tables)) - cell) ** 0.5)


Measure = Callable[[Sequence[Axes], int, float], Noisy]
"""One exchange: these tables, by so many classes, for this share of the budget."""


class Search:
    """`left` is the share of the budget that it has not spent. `vocabulary` gains cut points."""

    def __init__(
        self, measure: Measure, declared: Vocabulary, settings: Settings, constraints: Constraints
    ) -> None:
        self.vocabulary, self.left = declared, 1.0
        self._measure, self._settings, self._constraints = measure, settings, constraints
        self._classes, self._planned = len(declared.classes), 1.0
        self._rng = generator(settings.seed, "bounded")
        self._written = [c for own in constraints.pinned + constraints.offered for c in own.clause]

    def run(self) -> RuleList:
        """Return the rules. They are only the pinned ones if no column stands above the noise."""
        features = [
            own
            for own in self.vocabulary.features
            if own.name not in self._constraints.banned_columns
        ]
        features = self._with_cuts(features)
        histograms, noisy = self._look(features) if features else ([], None)
        if not histograms or noisy is None:
            return RuleList(self._constraints.pinned, 0)
        features = [own.feature for own in histograms]
        concepts = tuple(c for own in features for c in concepts_of(own, own.cuts))
        searched = replace(self.vocabulary, features=tuple(features), concepts=concepts)
        found = {own.name: own for own in features}
        self.vocabulary = replace(
            searched, features=tuple(found.get(own.name, own) for own in self.vocabulary.features)
        )
        self._searched = searched
        self._synthetic = synthetic = Synthetic(histograms, self._members, self._rng)
        for own in histograms if ONE_WAY else ():
            synthetic.add((levels_of(own.feature),), own.counts, noisy.sd)
        self._literals = list(dict.fromkeys([*bins_of(searched).conditions, *self._written]))
        self._truth = synthetic.rows.truths(self._literals)
        rules, self._measured = RuleList(self._constraints.pinned, 0), set()
        for step, share in enumerate(JOINT):
            sd = noisy.sd * (self._last / share / len(noisy.tables)) ** 0.5
            if step >= FIRST_GREEDY:
                rules = self._anneal(rules, sd, DRAFT)
            plan = self._plan(rules, sd)
            noisy = self._ask([plan.axes], self._classes, share)
            synthetic.add(plan.axes, noisy.tables[0], noisy.sd)
            synthetic.fit()
        return self._anneal(rules, noisy.sd, 1)

    def _ask(self, tables: Sequence[Axes], classes: int, share: float) -> Noisy:
        spent = self.left * share / self._planned
        self.left, self._planned, self._last = self.left - spent, self._planned - share, share
        return self._measure(tables, classes, spent)

    def _with_cuts(self, features: list[Feature]) -> list[Feature]:
        """Find where the numbers lie, and leave out those that cannot be found."""
        entries = self._settings.columns
        open_ones = [
            columns.with_public_cuts(own, entry_for(own.name, entries))
            for own in features
            if own.kind != "category" and not own.cuts
        ]
        if not open_ones:
            self._planned -= SCALES
            return features
        noisy = self._ask([(levels_of(own),) for own in open_ones], 1, SCALES)
        rows = np.median([own[own > 3 * noisy.sd].sum() for own in noisy.tables])
        sd = noisy.sd * (SCALES / len(open_ones) * len(features) / COLUMNS) ** 0.5
        bins = int(np.clip(rows / (sd * self._classes), *BINS))
        spread = {
            own.name: columns.with_spread_cuts(own, counts[:, 0], noisy.sd, bins)
            for own, counts in zip(open_ones, noisy.tables, strict=True)
        }
        for name, _, value in self._written:
            if name in spread and value is not None:
                spread[name] = replace(
                    spread[name], cuts=tuple(sorted({*spread[name].cuts, float(value)}))
                )
        features = [spread.get(own.name, own) for own in features]
        return [own for own in features if own.cuts or own.kind == "category"]

    def _look(self, features: list[Feature]) -> tuple[list[Histogram], Noisy]:
        """Count each column by class, and keep the best."""
        noisy = self._ask([(levels_of(own),) for own in features], self._classes, COLUMNS)
        weights = [1 / len(own) for own in noisy.tables]
        members = np.average([own.sum(axis=0) for own in noisy.tables], axis=0, weights=weights)
        self._members = np.maximum(members, 1)
        self._is_seen = members > RARE * noisy.sd / sum(weights) ** 0.5
        histograms = [
            columns.denoised(own, counts, noisy.sd, self._members)
            for own, counts in zip(features, noisy.tables, strict=True)
        ]
        needed = {condition.column for condition in self._written}
        histograms.sort(key=lambda own: (own.feature.name not in needed, -own.gain))
        return histograms[: max(KEPT, len(needed))], noisy

    def _plan(self, rules: RuleList, sd: float) -> Plan:
        """The draft's cuts, and then those that say most about the class, while the table has room."""
        synthetic, classes = self._synthetic, self._classes
        most = np.clip(CELLS[0] * self._members.sum() / (sd * classes), *CELLS[1:])
        plan = Plan(self._searched, self._constraints.pinned)
        for condition in (c for rule in rules.rules[len(plan.frozen) :] for c in rule.clause):
            if (wider := plan.adding([condition])).size <= max(4 * most, 4096 / classes):
                plan = wider
        labels = synthetic.rows.labels
        weights = synthetic.weights / np.bincount(labels, synthetic.weights)[labels]
        while plan.size * 1.5 <= most:
            cells = np.unique(cells_of(synthetic.rows, plan.axes), return_inverse=True)[1]
            places, size = cells * classes + labels, (cells.max() + 1) * classes
            whole = np.bincount(places, weights, size).reshape(-1, classes)
            gains = []
            for truth in self._truth:
                inside = np.bincount(places, weights * truth, size).reshape(-1, classes)
                gains.append(_purity(inside) + _purity(whole - inside))
            wider = plan.adding([self._literals[np.argmax(gains)]])
            if wider.size == plan.size:
                break
            plan = wider
        self._measured |= {c for own in plan.columns.values() for c in own.literals}
        return plan

    def _anneal(self, start: RuleList, sd: float, price: float) -> RuleList:
        settings, synthetic, classes = self._settings, self._synthetic, self._classes
        rows = self._members.sum()
        # Noise makes the rows worth fewer, and so a literal dearer.
        weights = synthetic.weights / (1 + DEFLATE * classes * sd**2 / rows + rows / MOST_ROWS)
        weights = weights * self._is_seen[synthetic.rows.labels]
        members = np.bincount(synthetic.rows.labels, weights)
        scope = Scope(
            self._searched,
            Objective.of(settings, self._searched),
            self._constraints,
            Chance(bins_of(self._searched), max(int(members.sum()), 1), classes),
            order=tuple(np.argsort(members, kind="stable").tolist()),
            members=members,
            scale=np.ones(classes),
            blocks=1,
            max_length=settings.meld.max_rule_length,
            max_literals=settings.max_literals
            or max(12, CAP * classes) + self._constraints.pinned_literals,
            seed=settings.seed,
        )
        lines = Lines(scope, Block(0, classes))
        chosen = [
            i
            for i, c in enumerate(self._literals)
            if price < 1
            or not MEASURED
            or c in self._measured
            or c in self._written
            or any(c in r.clause for r in start.rules)
        ]
        pinned = synthetic.rows.first_match([rule.clause for rule in lines.pinned])
        truth = np.vstack(
            [self._truth[chosen], np.arange(len(lines.pinned))[:, np.newaxis] == pinned]
        )
        _, first, cells = np.unique(
            np.packbits(truth, axis=0), axis=1, return_index=True, return_inverse=True
        )
        counts = np.zeros((len(first), classes))
        np.add.at(counts, (cells.ravel(), np.argsort(scope.order)[synthetic.rows.labels]), weights)
        literals = tuple(self._literals[i] for i in chosen)
        scorer = Scorer(
            Cells(counts, literals, lines.pinned, truth[:, first]),
            lines,
            PRICE * price * SIZE_PENALTY,
            LENIENCY,
        )
        inward = RuleList(tuple(map(lines.inward, start.rules)), lines.defaults[0])
        draft = scorer.draft(inward)
        for rule in map(lines.inward, self._constraints.offered):
            draft = scorer.offer(draft, scorer.draft_rule(rule))
        found = lines.outward(
            scorer.rules(Annealer(scorer, self._rng).anneal(draft, EFFORT * (classes - 1)))
        )
        return found._replace(rules=(*self._constraints.pinned, *found.rules))


def _purity(counts: Floats) -> float:
    return float(((counts**2).sum(axis=1) / (counts.sum(axis=1) + 1e-12)).sum())
