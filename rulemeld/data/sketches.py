"""Find a text column's common categories before any name leaves a site.

Sites first count their rows by two hashes of the category (a count-min sketch). The sum shows
whether the column is an identifier, and which names are common enough to be asked for.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.schema import names_in
from rulemeld.logic.spellings import category_key
from rulemeld.logic.table import MAX_CATEGORIES, Column

BUCKETS = 4096
SKETCH_LENGTH = 2 * BUCKETS + 1  # the last entry counts missing cells
_FEW_CATEGORIES = 256


def count_categories(column: Column) -> NDArray[np.int64]:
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
    """One text column, summed over the sites."""

    counts: NDArray[np.int64]

    @property
    def has_missing(self) -> bool:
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

    def has_others(self, names: Sequence[str]) -> bool:
        """Whether some rows hold a category that is not among `names`."""
        return bool(np.delete(self.counts[:-1], _buckets(names).ravel()).any())
