"""Trim a box to an object's outline, if what is left still passes both tests (section 3.3)."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from scipy import ndimage
from torch import Tensor

from rulemeld.vision.grounding.boxes import Box, Mask, Region, Segment
from rulemeld.vision.grounding.experiment import Experiment

# Gives picture-sized masks of what may lie in a box of one picture, likeliest first.
Outliner = Callable[[Box], list[Mask]]

RIM_SHARE = 0.03  # of the picture's side
_LARGEST_SHARE = 0.97  # of the box: a mask that fills it adds nothing


class Segmenter(Protocol):
    def outliner(self, picture: Tensor) -> Outliner:
        """Return at once. The picture is analysed once, when its first box is asked about."""


def refine(experiment: Experiment, box: Box, outliner: Outliner) -> Region:
    """Return the first outline within the box that passes, or else the box."""
    segments = (Segment(box, mask[box.slices]) for mask in _with_rims(outliner(box)))
    useful = (segment for segment in segments if 0 < segment.area <= _LARGEST_SHARE * box.area)
    return next(filter(experiment.passes_tests, useful), box)


def _with_rims(masks: list[Mask]) -> Iterator[Mask]:
    """Filling an exact outline leaves its silhouette to be seen, so also try each with a rim."""
    for mask in filter(np.any, masks):
        yield mask
        yield ndimage.distance_transform_edt(~mask) <= RIM_SHARE * len(mask)
