"""Pictures of a finding, for people."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage
from torch import Tensor

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.boxes import Mask, Region
from rulemeld.vision.grounding.fills import alone, canvas, hidden, to_pixels

_OUTLINE = (255, 214, 10)
_DIMMED = 0.55


@dataclass(frozen=True)
class Views:
    """A region in its picture, and exactly what the network saw in the two tests."""

    marked: Image.Image
    hidden: Image.Image
    alone: Image.Image


def as_image(picture: Tensor) -> Image.Image:
    return Image.fromarray(to_pixels(picture))


def views_of(picture: Tensor, region: Region, settings: GroundingSettings) -> Views:
    fill = canvas(picture, settings.fill, settings.seed)
    return Views(
        _marked(picture, region.mask((picture.shape[1], picture.shape[2]))),
        as_image(hidden(picture, fill, region)),
        as_image(alone(picture, fill, region)),
    )


def _marked(picture: Tensor, inside: Mask) -> Image.Image:
    pixels = to_pixels(picture)
    pixels = np.where(inside[..., None], pixels, pixels * _DIMMED).astype(np.uint8)
    pixels[inside & ~ndimage.binary_erosion(inside, iterations=2)] = _OUTLINE
    return Image.fromarray(pixels)
