"""A site's tallies for meld's search."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rulemeld.learners.base import BriefedSite, Handlers
from rulemeld.logic import folds
from rulemeld.logic.bins import Bins, bins_of
from rulemeld.logic.metrics import cross_count
from rulemeld.logic.rows import Rows, pack, unpack
from rulemeld.protocol.payloads import Counted
from rulemeld.protocol.searching import (
    CountBins,
    CountBuckets,
    CountHeldOut,
    CountPatterns,
    Group,
    SearchTally,
)
from rulemeld.sites.histograms import count_histograms
from rulemeld.sites.scoring import match_counts, split


class _SearchRows:
    """The rows that a search sees, with their folds and bins."""

    def __init__(self, rows: Rows, fold_of_row: NDArray[np.intp], bins: Bins) -> None:
        self.rows = rows
        self.bins = bins
        self._outside = [pack(fold_of_row != fold) for fold in range(folds.FOLDS)]

    @cached_property
    def located(self) -> NDArray[np.integer]:
        return self.bins.locate(self.rows.table)

    def divide(self, question: SearchTally) -> Iterator[tuple[Group, int, int, int]]:
        """Yield each group with its open rows, those its class has, and those pinned elsewhere."""
        rows, pinned = self.rows, 0
        pinned_to: dict[int, int] = {}
        for rule in question.pinned:
            decided = rows.matching(rule.clause) & ~pinned
            pinned_to[rule.label] = pinned_to.get(rule.label, 0) | decided
            pinned |= decided
        for group in question.groups:
            seen = rows.everything if group.left_out is None else self._outside[group.left_out]
            lost = seen & (pinned ^ pinned_to.get(group.label, 0))
            won = (seen ^ lost) & (pinned | rows.matching_any(group.covered))
            yield group, seen ^ lost ^ won, won, lost


def _hashes(site: BriefedSite) -> NDArray[np.uint64]:
    rows = site.rows("train")
    return rows.derive("hashes", lambda: folds.hash_rows(rows, site.brief.settings.seed))


def _search_rows(site: BriefedSite, draw: folds.Draw) -> _SearchRows:
    def compute() -> _SearchRows:
        rows, hashes = site.rows("train"), _hashes(site)
        if draw.sample:
            kept = np.flatnonzero(folds.buckets(hashes) < np.array(draw.sample)[rows.labels])
            rows, hashes = rows.take(kept), hashes[kept]
        return _SearchRows(rows, draw.folds(hashes), bins_of(site.brief.agreed))

    return site.rows("train").derive(("search", draw), compute)


def _count_bins(site: BriefedSite, question: CountBins) -> Counted:
    search = _search_rows(site, question.draw)
    rows = search.rows
    row_sets = []
    for group, still_open, _, _ in search.divide(question):
        for clause in group.clauses:
            matching = rows.matching(clause) & still_open
            own = matching & rows.of_class[group.label]
            row_sets += [own, matching ^ own]
    histograms = count_histograms(row_sets, search.located, search.bins.size)
    return Counted(arrays={"counts": histograms.reshape(-1, 2, search.bins.size)})


def _count_patterns(site: BriefedSite, question: CountPatterns) -> Counted:
    search = _search_rows(site, question.draw)
    rows = search.rows
    counts = np.zeros(question.shape(site.brief), np.int32)
    start = 0
    for group, still_open, won, lost in search.divide(question):
        members, patterns = rows.of_class[group.label], 2 ** len(group.clauses)
        closed = [(patterns, won), (patterns + 1, lost)]
        if group.clauses:
            truth = unpack([still_open, *map(rows.matching, group.clauses)], rows.size)
            pattern = np.zeros(rows.size, np.uint16)
            for digit, matches in enumerate(truth[1:]):
                pattern |= matches * np.uint16(1 << digit)
            is_other = rows.labels[truth[0]] != group.label
            counts[start : start + patterns] = cross_count(
                pattern[truth[0]], is_other, (patterns, 2)
            )
        else:
            closed.append((0, still_open))
        for line, bits in closed:
            if bits:
                counts[start + line] = split(bits, members)
        start += patterns + 2
    return Counted.of(counts)


def _count_buckets(site: BriefedSite, question: CountBuckets) -> Counted:
    labels, shape = site.rows("train").labels, (site.rows("train").classes, folds.BUCKETS)
    return Counted.of(cross_count(labels, folds.buckets(_hashes(site)), shape))


def _count_held_out(site: BriefedSite, question: CountHeldOut) -> Counted:
    rows = site.rows("train")

    def counts(fold: int) -> NDArray[np.int64]:
        held = rows.derive(
            ("fold", fold, question.draw),
            lambda: rows.take(question.draw.folds(_hashes(site)) == fold),
        )
        return match_counts(held, question.ordered)

    shared = counts(folds.EVERY_FOLD) if question.draw.repeated else 0
    return Counted.of(folds.FOLDS * counts(question.fold) + shared)


HANDLERS: Handlers = {
    CountBins: _count_bins,
    CountPatterns: _count_patterns,
    CountBuckets: _count_buckets,
    CountHeldOut: _count_held_out,
}
