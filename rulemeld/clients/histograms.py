"""Histograms of every column for many sets of rows at once: most of a site's work in a search."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.rows import unpack
from rulemeld.runtime.tuning import on_all_cores, one_thread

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

    def count(batch: list[int]) -> tuple[list[int], NDArray[np.number]]:
        which, members = np.divmod(np.flatnonzero(unpack(batch, rows)), rows)
        cells = located.take(members, axis=0).astype(np.intp)
        if len(batch) > 1:
            cells += (which * (bins + 1))[:, np.newaxis]
        counted = np.bincount(cells.ravel(), minlength=len(batch) * (bins + 1))
        return batch, counted.reshape(len(batch), -1)

    batches = (row_sets[start:stop] for start, stop in pairwise([*starts, len(row_sets)]))
    return iter(on_all_cores(count, batches, work[-1]))
