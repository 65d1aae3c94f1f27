"""From a column's summed counts to its entry in the vocabulary, and to the net's concepts.

Numbers are counted over public, round edges, so no site sends a minimum, maximum or quantile. The
server starts from 1, 2, ... 9, 10, 20, ... and divides by tens only the bins with many rows.

Text is first counted by two hashes of the category (a count-min sketch). The sum shows whether the
column is an identifier, and which names are common enough to be asked for, before any is sent.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.formulas import Condition
from rulemeld.logic.schema import Heading, names_in
from rulemeld.logic.spelling import category_key, distinct_names, twin_key, yes_no_key
from rulemeld.logic.table import MAX_CATEGORIES, Column
from rulemeld.logic.vocabulary import Feature, FeatureKind
from rulemeld.settings.tables import ColumnSettings

_POSITIVE = [float(f"{digit}e{power}") for power in range(-15, 22) for digit in range(1, 10)]
PUBLIC_EDGES = np.array([*(-edge for edge in reversed(_POSITIVE)), 0.0, *_POSITIVE])
# Only a column with values beyond the public edges is counted over these too.
_POWERS = np.array([float(f"{sign}1e{power}") for sign in "-+" for power in range(-300, 301)])
# After the bins come the counts of missing values, of fractions and of repeated values.
_EXTRAS = 3
_MIN_ROWS_TO_DIVIDE = 4
_TARGET_BINS = 512
POINTS = 200

BUCKETS = 4096
SKETCH_LENGTH = 2 * BUCKETS + 1  # the last entry counts missing cells
_FEW_CATEGORIES = 256  # with more, rare ones often share a bucket

# A whole number with this few values may be a code, so rules may test it with `=`.
FEW_VALUES = 8
_TOTAL_CUTS = 12_000  # of all columns together
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|key|mrn)$|^row$)|[a-z]I[dD]$")
SERIAL_NAME = re.compile(r"(?i)(^|[\W_])(index|no|nr|number|row)$")


def counts_length(edges: int) -> int:
    """The length of what `count_values` returns for this many edges."""
    return 2 * edges + 1 + _EXTRAS


def count_values(values: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.int64]:
    """Count `(rows,)` values below the first edge, at it, between it and the next, and so on."""
    present = np.sort(values)
    present = present[: present.searchsorted(np.nan)]  # NaN sorts last
    bounds = np.empty(2 * len(edges) + 2, np.int64)
    bounds[0], bounds[-1] = 0, len(present)
    bounds[1:-1:2] = present.searchsorted(edges, "left")
    bounds[2:-1:2] = present.searchsorted(edges, "right")
    fractions = np.count_nonzero(present != np.floor(present))
    repeats = np.count_nonzero(present[1:] == present[:-1])
    extras = [len(values) - len(present), fractions, repeats]
    return np.concatenate([bounds[1:] - bounds[:-1], extras])


@dataclass(frozen=True)
class ValueHistogram:
    """One numeric column, summed over the sites. `counts` is `(counts_length(edges),)`."""

    edges: NDArray[np.float64]
    counts: NDArray[np.int64]

    @property
    def at_edges(self) -> NDArray[np.int64]:
        """The rows that equal each edge: `(edges,)`."""
        return self.counts[1:-_EXTRAS:2]

    @property
    def between_edges(self) -> NDArray[np.int64]:
        """The rows below, between and above the edges: `(edges + 1,)`."""
        return self.counts[0:-_EXTRAS:2]

    @property
    def rows(self) -> int:
        """How many rows have a value."""
        return int(self.counts[:-_EXTRAS].sum())

    @property
    def has_missing(self) -> bool:
        """Whether a row at any site lacks a value."""
        return bool(self.counts[-3])

    @property
    def is_whole(self) -> bool:
        """Whether no value has a fractional part."""
        return not self.counts[-2]

    @property
    def repeats_within_sites(self) -> bool:
        """Whether some site has a value twice."""
        return bool(self.counts[-1])

    @property
    def span(self) -> tuple[float, float]:
        """The two edges that enclose all values."""
        occupied = np.flatnonzero(self.counts[:-_EXTRAS])
        padded = np.concatenate([[-np.inf], self.edges, [np.inf]])
        return float(padded[(occupied[0] + 1) // 2]), float(padded[occupied[-1] // 2 + 1])

    @property
    def is_narrow(self) -> bool:
        """Whether the values differ only in their last digits, as timestamps do."""
        low, high = self.span
        return 0 < high - low < 1e-8 * abs(high) < np.inf

    @property
    def values(self) -> tuple[float, ...]:
        """The distinct values, if all lie on edges."""
        return () if self.between_edges.any() else tuple(self.edges[self.at_edges > 0].tolist())

    def points(self, least: int) -> NDArray[np.float64]:
        """`POINTS` edges that each stand for as many rows. `least` rows lie at or past each end."""
        ranks = np.linspace(0, self.rows - 1, POINTS).round()
        ranks[1:-1] = (np.arange(1, POINTS - 1) + 0.5) * self.rows / POINTS
        least = min(least, (self.rows + 1) // 2)
        cells = (
            self.counts[:-_EXTRAS]
            .cumsum()
            .searchsorted(ranks.clip(least - 1, self.rows - least), "right")
        )
        outward = (cells + (np.arange(POINTS) >= POINTS / 2) * (cells % 2 == 0)) - 1
        return self.edges[(outward // 2).clip(0, len(self.edges) - 1)]

    def finer_edges(self, tolerance: float) -> NDArray[np.float64] | None:
        """Divide the crowded bins, unless none holds more than `tolerance` of the rows."""
        if self.edges is PUBLIC_EDGES:
            cells = np.array([0, len(_POSITIVE), len(_POSITIVE) + 1, len(PUBLIC_EDGES)])
            if self.between_edges[cells].sum() >= max(self.rows / 50, _MIN_ROWS_TO_DIVIDE):
                return np.union1d(self.edges, _POWERS)
        inner = self.between_edges[1:-1]
        if inner.max(initial=0) < max(tolerance * self.rows, _MIN_ROWS_TO_DIVIDE):
            return None
        occupied = self.at_edges + self.between_edges[:-1] + self.between_edges[1:] > 0
        parts: list[NDArray[Any]] = [self.edges[occupied]]
        for crowded in np.flatnonzero(inner >= _MIN_ROWS_TO_DIVIDE):
            low, high = self.edges[crowded : crowded + 2]
            wanted = min(inner[crowded] / self.rows * _TARGET_BINS, 2 * inner[crowded])
            if not low * np.sign(high) > 0:  # values too near zero for any power of ten
                continue
            decimals = round(np.log10(wanted)) - round(np.log10(high - low))
            decimals = min(decimals, 0) if self.is_whole else decimals
            steps = round((high - low) * 10.0**decimals)
            inside = np.linspace(low, high, max(steps, 1) + 1)[1:-1]
            if abs(decimals) > 15:  # NumPy would round to a neighbour of the round number
                parts.append(np.array([round(edge, decimals) for edge in inside.tolist()]))
            else:
                parts.append(np.round(inside, decimals))
        finer = np.unique(np.concatenate(parts)) + 0.0  # adding zero turns -0 into 0
        return finer if len(finer) > len(parts[0]) else None

    def cuts(self, count: int, *, with_tails: bool) -> tuple[float, ...]:
        """Return about `count` round cut points with similar numbers of rows between them."""
        bins = self.counts[:-_EXTRAS].astype(np.float64)
        # A value that many rows share must not use up the cut points that the others need.
        bins[1::2] = np.minimum(bins[1::2], self.rows / (count + 1))
        spacing = bins.sum() / (count + 1)
        position = np.cumsum(bins)[1::2] / spacing
        below = np.cumsum(self.counts[:-_EXTRAS])[1::2]
        least = 2 if self.rows >= 20 else 1  # a cut beside a lone row would show where it lies
        usable = np.flatnonzero((below >= least) & (below <= self.rows - least))
        slot = np.floor(position[usable] + 0.5)
        is_common_value = bins[1::2][usable] >= spacing / 2
        off_centre = np.abs(position[usable] - slot)
        order = np.lexsort((off_centre, _decimals(self.edges[usable]), ~is_common_value, slot))
        slots, first = np.unique(slot[order], return_index=True)
        chosen = usable[order[first]]
        central = chosen[(slots > 0) & (slots <= count)]
        return tuple(self.edges[chosen if with_tails or not len(central) else central].tolist())


def _decimals(edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """How many decimals each edge needs: -2 for 300, 1 for 0.7, and half a digit less for a 5."""
    needed = np.full(len(edges), np.inf)
    largest = int(np.log10(np.abs(edges).max(initial=1)))
    for decimals in range(-largest - 1, 16):
        for multiple, digits in ((1, decimals), (2, decimals + 0.5)):
            scaled = edges * multiple
            needed[np.isinf(needed) & (np.round(scaled, decimals) == scaled)] = digits
        if np.isfinite(needed).all():
            break
    return needed


def count_categories(column: Column) -> NDArray[np.int64]:
    """One site's sketch, `(SKETCH_LENGTH,)`: each row counts in one bucket of each half."""
    text = column.as_text()
    counts = np.bincount(text.values + 1, minlength=len(text.names) + 1)
    used = np.flatnonzero(counts[1:])
    sketch = np.zeros(SKETCH_LENGTH, np.int64)
    np.add.at(sketch, _buckets([text.names[code] for code in used]), counts[1:][used, None])
    sketch[-1] = counts[0]
    return sketch


def names_in_buckets(column: Column, buckets: Sequence[int]) -> tuple[str, ...]:
    """Return the column's categories both of whose buckets are among `buckets`."""
    names = names_in(column)
    wanted = np.flatnonzero(np.isin(_buckets(names), buckets).all(axis=1))
    return tuple(names[position] for position in wanted.tolist())


def _buckets(names: Sequence[str]) -> NDArray[np.intp]:
    keys = (category_key(name).encode(errors="replace") for name in names)
    digests = b"".join(hashlib.blake2b(key, digest_size=4).digest() for key in keys)
    hashes = np.frombuffer(digests, "<u2").reshape(-1, 2).astype(np.intp)
    return hashes % BUCKETS + np.array([0, BUCKETS], np.intp)


@dataclass(frozen=True)
class Sketch:
    """One text column, summed over the sites. `counts` is `(SKETCH_LENGTH,)`."""

    counts: NDArray[np.int64]

    @property
    def has_missing(self) -> bool:
        """Whether a row at any site lacks a category."""
        return bool(self.counts[-1])

    @property
    def common_buckets(self) -> NDArray[np.intp]:
        """Buckets that hold a repeated category, and not just rare ones that collide."""
        first = self.counts[:BUCKETS]
        is_crowded = np.count_nonzero(first) > _FEW_CATEGORIES
        least = 3 + first.sum() / MAX_CATEGORIES if is_crowded else 2
        return np.flatnonzero(self.counts[:-1] >= least)

    @property
    def is_identifier(self) -> bool:
        """Whether most rows hold a value that hardly any other row has."""
        common = self.common_buckets
        return bool(2 * self.counts[common[common < BUCKETS]].sum() < self.counts[:BUCKETS].sum())

    @property
    def rows(self) -> int:
        """How many rows have a category."""
        return int(self.counts[:BUCKETS].sum())

    def points(self, names: Sequence[str]) -> NDArray[np.float64]:
        """`POINTS` positions in `names`, or past them, that each stand for as many rows."""
        buckets = _buckets(names)  # `Aa` and `AA` share theirs
        _, alike, sharers = np.unique(
            buckets @ [2 * BUCKETS, 1], return_inverse=True, return_counts=True
        )
        counts = (self.counts[buckets].min(axis=1) / sharers[alike]).cumsum()
        return counts.searchsorted((np.arange(POINTS) + 0.5) * self.rows / POINTS).astype(float)

    def has_others(self, names: Sequence[str]) -> bool:
        """Whether some rows hold a category that is not among `names`."""
        return bool(np.delete(self.counts[:-1], _buckets(names).ravel()).any())


def search_cut_count(rows: int, columns: int) -> int:
    """More rows can place a cut more finely; more columns make each sum query longer."""
    return max(16, min(max(rows // 16, 32), 250, _TOTAL_CUTS // max(columns, 1)))


def is_row_index(name: str, names: Sequence[str]) -> bool:
    """Whether a column is named as the row numbers are that pandas and R save with a table."""
    is_nameless = name == "c1" and "c2" not in names
    return is_nameless or bool(re.fullmatch(r"Unnamed: 0(\.\d+)?|\.\.\.1", name))


def is_numbered(
    name: str, names: Sequence[str], histogram: ValueHistogram, pairs_within_sites: int
) -> bool:
    """Whether whole numbers are named as an identifier, or never repeat though they lie close."""
    low, high = histogram.span
    rows, width = histogram.rows, high - low + 1
    if not histogram.is_whole or rows < 10 or 0 < len(histogram.values) <= FEW_VALUES:
        return False
    if is_row_index(name, names) or (IDENTIFIER_NAME.search(name) and width > 30):
        return True
    # Sites may each count from 1. That excuses repeats between sites, if they are large enough
    # for chance to have made some within them.
    repeats = histogram.repeats_within_sites or (
        histogram.at_edges.max() > 1 and pairs_within_sites / width < 8
    )
    is_close = rows / width >= 0.3 and rows * rows / width >= 16
    return not repeats and (
        is_close or bool(SERIAL_NAME.search(name) or IDENTIFIER_NAME.search(name))
    )


def numeric_feature(
    heading: Heading,
    histogram: ValueHistogram,
    given: ColumnSettings,
    cuts: int,
    is_probability: bool,
) -> Feature:
    """A column of numbers or dates, with about `cuts` cut points unless they are `given`."""
    if given.ordered:
        return ordered_feature(heading, given.categories, histogram.has_missing, given)
    values = histogram.values
    if heading.kind != "binary" and histogram.rows >= 20 and 1 in histogram.at_edges:
        values = ()  # listing them would show one row's
    is_code = heading.kind != "date" and histogram.is_whole and len(values) <= FEW_VALUES
    search_cuts = values[:-1] if 0 < len(values) <= cuts else histogram.cuts(cuts, with_tails=True)
    kind: FeatureKind = "probability" if is_probability and not is_code else "number"
    return Feature(
        heading.name,
        "date" if heading.kind == "date" else kind,
        values=values if is_code and given.cuts is None else (),
        cuts=search_cuts if given.cuts is None else tuple(sorted(set(given.cuts))),
        has_missing=histogram.has_missing,
        display_name=given.display_name,
        unit=given.unit,
    )


def ordered_feature(
    heading: Heading, labels: Mapping[str, str], has_missing: bool, given: ColumnSettings
) -> Feature:
    """A column of categories that rise in the order of `labels`."""
    positions = tuple(map(float, range(len(labels))))
    return Feature(
        heading.name,
        "number",
        positions,
        positions[:-1],
        has_missing,
        display_name=given.display_name,
        labels=tuple(labels.values()),
        codes=tuple(labels),
    )


def category_feature(
    heading: Heading, sketch: Sketch, spellings: Sequence[str], given: ColumnSettings
) -> Feature:
    """A column of text, with the codebook's categories, or else one spelling of each common one."""
    key = yes_no_key if heading.kind == "yes/no" else twin_key(spellings)
    return Feature(
        heading.name,
        "category",
        values=tuple(given.categories) or distinct_names(spellings, key),
        has_missing=sketch.has_missing,
        has_others=not given.categories and sketch.has_others(spellings),
        display_name=given.display_name,
        labels=tuple(given.categories.values()),
    )


def concepts_of(feature: Feature, cuts: Sequence[float]) -> list[Condition]:
    """Return the net's inputs for one column. A constant column has none."""
    name = feature.name
    if feature.kind == "probability":
        concepts = [Condition(name, ">", 0.5)]
    elif feature.is_binary:
        concepts = [Condition(name, "=", feature.values[1])]
    elif (len(feature.values) > 1 or feature.has_others) and not feature.codes:
        concepts = [Condition(name, "=", value) for value in feature.values]
    else:
        concepts = [Condition(name, ">", cut) for cut in cuts]
    return [*concepts, Condition(name, "is missing")] if feature.tests_missing else concepts
