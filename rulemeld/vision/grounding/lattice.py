"""Every box whose edges lie on a coarse grid, as arrays, so that all can be scored at once."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from rulemeld.vision.grounding.boxes import CENTRAL_SHARE, Box, Size
from rulemeld.vision.grounding.heat import Heat

PerBox = NDArray[np.float32]

CELLS = 28
_SHORTEST_SIDE = 2
_GREATEST_ASPECT = 4


class Lattice:
    """About 100,000 boxes. Edges are in cells; areas are shares of the picture."""

    def __init__(self) -> None:
        starts, ends = np.triu_indices(CELLS + 1, _SHORTEST_SIDE)
        across, down = np.indices((len(starts), len(starts))).reshape(2, -1)
        width, height = (ends - starts)[across], (ends - starts)[down]
        area, aspect = width * height / CELLS**2, np.maximum(width / height, height / width)
        kept = (area <= CENTRAL_SHARE) & (aspect <= _GREATEST_ASPECT)
        edges = np.stack([starts[across], starts[down], ends[across], ends[down]])
        self._edges = edges[:, kept].astype(np.int16, order="C")
        self.area: PerBox = area[kept].astype(np.float32)
        self.aspect: PerBox = aspect[kept].astype(np.float32)

    def box(self, index: int, size: Size) -> Box:
        left, top, right, bottom = self._edges[:, index]
        rows, columns = map(_cell_edges, size)
        return Box(int(columns[left]), int(rows[top]), int(columns[right]), int(rows[bottom]))

    def shares(self, heat: Heat) -> PerBox:
        """Return the share of all heat in each box. Without heat, every pixel counts alike."""
        if not heat.any():
            return self.area
        integral = np.pad(heat.cumsum(0).cumsum(1), (1, 0))
        sums = integral[np.ix_(*map(_cell_edges, heat.shape))] / heat.sum()
        left, top, right, bottom = self._edges
        inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return inside.astype(np.float32)

    def overlaps(self, index: int) -> PerBox:
        """Return each box's intersection over union with one of them."""
        edges, one = self._edges, self._edges[:, index, None]
        sides = (np.minimum(edges[2:], one[2:]) - np.maximum(edges[:2], one[:2])).clip(0)
        shared = (sides[0] * sides[1]) / np.float32(CELLS**2)
        return shared / (self.area + self.area[index] - shared)


@cache
def lattice() -> Lattice:
    return Lattice()


def _cell_edges(side: int) -> NDArray[np.int64]:
    return np.linspace(0, side, CELLS + 1).round().astype(np.int64)
