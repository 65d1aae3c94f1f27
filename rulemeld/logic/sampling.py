"""Random draws that never depend on order or process state, nor on which site holds a row.

They derive from the seed and a purpose. Folds and samples derive from a row's content too.
"""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.rows import Rows
from rulemeld.logic.spelling import name_key
from rulemeld.logic.table import MAX_COLUMNS
from rulemeld.logic.vocabulary import Vocabulary


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return the same stream for the same seed and purpose, such as a round and a site's name."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16], "little"))


Keys = NDArray[np.uint64]

FOLDS = 5  # the first holds the validation rows
BUCKETS = 4096
WEIGHT_UNIT = 16  # weighted rows are counted in sixteenths

_REPEATED_FRACTION = 0.02
_SAMPLED_ROWS = 50_000
_LEAST_PER_CLASS = 2000


class Draw(NamedTuple):
    """Which rows a search sees. Rows with equal cells share a hash bucket, and so their fate.

    `sample`, if given, keeps of each class the rows in that many buckets. With `hides`, the
    validation rows are left out. Hiding a much repeated row would hide a whole kind of case, so
    those in the buckets in `repeated` stay. With `mix`, each site weights its classes towards that
    one.
    """

    repeated: tuple[int, ...] = ()
    sample: tuple[int, ...] = ()
    hides: bool = False
    mix: tuple[float, ...] = ()

    @classmethod
    def first(cls, rows: int, classes: int, *, hides: bool) -> "Draw":
        """For a first look, before the rows have been counted by class."""
        most = max(_SAMPLED_ROWS, _LEAST_PER_CLASS * classes)
        return cls((), (-(-BUCKETS * most // rows),) * classes if rows > most else (), hides)

    @classmethod
    def plan(cls, counts: NDArray[np.int64]) -> "Draw":
        """Decide from the summed `(classes, BUCKETS)` counts."""
        repeated = np.flatnonzero(counts.sum(axis=0) >= max(_REPEATED_FRACTION * counts.sum(), 4))
        rows = counts.sum(axis=1)
        most = max(_SAMPLED_ROWS // len(rows), _LEAST_PER_CLASS)
        is_even = counts.var(axis=1) <= 3 * counts.mean(axis=1)  # else a sample would miss kinds
        kept = np.where(is_even, np.ceil(BUCKETS * most / np.maximum(rows, most)), BUCKETS)
        sample = kept.astype(int).tolist() if (kept < BUCKETS).any() else []
        return cls(tuple(repeated.tolist()), tuple(sample), hides=True)

    def weights(self, members: NDArray[np.integer]) -> NDArray[np.float64]:
        """What a row of each class counts for at a site with so many `members`: `(classes,)`.

        Between two classes these are Mantel and Haenszel's weights. They give the site the pooled
        mix, and it counts for less the less its classes overlap. With more, they are averaged over
        the class's rivals. No row counts for nothing.
        """
        mix = np.array(self.mix)
        excess = members / np.maximum(mix, 1e-12)
        against = 2 * excess / np.maximum(excess[:, np.newaxis] + excess, 1e-12)
        rivals = mix * ~np.eye(len(mix), dtype=bool) + 1e-12
        return np.maximum(WEIGHT_UNIT * (rivals * against).sum(axis=1) / rivals.sum(axis=1), 1)

    def misses_kinds(self, counts: NDArray[np.int64]) -> bool:
        """Whether the rows are of so few kinds that most buckets of the sample are empty."""
        return bool(self.sample and counts[:, : max(self.sample)].any(axis=0).mean() < 0.5)

    def is_repeated(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """The `(rows,)` mask of the rows that are never hidden."""
        is_listed = np.zeros(BUCKETS, np.bool_)
        is_listed[list(self.repeated)] = True
        return is_listed[buckets(hashes)]

    def is_held_out(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """The `(rows,)` mask of the validation rows."""
        return (hashes // BUCKETS % FOLDS == 0) & ~self.is_repeated(hashes)

    def is_sampled(self, hashes: NDArray[np.uint64], labels: NDArray[np.intp]) -> NDArray[np.bool_]:
        """The `(rows,)` mask of the rows in the sample, if there is one."""
        return buckets(hashes) < np.array(self.sample)[labels]


def buckets(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Each row's bucket, `(rows,)`, from its hash."""
    return (hashes % BUCKETS).astype(np.intp)


def hash_rows(rows: Rows, vocabulary: Vocabulary, seed: int) -> NDArray[np.uint64]:
    """Hash each row's cells, `(rows,)`, whatever the order of the columns.

    A column that only concepts cut, such as a net's output, counts by those. Its last digits
    differ between machines.
    """
    cells = {}
    for feature in vocabulary.features:
        column = rows.table.columns[feature.name]
        is_read = feature.cuts or feature.kind == "category"
        cells[feature.name] = column.values if is_read else np.zeros(rows.size)
    for concept in vocabulary.concepts:
        if cells[concept.column] is not (column := rows.table.columns[concept.column]).values:
            cells[concept.column] += concept.holds(column)
    total = np.zeros(rows.size, np.uint64)
    for name, values in cells.items():
        bits = (np.fmin(values, np.inf) + 0.0).view(np.uint64)  # one NaN, and one zero
        bits ^= salt(seed, "folds", name_key(name))
        total += scramble(bits)
    return scramble(total)


def is_drawn(keys: Keys, fraction: float, *purpose: str) -> NDArray[np.bool_]:
    """The `(rows,)` mask of about this fraction of the keys. Each purpose has a draw of its own."""
    return (rekeyed(keys, *purpose) if purpose else keys) / 2**64 < fraction


def rekeyed(keys: Keys, *purpose: str) -> Keys:
    """Keys that are equal where these are, and otherwise have nothing to do with them."""
    return scramble(keys ^ salt(0, *purpose))


@lru_cache(maxsize=2 * MAX_COLUMNS)
def salt(seed: int, *purpose: str) -> np.uint64:
    """A number by which hashes for different seeds and purposes differ."""
    return np.uint64(generator(seed, *purpose).integers(2**62))


def scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> shift
        values *= np.uint64(factor)
    values ^= values >> 31
    return values
