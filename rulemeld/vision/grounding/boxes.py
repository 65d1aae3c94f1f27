"""Regions of a picture (boxes, and parts of boxes), and the ways to draw a box."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]  # height, width
Mask = NDArray[np.bool_]

CENTRAL_SHARE = 0.9


class Box(NamedTuple):
    """The pixels with left <= x < right and top <= y < bottom."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def frame(self) -> "Box":
        return self

    def mask(self, size: Size) -> Mask:
        inside = np.zeros(size, dtype=bool)
        inside[self.slices] = True
        return inside


@dataclass(frozen=True, eq=False)
class Segment:
    """Part of a box. `inside` has the box's height and width."""

    frame: Box
    inside: Mask

    @property
    def area(self) -> int:
        return int(self.inside.sum())

    def mask(self, size: Size) -> Mask:
        inside = np.zeros(size, dtype=bool)
        inside[self.frame.slices] = self.inside
        return inside


Region = Box | Segment


def whole_picture(size: Size) -> Box:
    return Box(0, 0, size[1], size[0])


def box_around(mask: Mask) -> Box:
    """Return the tightest box round a mask that is not empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)


def central_box(size: Size, patch_size: int | None) -> Box:
    """Return the box of whole patches that comes nearest to the middle 90% of the picture."""
    step = patch_size or 1
    rows, columns = size[0] // step, size[1] // step
    kept_rows = max(1, round(rows * math.sqrt(CENTRAL_SHARE)))
    kept_columns = max(1, round(CENTRAL_SHARE * rows * columns / kept_rows))
    top, left = (rows - kept_rows) // 2, (columns - kept_columns) // 2
    return Box(left * step, top * step, (left + kept_columns) * step, (top + kept_rows) * step)


def placed_at_random(height: int, width: int, within: Box, rng: np.random.Generator) -> Box:
    left = int(rng.integers(within.left, within.right - width + 1))
    top = int(rng.integers(within.top, within.bottom - height + 1))
    return Box(left, top, left + width, top + height)


def random_shrink(box: Box, factor: float, rng: np.random.Generator) -> Box:
    """Return a box inside `box` with about `factor` of its area, of random shape and place."""
    across = rng.uniform(factor, 1.0)
    width = max(1, round(box.width * across))
    height = max(1, round(box.height * factor / across))
    return placed_at_random(height, width, box, rng)
