"""A site's answers in meld's search. Most of the work is counting the bins of many sets of rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rulemeld.learners.base import Handlers, Site
from rulemeld.logic import sampling
from rulemeld.logic.bins import Bins, bins_of
from rulemeld.logic.metrics import cross_count
from rulemeld.logic.rules import Rows, pack, split, unpack
from rulemeld.protocol.queries import Counted
from rulemeld.protocol.searching import (
    CountBins,
    CountBuckets,
    CountHeldOut,
    CountPatterns,
    Group,
    SearchQuery,
)
from rulemeld.runtime.tuning import one_thread


class _SearchRows:
    """The rows that a search sees, with their folds and bins."""

    def __init__(self, rows: Rows, fold_of_row: NDArray[np.intp], bins: Bins) -> None:
        self.rows = rows
        self.bins = bins
        self._outside = [pack(fold_of_row != fold) for fold in range(sampling.FOLDS)]

    @cached_property
    def located(self) -> NDArray[np.integer]:
        return self.bins.locate(self.rows.table)

    def divide(self, query: SearchQuery) -> Iterator[tuple[Group, int, int, int]]:
        """Yield each group with its open rows, those its class has, and those pinned elsewhere."""
        rows, pinned = self.rows, 0
        pinned_to: dict[int, int] = {}
        for rule in query.pinned:
            decided = rows.matching(rule.clause) & ~pinned
            pinned_to[rule.label] = pinned_to.get(rule.label, 0) | decided
            pinned |= decided
        for group in query.groups:
            seen = rows.everything if group.left_out is None else self._outside[group.left_out]
            lost = seen & (pinned ^ pinned_to.get(group.label, 0))
            won = (seen ^ lost) & (pinned | rows.matching_any(group.covered))
            yield group, seen ^ lost ^ won, won, lost


def _hashes(site: Site) -> NDArray[np.uint64]:
    rows = site.rows("train")
    return rows.derive("hashes", lambda: sampling.hash_rows(rows, site.config.settings.seed))


def _search_rows(site: Site, draw: sampling.Draw) -> _SearchRows:
    def compute() -> _SearchRows:
        rows, hashes = site.rows("train"), _hashes(site)
        if draw.sample:
            kept = np.flatnonzero(sampling.buckets(hashes) < np.array(draw.sample)[rows.labels])
            rows, hashes = rows.take(kept), hashes[kept]
        return _SearchRows(rows, draw.folds(hashes), bins_of(site.config.agreed))

    return site.rows("train").derive(("search", draw), compute)


def _count_bins(site: Site, query: CountBins) -> Counted:
    search = _search_rows(site, query.draw)
    rows = search.rows
    row_sets = []
    for group, still_open, _, _ in search.divide(query):
        for clause in group.clauses:
            matching = rows.matching(clause) & still_open
            own = matching & rows.of_class[group.label]
            row_sets += [own, matching ^ own]
    histograms = count_histograms(row_sets, search.located, search.bins.size)
    return Counted(arrays={"counts": histograms.reshape(-1, 2, search.bins.size)})


def _count_patterns(site: Site, query: CountPatterns) -> Counted:
    search = _search_rows(site, query.draw)
    rows = search.rows
    counts = np.zeros(query.shape(site.config), np.int32)
    start = 0
    for group, still_open, won, lost in search.divide(query):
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


def _count_buckets(site: Site, query: CountBuckets) -> Counted:
    labels, shape = site.rows("train").labels, (site.rows("train").classes, sampling.BUCKETS)
    return Counted.of(cross_count(labels, sampling.buckets(_hashes(site)), shape))


def _count_held_out(site: Site, query: CountHeldOut) -> Counted:
    rows = site.rows("train")

    def counts(fold: int) -> NDArray[np.int64]:
        held = rows.derive(
            ("fold", fold, query.draw),
            lambda: rows.take(query.draw.folds(_hashes(site)) == fold),
        )
        return held.count_matches(query.ordered)

    shared = counts(sampling.EVERY_FOLD) if query.draw.repeated else 0
    return Counted.of(sampling.FOLDS * counts(query.fold) + shared)


HANDLERS: Handlers = {
    CountBins: _count_bins,
    CountPatterns: _count_patterns,
    CountBuckets: _count_buckets,
    CountHeldOut: _count_held_out,
}


Integers = NDArray[np.integer]
Batches = Iterator[tuple[list[int], NDArray[np.number]]]

_CELLS_PER_PASS = 2**17  # small enough to stay in the processor's cache
_PRODUCTS_PER_COUNT = 64  # about so many steps of a matrix product take as long as one count
_LARGEST_MATRIX = 2**22  # which also keeps every sum exact in float32
_FEWEST_FOR_A_MATRIX = 64


def count_histograms(row_sets: Sequence[int], located: Integers, bins: int) -> Integers:
    """Return `(row sets, bins)`. `located` is each cell's bin or `bins`, `(rows, columns)`."""
    rows, columns = located.shape
    narrow = np.uint8 if rows < 2**8 else np.uint16 if rows < 2**16 else np.int32
    histograms = np.zeros((len(row_sets), bins), narrow)
    line_of = {bits: line for line, bits in enumerate(row_sets) if bits}
    break_even = rows * bins / (columns * _PRODUCTS_PER_COUNT)
    large = [bits for bits in line_of if bits.bit_count() > break_even]
    small = [bits for bits in line_of if bits.bit_count() <= break_even]
    if rows * bins > _LARGEST_MATRIX or len(large) < _FEWEST_FOR_A_MATRIX:
        large, small = [], list(line_of)
    for count, sets in ((_by_product, large), (_cell_by_cell, small)):
        for batch, counted in count(sets, located, bins) if sets else ():
            histograms[[line_of[bits] for bits in batch]] = counted[:, :bins]
    return histograms[[line_of.get(bits, line) for line, bits in enumerate(row_sets)]]


def _by_product(row_sets: list[int], located: Integers, bins: int) -> Batches:
    rows = len(located)
    in_bin = np.zeros((rows, bins + 1), np.float32)
    np.put_along_axis(in_bin, located.astype(np.intp), 1, axis=1)
    size = max(_CELLS_PER_PASS // rows, _FEWEST_FOR_A_MATRIX)
    with one_thread():
        for start in range(0, len(row_sets), size):
            batch = row_sets[start : start + size]
            yield batch, unpack(batch, rows).astype(np.float32) @ in_bin


def _cell_by_cell(row_sets: list[int], located: Integers, bins: int) -> Batches:
    """Many small sets share one pass."""
    rows, columns = located.shape
    work = np.cumsum([bits.bit_count() * columns + bins + rows for bits in row_sets])
    starts = np.flatnonzero(np.diff(work // _CELLS_PER_PASS, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(row_sets)], strict=True):
        batch = row_sets[start:stop]
        which, members = np.divmod(np.flatnonzero(unpack(batch, rows)), rows)
        cells = located.take(members, axis=0).astype(np.intp)
        if len(batch) > 1:
            cells += (which * (bins + 1))[:, np.newaxis]
        counted = np.bincount(cells.ravel(), minlength=len(batch) * (bins + 1))
        yield batch, counted.reshape(len(batch), -1)
