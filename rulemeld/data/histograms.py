"""Cut points from summed histograms over a public grid of round numbers.

No site sends a minimum, maximum or quantile. The server starts from 1, 2, ... 9, 10, 20, ... and
divides by tens only the cells in which the sum shows many rows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_POSITIVE = [float(f"{digit}e{power}") for power in range(-15, 22) for digit in range(1, 10)]
PUBLIC_GRID = np.array([*(-edge for edge in reversed(_POSITIVE)), 0.0, *_POSITIVE])
# After the cells come the counts of missing values, of fractions and of repeated values.
_EXTRAS = 3
_MIN_ROWS_TO_DIVIDE = 4
_TARGET_CELLS = 512


def counts_length(edges: int) -> int:
    return 2 * edges + 1 + _EXTRAS


def count_values(values: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.int64]:
    """Count the values below the first edge, at it, between it and the next, and so on."""
    present = np.sort(values[~np.isnan(values)])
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
    """One numeric column, summed over the sites."""

    edges: NDArray[np.float64]
    counts: NDArray[np.int64]

    @property
    def at_edges(self) -> NDArray[np.int64]:
        return self.counts[1:-_EXTRAS:2]

    @property
    def between_edges(self) -> NDArray[np.int64]:
        return self.counts[0:-_EXTRAS:2]

    @property
    def rows(self) -> int:
        return int(self.counts[:-_EXTRAS].sum())

    @property
    def has_missing(self) -> bool:
        return bool(self.counts[-3])

    @property
    def is_whole(self) -> bool:
        return not self.counts[-2]

    @property
    def repeats_within_sites(self) -> bool:
        return bool(self.counts[-1])

    @property
    def span(self) -> tuple[float, float]:
        """The two edges that enclose all values."""
        occupied = np.flatnonzero(self.counts[:-_EXTRAS])
        padded = np.concatenate([[-np.inf], self.edges, [np.inf]])
        return float(padded[(occupied[0] + 1) // 2]), float(padded[occupied[-1] // 2 + 1])

    @property
    def values(self) -> tuple[float, ...]:
        """The distinct values, if all lie on the grid."""
        return () if self.between_edges.any() else tuple(self.edges[self.at_edges > 0].tolist())

    def finer_grid(self, tolerance: float) -> NDArray[np.float64] | None:
        """Divide the crowded cells, unless none holds more than `tolerance` of the rows."""
        inner = self.between_edges[1:-1]
        if inner.max(initial=0) < max(tolerance * self.rows, _MIN_ROWS_TO_DIVIDE):
            return None
        occupied = self.at_edges + self.between_edges[:-1] + self.between_edges[1:] > 0
        parts: list[NDArray[Any]] = [self.edges[occupied]]
        for cell in np.flatnonzero(inner >= _MIN_ROWS_TO_DIVIDE):
            low, high = self.edges[cell : cell + 2]
            wanted = min(inner[cell] / self.rows * _TARGET_CELLS, 2 * inner[cell])
            decimals = round(np.log10(wanted)) - round(np.log10(high - low))
            decimals = min(decimals, 0) if self.is_whole else decimals
            steps = round((high - low) * 10.0**decimals)
            parts.append(np.round(np.linspace(low, high, max(steps, 1) + 1), decimals)[1:-1])
        grid = np.unique(np.concatenate(parts)) + 0.0  # adding zero turns -0 into 0
        return grid if len(grid) > len(parts[0]) else None

    def cuts(self, count: int, *, with_tails: bool) -> tuple[float, ...]:
        """Return about `count` round cut points with similar numbers of rows between them."""
        cells = self.counts[:-_EXTRAS].astype(np.float64)
        # A value that many rows share must not use up the cut points that the others need.
        cells[1::2] = np.minimum(cells[1::2], self.rows / (count + 1))
        spacing = cells.sum() / (count + 1)
        position = np.cumsum(cells)[1::2] / spacing
        below = np.cumsum(self.counts[:-_EXTRAS])[1::2]
        usable = np.flatnonzero((below > 0) & (below < self.rows))
        slot = np.floor(position[usable] + 0.5)
        is_common_value = cells[1::2][usable] >= spacing / 2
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
