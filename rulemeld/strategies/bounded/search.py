"""Spend the budget on a few tables, anneal rules on synthetic rows that fit them, and judge those.

The constants were chosen on seventeen tables, none of which its benchmark uses.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rulemeld.data.codebook import entry_for
from rulemeld.data.features import concepts_of
from rulemeld.logic.bins import bins_of
from rulemeld.logic.constraints import Constraints
from rulemeld.logic.metrics import Counts, Floats
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.scorecard import Form
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.progress import log
from rulemeld.protocol.noisy import Axes
from rulemeld.settings.run import Settings
from rulemeld.strategies.bounded import columns
from rulemeld.strategies.bounded.columns import Histogram, levels_of
from rulemeld.strategies.bounded.drafting import Drafter
from rulemeld.strategies.meld.chance import Chance

# Shares of the budget. If no number needs a scale, the others grow. The rest is for the evidence.
_SCALES, _COLUMNS, _JOINT = 0.08, 0.45, 0.14
_JOINT_TABLES = 3
_KEPT_COLUMNS = 8
_FEWEST_BINS, _MOST_BINS = 10, 24
_MANY_MISSING = 1 / 3
_SEEN = 2  # standard deviations, by which a class must stand above the noise to get rules
_CLEAR = 3  # standard deviations, by which a count or a finished list stands above the noise


class Noisy(NamedTuple):
    """Tables of `(cells, classes)`, and the standard deviation of each count's noise."""

    tables: list[Floats]
    sd: float

    def merging_from(self, cell: int) -> "Noisy":
        """Add up each table's cells from this one on. `sd` stays an upper bound."""
        merged = [np.vstack([table[:cell], table[cell:].sum(axis=0)]) for table in self.tables]
        return Noisy(merged, self.sd * (max(map(len, self.tables)) - cell) ** 0.5)


Measure = Callable[[Sequence[Axes], int, float], Noisy]
"""One exchange: these tables, by so many classes, for this share of the budget."""


class NoisySearch:
    """`left` is the share of the budget that it has not spent. `vocabulary` gains cut points."""

    def __init__(
        self, measure: Measure, declared: Vocabulary, settings: Settings, constraints: Constraints
    ) -> None:
        self.vocabulary, self.left = declared, 1.0
        self._measure, self._settings, self._constraints = measure, settings, constraints
        self._classes, self._whole = len(declared.classes), 1.0
        self._written = constraints.conditions

    def run(self) -> RuleList:
        """Return the rules. They are only the pinned ones if no column stands above the noise."""
        banned, rules = self._constraints.banned_columns, RuleList(self._constraints.pinned, 0)
        features = self._with_cuts([f for f in self.vocabulary.features if f.name not in banned])
        if not features:
            return rules
        noisy = self._ask([(levels_of(f),) for f in features], self._classes, _COLUMNS)
        histograms, is_seen = self._best_columns(features, noisy)
        if is_seen.sum() < 2 or not histograms:
            return rules
        kept = {h.feature.name: h.feature for h in histograms}
        self.vocabulary = replace(
            self.vocabulary,
            features=tuple(kept.get(f.name, f) for f in self.vocabulary.features),
            concepts=tuple(c for f in kept.values() for c in concepts_of(f, f.cuts)),
        )
        sd = noisy.sd * (_COLUMNS / len(features) / _JOINT) ** 0.5
        searched = self.vocabulary.only(kept)
        drafter = Drafter(searched, histograms, is_seen, sd, self._settings, self._constraints)
        for _ in range(_JOINT_TABLES):
            axes = drafter.table_for(rules := drafter.anneal(rules, is_draft=True))
            drafter.synthetic.fit(axes, self._ask([axes], self._classes, _JOINT).tables[0], sd)
        return drafter.anneal(rules, is_draft=False)

    def _ask(self, tables: Sequence[Axes], classes: int, share: float) -> Noisy:
        self.left -= share / self._whole
        return self._measure(tables, classes, share / self._whole)

    def _with_cuts(self, features: list[Feature]) -> list[Feature]:
        """Find where the numbers lie, and leave out those that cannot be found."""
        uncut = [
            columns.with_public_cuts(feature, entry_for(feature.name, self._settings.columns))
            for feature in features
            if feature.kind != "category" and not feature.cuts
        ]
        if not uncut:
            self._whole -= _SCALES
            return features
        noisy = self._ask([(levels_of(feature),) for feature in uncut], 1, _SCALES)
        rows = np.median([counts[counts > _CLEAR * noisy.sd].sum() for counts in noisy.tables])
        next_sd = noisy.sd * (_SCALES / len(uncut) * len(features) / _COLUMNS) ** 0.5
        bins = int(np.clip(rows / (next_sd * self._classes), _FEWEST_BINS, _MOST_BINS))
        spread = {}
        for own, counts in zip(uncut, noisy.tables, strict=True):
            cuts = columns.spread_cuts(own, counts[:, 0], noisy.sd, bins)
            written = (c.value for c in self._written if c.column == own.name)
            cuts |= {float(value) for value in written if value is not None}
            spread[own.name] = replace(own, cuts=tuple(sorted(cuts)))
        features = [spread.get(feature.name, feature) for feature in features]
        return [f for f in features if f.cuts or f.kind == "category"]

    def _best_columns(
        self, features: list[Feature], noisy: Noisy
    ) -> tuple[list[Histogram], Floats]:
        """Those that say most of the class, and which classes can be told from none."""
        weights = [1 / len(table) for table in noisy.tables]
        members = np.average([table.sum(axis=0) for table in noisy.tables], axis=0, weights=weights)
        histograms = [
            columns.denoised(feature, counts, noisy.sd, np.maximum(members, 1))
            for feature, counts in zip(features, noisy.tables, strict=True)
        ]
        needed = {condition.column for condition in self._written}
        gappy = [h.feature.name for h in histograms if self._is_gappy(h, needed)]
        if gappy:
            log.warning(
                "Left out %s, which many rows lack: that may tell the sites apart, and under an "
                "epsilon they cannot be compared. `keep = true` in the codebook keeps a column.",
                ", ".join(map(repr, gappy)),
            )
        histograms = [h for h in histograms if h.feature.name not in gappy]
        histograms.sort(key=lambda h: (h.feature.name not in needed, -h.gain))
        is_seen = members > _SEEN * noisy.sd / sum(weights) ** 0.5
        return histograms[: max(_KEPT_COLUMNS, len(needed))], is_seen

    def _is_gappy(self, histogram: Histogram, needed: Collection[str]) -> bool:
        name, counts = histogram.feature.name, histogram.counts
        is_kept = name in needed or entry_for(name, self._settings.columns).keep
        return (
            not is_kept
            and histogram.feature.has_missing
            and counts[-1].sum() > _MANY_MISSING * counts.sum()
        )


def matches_of(rules: Form, noisy: Floats) -> Counts:
    """Whole counts by (deciding rule, class), none below zero.

    Hits and misses each keep their noisy total: merely clipping would add rows to empty cells.
    """
    is_hit = rules.outcomes[:, np.newaxis] == np.arange(noisy.shape[1])
    matches = np.zeros(noisy.shape, np.int64)
    for cells in (is_hit, ~is_hit):
        running = columns.nearest_counts(noisy[cells], noisy[cells].sum()).cumsum()
        matches[cells] = np.diff(np.rint(running), prepend=0)
    return matches


def corrected(
    rules: RuleList, noisy: Noisy, costs: Floats | None, constraints: Constraints
) -> RuleList:
    """Give a line another class where the real rows clearly overrule the synthetic ones.

    Without costs, that class must lead both in rows and in the share of its own rows.
    """
    counts, outcomes = noisy.tables[0], rules.outcomes
    members = np.maximum(counts.sum(axis=0), noisy.sd)
    worths = [np.ones(len(members)), 1 / members] if costs is None else [costs]
    for line in range(len(constraints.pinned), len(outcomes)):
        best, given = int((counts[line] * worths[0]).argmax()), outcomes[line]
        leads = (
            counts[line, best] * own[best] - counts[line, given] * own[given]
            > _SEEN * noisy.sd * np.hypot(own[best], own[given])
            for own in worths
        )
        is_last = line == len(rules.rules)
        if all(leads) and (is_last or constraints.allows(Rule(rules.clauses[line], best))):
            outcomes[line] = best
    *labels, otherwise = outcomes.tolist()
    while len(labels) > len(constraints.pinned) and labels[-1] == otherwise:
        labels.pop()
    return RuleList(tuple(map(Rule, rules.clauses, labels)), otherwise)


def stands_out(rules: RuleList, pinned: int, noisy: Noisy, vocabulary: Vocabulary) -> bool:
    """Whether the rules after the pinned ones beat both the noise and a search's luck."""
    found = rules._replace(rules=rules.rules[pinned:])
    counts = noisy.tables[0][pinned:]
    matches, classes = matches_of(found, counts), counts.shape[1]
    if not found.rules or not (rows := int(matches.sum())):
        return False
    # The hits beyond those of guessing, as a sum of counts: Cohen's kappa without its divisor.
    by_class, confusion = matches.sum(axis=0) / rows, found.confusion(matches)
    by_answer = confusion.sum(axis=0) / rows
    is_hit = found.outcomes[:, np.newaxis] == np.arange(classes)
    weights = is_hit - by_class[found.outcomes, np.newaxis] - by_answer + by_class @ by_answer
    variance = (weights**2 * (noisy.sd**2 + matches)).sum()
    if (weights * counts).sum() <= _CLEAR * variance**0.5:
        return False
    return Chance(bins_of(vocabulary), rows, classes).is_beaten(found.rules, matches)
