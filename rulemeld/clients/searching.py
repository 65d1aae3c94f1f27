"""A site's answers in meld's search: histograms of many sets of rows, and joint tables."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, reduce
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from rulemeld.clients.histograms import count_histograms
from rulemeld.learners.base import Handlers, Site
from rulemeld.logic import association, sampling
from rulemeld.logic.bins import Bins, bins_of
from rulemeld.logic.formulas import Clause
from rulemeld.logic.logistic import risk_of
from rulemeld.logic.metrics import cross_count
from rulemeld.logic.rows import Rows, pack
from rulemeld.logic.scorecard import count_rows, firing
from rulemeld.protocol.queries import Counted
from rulemeld.protocol.searching import (
    RESIDUAL_UNIT,
    Axis,
    Block,
    CheckLabels,
    CountBins,
    CountBuckets,
    CountCells,
    CountHeldOut,
    CountRepeats,
    CountSquares,
    LabelFit,
    Logit,
    SearchQuery,
)

_KEPT_MASKS = 256
_WHOLE_SITE = 100  # rows, from which on a site's mix of classes counts as much as any other's


class _Sample:
    """The rows that a search works on, with what it needs of them again and again."""

    def __init__(self, rows: Rows, hashes: NDArray[np.uint64], bins: Bins) -> None:
        self.rows, self.hashes, self.bins = rows, hashes, bins
        self.fails = lru_cache(_KEPT_MASKS)(self._fails)

    @cached_property
    def located(self) -> NDArray[np.integer]:
        return self.bins.locate(self.rows.table)

    def positions(self, query: SearchQuery) -> NDArray[np.intp]:
        """Each row's class by its position in the query's order, or -1 if the row is hidden."""

        def compute() -> NDArray[np.intp]:
            found = np.argsort(query.order)[self.rows.labels]
            if query.draw.hides:
                found[query.draw.is_held_out(self.hashes)] = -1
            return found

        return self.rows.derive(("positions", query.order, query.draw), compute)

    def lines(self, query: SearchQuery, block: Block) -> list[int]:
        """The set of rows on each of a block's lines."""

        def compute() -> list[int]:
            lines = block.line_of(self.positions(query))
            return [pack(lines == line) for line in range(block.lines(len(query.order)))]

        return self.rows.derive(("lines", query.order, query.draw, block), compute)

    def cells(self, axes: Sequence[Axis]) -> NDArray[np.int32]:
        """Each row's cell in a joint table: `(rows,)`."""
        cells = np.zeros(self.rows.size, np.int32)
        for axis in axes:
            cells *= len(axis) + 1
            for is_undecided in accumulate(map(self.fails, axis), np.logical_and):
                cells += is_undecided
        return cells

    def _fails(self, clause: Clause) -> NDArray[np.bool_]:
        if len(clause) == 1:
            return ~clause[0].holds(self.rows.table.columns[clause[0].column])
        parts = (self.fails((condition,)) for condition in clause)
        return reduce(np.logical_or, parts, np.zeros(self.rows.size, np.bool_))


def _hashes(site: Site) -> NDArray[np.uint64]:
    rows, config = site.rows("train"), site.config

    def compute() -> NDArray[np.uint64]:
        if site.data.group:
            return sampling.rekeyed(site.data.train.keys, "folds")
        return sampling.hash_rows(rows, config.agreed, config.settings.seed)

    return rows.derive("hashes", compute)


def _weights(
    site: Site, draw: sampling.Draw, order: Sequence[int], block: Block
) -> NDArray[np.intp]:
    """What a row on each of a block's lines counts for. Classes that share one get their mean."""
    if not draw.mix:
        return np.ones(block.lines(len(order)), np.intp)
    members = site.rows("train").count_matches(())[0]
    lines = np.arange(block.lines(len(order)))[:, np.newaxis]
    on_line = (block.line_of(np.argsort(order)) == lines) * members
    means = on_line @ draw.weights(members) / np.maximum(on_line.sum(axis=1), 1)
    return np.rint(means).astype(np.intp)


def _sample(site: Site, draw: sampling.Draw) -> _Sample:
    def compute() -> _Sample:
        rows, hashes = site.rows("train"), _hashes(site)
        if draw.sample:
            kept = np.flatnonzero(draw.is_sampled(hashes, rows.labels))
            rows, hashes = rows.take(kept), hashes[kept]
        return _Sample(rows, hashes, bins_of(site.config.agreed))

    return site.rows("train").derive(("sample", draw.sample), compute)


def _count_bins(site: Site, query: CountBins) -> Counted:
    sample = _sample(site, query.draw)
    if query.residuals:
        return _count_residuals(site, query, query.residuals)
    row_sets, weights = [], []
    for block, outside, clauses in query.regions:
        lines, is_open = sample.lines(query, block), ~sample.rows.matching_any(outside)
        for clause in clauses:
            region = sample.rows.matching(clause) & is_open
            row_sets += [region & line for line in lines]
        if query.draw.mix:
            weights += _weights(site, query.draw, query.order, block).tolist() * len(clauses)
    counts = count_histograms(row_sets, sample.located, sample.bins.size)
    if weights:
        return Counted.of(counts * np.array(weights, np.int32)[:, np.newaxis])
    return Counted(arrays={"counts": counts})


def _count_residuals(site: Site, query: CountBins, logit: Logit) -> Counted:
    sample = _sample(site, query.draw)
    positions, rows, bins = sample.positions(query), sample.rows, sample.bins.size + 1
    risks = risk_of(logit.intercept + np.array(logit.weights) @ firing(rows, logit.clauses))
    mix = _weights(site, query.draw, query.order, Block(0, 2))
    sizes = np.rint(RESIDUAL_UNIT * np.abs(positions - risks) * mix[positions])
    histograms = []
    for _, outside, clauses in query.regions:
        for holds in firing(rows, clauses) & ~firing(rows, outside).any(axis=0) & (positions >= 0):
            places = sample.located[holds] + (positions[holds] * bins)[:, np.newaxis]
            weights = sizes[holds].repeat(places.shape[1])
            histograms += [*np.bincount(places.ravel(), weights, 2 * bins).reshape(2, -1)]
    return Counted.of(np.array(histograms)[:, :-1])


def _count_cells(site: Site, query: CountCells) -> Counted:
    sample = _sample(site, query.draw)
    positions, most = sample.positions(query), sample.rows.size
    most *= 2 * sampling.WEIGHT_UNIT if query.draw.mix else 1
    counts, start = np.zeros(query.shape(site.config), np.min_scalar_type(most)), 0
    for table in query.tables:
        lines, line = table.block.lines(len(query.order)), table.block.line_of(positions)
        places = (sample.cells(table.axes) * np.intp(lines) + line)[line >= 0]
        weights = _weights(site, query.draw, query.order, table.block).astype(counts.dtype)
        np.add.at(
            counts[start:], places, weights[line[line >= 0]] if query.draw.mix else weights[0]
        )
        start += table.cells * lines
    return Counted(arrays={"counts": counts})


def _count_squares(site: Site, query: CountSquares) -> Counted:
    bins = bins_of(site.config.agreed)
    of_all = CountBins.of_all(site.rows("train").classes, query.draw)
    histograms = _count_bins(site, of_all).arrays["counts"].astype(float)
    members = bins.rows_in(histograms)
    by_condition = bins.counts(histograms) ** 2 / np.maximum(members, 1)[:, np.newaxis]
    mix = members / max(members.sum(), 1)
    squares = np.column_stack([by_condition, members * mix, mix * min(members.sum(), _WHOLE_SITE)])
    return Counted.of(np.column_stack([np.rint(sampling.WEIGHT_UNIT * squares), members > 0]))


def _count_repeats(site: Site, query: CountRepeats) -> Counted:
    rows, people = site.rows("train"), site.data.people(site.data.train)
    sizes = np.bincount(people)
    pairs, in_class = np.unique(people * rows.classes + rows.labels, return_counts=True)
    person, label = np.divmod(pairs, rows.classes)
    sums = [np.bincount(label, in_class * n, rows.classes) for n in (in_class, sizes[person])]
    return Counted.of(np.column_stack([*sums, np.full(rows.classes, sizes @ sizes)]))


def _count_buckets(site: Site, query: CountBuckets) -> Counted:
    labels, shape = site.rows("train").labels, (site.rows("train").classes, sampling.BUCKETS)
    return Counted.of(cross_count(labels, sampling.buckets(_hashes(site)), shape))


def _count_held_out(site: Site, query: CountHeldOut) -> Counted:
    rows, draw = site.rows("train"), query.draw
    held = rows.derive(("held", draw), lambda: rows.take(draw.is_held_out(_hashes(site))))
    counts = sampling.FOLDS * count_rows(held, query.ordered, query.points)
    if draw.repeated:
        shared = rows.derive(("shared", draw), lambda: rows.take(draw.is_repeated(_hashes(site))))
        counts += count_rows(shared, query.ordered, query.points)
    return Counted.of(counts * _weights(site, draw, range(rows.classes), Block(0, rows.classes)))


def _check_labels(site: Site, query: CheckLabels) -> LabelFit:
    rows = site.rows("train")
    if rows.size < site.config.settings.min_count:
        return LabelFit(log_likelihoods=(), distance=0)
    matches, shares = rows.count_matches(query.rules.clauses), query.arrays["shares"]
    people = site.data.people_per_row  # a person's further rows are no further evidence
    likelihoods = people * association.log_likelihoods(matches, shares)
    return LabelFit(
        log_likelihoods=tuple(likelihoods.round(1).tolist()),
        distance=round(association.distance(matches, shares), 2),
    )


HANDLERS: Handlers = {
    CountBins: _count_bins,
    CountCells: _count_cells,
    CountBuckets: _count_buckets,
    CountSquares: _count_squares,
    CountRepeats: _count_repeats,
    CountHeldOut: _count_held_out,
    CheckLabels: _check_labels,
}
