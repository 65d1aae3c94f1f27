"""Read one image file as the upright RGB picture that a person would see."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from rulemeld.errors import InputError

MAX_PIXELS = 150_000_000

# Content decides the format, not the suffix; formats that run other programs (EPS) stay out.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")

# Pillow warns below our own limit, which is checked before any pixel is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(InputError):
    """A file that is missing, truncated, oversized or no image at all."""


def read_image(path: str | Path, *, at_least: int | None = None) -> Image.Image:
    """Decode a file to 8-bit RGB, turned as its EXIF tag says, with transparency on white.

    With `at_least`, a large JPEG is decoded at a reduced scale that keeps that many pixels a side.
    """
    too_large = f"{path} has over {MAX_PIXELS:,} pixels. Scale it down."
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(too_large)
            if at_least:
                image.draft(None, (at_least, at_least))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(too_large) from None
    except UnidentifiedImageError:
        raise UnreadableImage(
            f"{path} is not an image. Save it as one of {', '.join(_FORMATS)}."
        ) from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UnreadableImage(f"{path} cannot be opened: {error.strerror}.") from None
    except Exception as error:  # Pillow's decoders report damage with many exception types.
        raise UnreadableImage(f"{path} is truncated or damaged ({error}). Replace it.") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greys, which Pillow's own conversion would clip to white."""
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False)
    if image.mode != "F" or values.max() > 255:
        values /= 257
    elif values.max() <= 1:
        values *= 255
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def centre_box(size: tuple[int, int], fraction: float) -> tuple[float, float, float, float]:
    """Return the edges of the central square whose side is `fraction` of the shorter side."""
    width, height = size
    side = min(size) * min(fraction, 1)
    left, top = (width - side) / 2, (height - side) / 2
    return left, top, left + side, top + side
