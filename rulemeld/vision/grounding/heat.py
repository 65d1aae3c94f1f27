"""Maps of where a predicate's evidence may lie, and the boxes that they suggest."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from rulemeld.vision.grounding.boxes import Box, Size, box_around

Heat = NDArray[np.float64]

SEGMENT_LEVEL = 0.15  # of the greatest heat (the paper's section C.1)
_ENERGY_CELLS = 14


def heat_map(channel_map: torch.Tensor, size: Size) -> Heat:
    """Spread the positive part of a coarse map over the picture's pixels."""
    spread = interpolate(channel_map[None, None].float().cpu(), size, mode="bilinear")
    return spread[0, 0].clamp(min=0).double().numpy()


def energy_map(effects: torch.Tensor) -> torch.Tensor:
    """Turn each pixel's effect into a coarse map. A few cells are always outliers, and are cut."""
    energy = adaptive_avg_pool2d(effects.square().sum(dim=0, keepdim=True), _ENERGY_CELLS)[0]
    return energy.clamp(max=energy.quantile(0.95))


def segment_boxes(heat: Heat) -> list[Box]:
    """Return the box round the largest hot segment, then the box round all of them."""
    hot = heat > SEGMENT_LEVEL * heat.max()
    if not hot.any():
        return []
    segments, _ = ndimage.label(hot)
    largest = np.bincount(segments[hot]).argmax()
    return [box_around(segments == largest), box_around(hot)]
