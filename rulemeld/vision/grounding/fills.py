"""Altered copies of a picture, in which pixels give way to those of a canvas."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from rulemeld.settings.grounding import Fill
from rulemeld.vision.grounding.boxes import Region

BLUR_SHARE = 1 / 16  # the Gaussian's deviation, as a share of the picture's side


def canvas(picture: Tensor, fill: Fill, seed: int) -> Tensor:
    """Return the picture as it looks when all of it is hidden."""
    match fill:
        case "blur":
            _, height, width = picture.shape
            return _gaussian_weights(height) @ picture @ _gaussian_weights(width).T
        case "noise":
            return torch.from_numpy(np.random.default_rng(seed).random(picture.shape, np.float32))
        case "mean":
            return picture.mean(dim=(1, 2), keepdim=True).expand_as(picture)
        case "white":
            return torch.ones_like(picture)
        case "black":
            return torch.zeros_like(picture)


def hidden(picture: Tensor, canvas: Tensor, region: Region) -> Tensor:
    """Return the picture with the region filled."""
    inside = region.mask((picture.shape[1], picture.shape[2]))
    return torch.where(torch.from_numpy(inside), canvas, picture)


def pasted(picture: Tensor, canvas: Tensor, region: Region) -> Tensor:
    """Return the picture with all but the region filled."""
    return hidden(canvas, picture, region)


def alone(picture: Tensor, canvas: Tensor, region: Region) -> Tensor:
    """Return the region's box, enlarged to the picture's size. What a segment omits is filled."""
    rows, columns = region.frame.slices
    crop = pasted(picture, canvas, region)[None, :, rows, columns]
    return interpolate(crop, picture.shape[1:], mode="bilinear")[0]


def to_pixels(picture: Tensor) -> NDArray[np.uint8]:
    """Return a picture as (height, width, 3) bytes."""
    return (picture.permute(1, 2, 0) * 255).round().clamp(0, 255).byte().numpy()


def _gaussian_weights(side: int) -> Tensor:
    """Row i weighs the pixels round pixel i. Rows sum to 1, so that edges do not darken."""
    places = torch.arange(side, dtype=torch.float32)
    distances = (places[:, None] - places[None, :]) / (side * BLUR_SHARE)
    # Far weights would be subnormal numbers, which are slow to multiply.
    weights = torch.exp(-(distances**2) / 2) * (distances.abs() < 4)
    return weights / weights.sum(dim=1, keepdim=True)
