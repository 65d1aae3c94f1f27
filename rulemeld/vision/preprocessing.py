"""A model's own transform, cut in two so that grounding can paint on what lies between.

A *picture* is a float tensor of shape (3, height, width): what the net sees of an image, with black
at 0 and white at 1. The transform is only ever called, so any function serves.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rulemeld.errors import InputError
from rulemeld.importing import failure
from rulemeld.vision.pretrained import Transform

_REPEATS = 20  # A random flip goes unseen once in a million times.
_MOST_BEND = 0.02  # of a ramp from black to white, beyond which a transform is no mere crop


class Preprocessing:
    """`inputs(picture(image))` is the transform's own output.

    `probes` are two pictures of made-up images. `is_fixed` says whether all pictures have one size.
    """

    def __init__(self, name: str, transform: Transform) -> None:
        self._name, self._transform = name, transform
        halves = self._apply(_grey(np.tile(np.repeat([0, 255], 128), (256, 1)))).flatten(1)
        black, white = (halves.quantile(q, dim=1).view(-1, 1, 1) for q in (0.2, 0.8))
        self._black, self._span = black, torch.where(white > black, white - black, 1)
        wide, tall, square = _made_up(331, 250), _made_up(190, 301), _made_up(256, 256)
        first, *again = (self.picture(wide) for _ in range(_REPEATS))
        if not all(first.shape == other.shape and first.allclose(other) for other in again):
            raise InputError(
                f"The transform of {name} is random, or gives values that are not finite. "
                "Give the one that you evaluate with."
            )
        self.is_fixed = first.shape == self.picture(tall).shape
        images = (wide, tall) if self.is_fixed else (square, square.rotate(90))
        self.probes = torch.stack([self.picture(image) for image in images])

    def picture(self, image: Image.Image) -> Tensor:
        """Return what the net sees of an RGB image."""
        return ((self._apply(image) - self._black) / self._span).expand(3, -1, -1)

    def inputs(self, pictures: Tensor) -> Tensor:
        """Map (n, 3, height, width) to the net's input, which may have a single channel."""
        if len(self._black) == 1:
            pictures = pictures.mean(dim=1, keepdim=True)
        return pictures * self._span.to(pictures.device) + self._black.to(pictures.device)

    def crop_box(self, size: tuple[int, int]) -> tuple[float, float, float, float] | None:
        """Return where a picture's edges (left, top, right, bottom) lie in an image of this size.

        They lie outside it where the transform pads. None means that it does more than crop, pad
        and resize. This is measured, by sending ramps of grey through the transform.
        """
        width, height = size
        x, y = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
        black, white, across, down = (
            self.picture(_grey(255 * levels))[0].numpy() for levels in (0 * x, 0 * x + 1, x, y)
        )
        is_image = np.isclose(white - black, 1, atol=0.002)
        columns, rows = _ends(across, is_image), _ends(down.T, is_image.T)
        if columns is None or rows is None:
            return None
        return columns[0] * width, rows[0] * height, columns[1] * width, rows[1] * height

    def _apply(self, image: Image.Image) -> Tensor:
        try:
            tensor = self._transform(image)
        except Exception as error:
            advice = "It is given one RGB image, from PIL."
            raise failure(f"The transform of {self._name}", error, advice) from error
        if not isinstance(tensor, Tensor) or tensor.ndim != 3 or len(tensor) not in (1, 3):
            found = tuple(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
            raise InputError(
                f"The transform of {self._name} gives {found}. It must give a tensor of shape "
                "(3, height, width) or (1, height, width)."
            )
        return tensor.detach().as_subclass(Tensor).to("cpu", torch.float32)


def _ends(ramp: NDArray[np.float32], is_image: NDArray[np.bool_]) -> tuple[float, float] | None:
    """Return the values that a ramp, rising from left to right, would have at the two edges."""
    places, levels = (np.nonzero(is_image)[1] + 0.5) / ramp.shape[1], ramp[is_image]
    if len(np.unique(places)) < 2:
        return None
    slope, start = np.polyfit(places, levels, 1).tolist()
    is_straight = np.abs(start + slope * places - levels).mean() < _MOST_BEND
    return (start, start + slope) if is_straight and slope > 0 else None


def _grey(levels: NDArray[np.number]) -> Image.Image:
    return Image.fromarray(np.round(levels).astype(np.uint8)).convert("RGB")


def _made_up(width: int, height: int) -> Image.Image:
    """Coarse and fine patterns without symmetry. Hashes in stored runs depend on every pixel."""
    y, x, colour = np.ogrid[:height, :width, 1:4]
    coarse, fine = (x * colour + y * y // 97 + 60 * (x // 41)) % 192, (x * x + 7 * x * y) % 61
    return Image.fromarray((coarse + fine).astype(np.uint8))
