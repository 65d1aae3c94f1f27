"""Read one image file as the upright RGB picture that a person would see."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, ImageSequence, UnidentifiedImageError

from rulemeld.errors import InputError
from rulemeld.vision.deep_images import DeepImage, from_dicom, from_pillow
from rulemeld.vision.intensity import ADVICE, DeepFile, Depth, tagged_range

MAX_PIXELS = 150_000_000
MAX_SIDE = 65_535  # as in JPEG. Each row costs memory of its own
MAX_ASPECT = 200  # a transform scales the shorter side up to some hundred pixels

# Content decides the format, not the suffix; formats that run other programs (EPS) stay out.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM")
_SUBFILE_TYPE, _PREVIEW_OR_MASK = 254, 0b101  # a TIFF tag, and two of its bits

# Pillow warns below our own limit, which is checked before any pixel is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(InputError):
    """A file that is missing, truncated, oversized, a stack of images or no image at all."""


def read_image(path: str | Path, *, at_least: int | None = None) -> Image.Image:
    """Decode a file to 8-bit RGB, turned as its EXIF tag says, with transparency on white.

    A deep image is read in the run's range if `path` is a `DeepFile`, and else in that of its tags.
    With `at_least`, a large JPEG is decoded at a reduced scale that keeps that many pixels a side.
    """
    image = _decode(path, at_least)
    if isinstance(image, DeepImage):
        span = path.span if isinstance(path, DeepFile) else tagged_range({str(path): image.depth()})
        if span is None:
            raise InputError(f"The run has no range in which to read {path}. {ADVICE}")
        image = image.shown(span)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def measure_depth(path: str) -> Depth | None:
    """Decode a file, to see that it is sound. Return its tags and values, or None for 8 bits."""
    image = _decode(path, at_least=1)
    return image.depth() if isinstance(image, DeepImage) else None


def _decode(path: str | Path, at_least: int | None) -> Image.Image | DeepImage:
    with _naming_faults(path):
        with Path(path).open("rb") as file:
            if file.read(132)[128:] == b"DICM":  # what comes before may look like a TIFF
                return _decode_dicom(path)
        with Image.open(path, formats=_FORMATS) as image:
            _turn_to_only_page(image, path)
            _check_size(path, *image.size)
            has_range = not isinstance(path, DeepFile) or path.span is not None
            if has_range and (deep := from_pillow(image, path)):
                return deep
            if at_least:
                image.draft(None, (at_least, at_least))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _without_range(image) if image.mode.startswith(("I", "F")) else image


def _decode_dicom(path: str | Path) -> Image.Image | DeepImage:
    from pydicom import dcmread  # slow to load

    dataset = dcmread(path)
    if "Rows" not in dataset:
        raise UnreadableImage(f"{path} is a DICOM file without an image.")
    _check_single(path, int(dataset.get("NumberOfFrames") or 1))
    _check_size(path, dataset.Columns, dataset.Rows)
    try:
        return from_dicom(dataset)
    except RuntimeError as error:  # pydicom names the packages that would decompress it
        reason = " ".join(str(error).split())
        raise UnreadableImage(
            f"{path} cannot be decoded ({reason}). Install a decoder, or save it uncompressed."
        ) from None


def _turn_to_only_page(image: ImageFile.ImageFile, path: str | Path) -> None:
    """Previews do not count: a camera's further JPEGs, and a TIFF's marked or far smaller pages."""
    if image.format != "TIFF":
        _check_single(path, 1 if image.format == "MPO" else getattr(image, "n_frames", 1))
        return
    pixels = {
        page.tell(): page.width * page.height
        for page in ImageSequence.Iterator(image)
        if not page.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK  # type: ignore[attr-defined]
    }
    largest = max(pixels.values(), default=0)
    pages = [number for number, size in pixels.items() if 3 * size > largest]
    _check_single(path, len(pages))
    image.seek(pages[0] if pages else 0)


def _check_single(path: str | Path, frames: int) -> None:
    if frames > 1:
        raise UnreadableImage(
            f"{path} holds {frames} pages or frames. Save those that you want as single images."
        )


def _check_size(path: str | Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > min(MAX_SIDE, MAX_ASPECT * min(width, height)):
        raise UnreadableImage(
            f"{path} has {width:,} by {height:,} pixels. A side may have {MAX_SIDE:,}, and be "
            f"{MAX_ASPECT} times as long as the other. Crop it."
        )


@contextmanager
def _naming_faults(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (UnreadableImage, MemoryError):  # a sound image must not be skipped as damaged
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(f"{path} has over {MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise UnreadableImage(
            f"{path} is not an image. Save it as one of {', '.join(_FORMATS)}, DICOM."
        ) from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UnreadableImage(f"{path} cannot be opened: {error.strerror}.") from None
    except Exception as error:  # Decoders report damage with many exception types.
        raise UnreadableImage(f"{path} is truncated or damaged ({error}). Replace it.") from None


def _without_range(image: Image.Image) -> Image.Image:
    """Scale deep greys as the runs that release 0.1.0 stored have learned to see them."""
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False)
    if image.mode != "F" or values.max() > 255:
        values /= 257
    elif values.max() <= 1:
        values *= 255
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
