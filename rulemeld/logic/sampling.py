"""Random draws that never depend on order or process state, nor on which site holds a row.

They derive from the seed and a purpose. Folds and samples derive from a row's content too.
"""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.rules import Rows
from rulemeld.logic.table import name_key


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return the same stream for the same seed and purpose, such as a round and a site's name."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16], "little"))


FOLDS = 5
BUCKETS = 4096
EVERY_FOLD = FOLDS

_REPEATED_FRACTION = 0.02
_SAMPLED_ROWS = 50_000
_LEAST_PER_CLASS = 2000


class Draw(NamedTuple):
    """What the server makes of the rows' counts by (class, hash bucket).

    Rows with equal cells share a bucket and a fold. Holding out a much repeated row would hide a
    whole kind of case from the search, so the buckets in `repeated` are never hidden.
    `sample`, if given, keeps of each class the rows in that many buckets.
    """

    repeated: tuple[int, ...] = ()
    sample: tuple[int, ...] = ()

    @classmethod
    def plan(cls, counts: NDArray[np.int64]) -> "Draw":
        """Decide from the summed `(classes, BUCKETS)` counts."""
        repeated = np.flatnonzero(counts.sum(axis=0) >= max(_REPEATED_FRACTION * counts.sum(), 4))
        rows = counts.sum(axis=1)
        most = max(_SAMPLED_ROWS // len(rows), _LEAST_PER_CLASS)
        is_even = counts.var(axis=1) <= 3 * counts.mean(axis=1)  # else a sample would miss kinds
        kept = np.where(is_even, np.ceil(BUCKETS * most / np.maximum(rows, most)), BUCKETS)
        sample = kept.astype(int).tolist() if (kept < BUCKETS).any() else []
        return cls(tuple(repeated.tolist()), tuple(sample))

    def folds(self, hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
        """Each row's fold, `(rows,)`, or `EVERY_FOLD` for a row that is never hidden."""
        is_repeated = np.isin(buckets(hashes), self.repeated)
        return np.where(is_repeated, EVERY_FOLD, (hashes // BUCKETS % FOLDS).astype(np.intp))


def buckets(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Each row's bucket, `(rows,)`, from its hash."""
    return (hashes % BUCKETS).astype(np.intp)


def hash_rows(rows: Rows, seed: int) -> NDArray[np.uint64]:
    """Hash each row's cells, `(rows,)`, whatever the order of the columns."""
    total = np.zeros(rows.size, np.uint64)
    for name, column in rows.table.columns.items():
        cells = np.where(column.missing, np.inf, column.values) + 0.0  # one NaN, and one zero
        total += _scramble(cells.view(np.uint64) ^ _salt(seed, name_key(name)))
    return _scramble(total)


def _salt(seed: int, name: str) -> np.uint64:
    return np.uint64(generator(seed, "folds", name).integers(2**62))


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.bitwise_xor(values, values >> 31)
