"""Images whose values are not 8-bit: their values, and what their tags say is black and white."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from rulemeld.vision.intensity import SIXTEEN_BITS, Depth, Span

# TIFF 6.0's tags.
_BITS, _PHOTOMETRIC, _LEAST, _MOST, _FORMAT, _ANY_LEAST, _ANY_MOST = (
    258,
    262,
    280,
    281,
    339,
    340,
    341,
)
_UNSIGNED, _SIGNED, _WHITE_IS_ZERO = 1, 2, 0

_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
_SAMPLE = 2**18  # pixels from which an image's brightness is judged


@dataclass(frozen=True, eq=False)
class DeepImage:
    """`values` are (height, width) or (height, width, 3), in the unit of the file's tags.

    `tagged` is the range that the tags give. It is `assumed` if they give only the size of a
    sample, of which a camera may fill far less. In an `inverted` image the lowest value is white.
    """

    values: NDArray[Any]
    tagged: Span | None
    assumed: bool = False
    inverted: bool = False
    alpha: Image.Image | None = None

    def depth(self) -> Depth:
        """Sum up the values and the tags."""
        finite = self.values[np.isfinite(self.values)]
        finite = finite if finite.size else np.zeros(1)
        bright = np.quantile(finite[:: finite.size // _SAMPLE + 1], 0.99)
        seen = map(float, (finite.min(), bright, finite.max()))
        return Depth(self.tagged, self.assumed, *seen)

    def shown(self, span: Span) -> Image.Image:
        """Map a range of values to 8 bits. Values beyond it are clipped, and NaN is its lowest."""
        low, high = span
        values = self.values.astype(np.result_type(self.values, np.float32))
        levels = np.nan_to_num(((values.clip(low, high) - low) * (255 / (high - low))).round())
        image = Image.fromarray((255 - levels if self.inverted else levels).astype(np.uint8))
        if self.alpha is not None:
            image.putalpha(self.alpha)
        return image


def from_pillow(image: ImageFile.ImageFile, path: str | Path) -> DeepImage | None:
    """Decode a file that is open but not yet loaded. One of 8 bits is left alone: None."""
    tags = getattr(image, "tag_v2", {})
    (kind, *_), (bits, *_) = tags.get(_FORMAT, [_UNSIGNED]), tags.get(_BITS, [16])
    codec, _, start, arguments = image.tile[0] if image.tile else ("", None, 0, "")
    alpha = None
    if re.fullmatch("RGB[AX]?;16[BLN]", _raw_mode(arguments)):
        low_bytes = _upright(_low_bytes(path, image.tell()))[..., :3]
        values = _upright(image)[..., :3].astype(np.uint16) << 8 | low_bytes
        alpha = image.getchannel("A") if image.mode == "RGBA" else None
    elif image.mode.startswith(("I", "F")) or kind == _SIGNED:
        values = _upright(image)
    else:
        return None

    tagged: Span | None = SIXTEEN_BITS if image.mode != "F" else None
    if image.format == "TIFF":
        if image.mode in ("L", "I") and bits != 16:  # Pillow has no signed 8 or unsigned 32 bits
            values = values.view(f"{'i' if kind == _SIGNED else 'u'}{bits // 8}")
        tagged = (0, 2**bits - 1) if kind == _UNSIGNED and bits <= 16 else None
        least, most = tags.get(_ANY_LEAST, tags.get(_LEAST)), tags.get(_ANY_MOST, tags.get(_MOST))
        if most is not None and (least is not None or kind == _UNSIGNED):
            tagged = _span(np.min(least or 0), np.max(most))
    elif image.format == "PPM" and codec != "raw" and isinstance(arguments, tuple):
        tagged = 0, arguments[1]
        values = np.rint(values * (arguments[1] / 65535))  # undo Pillow's scaling
    elif image.format == "PNG" and (significant := _significant_bits(path, start)):
        # The standard has such values scaled up to 16 bits, which not every writer does.
        return DeepImage(values, _filled(values, significant), alpha=alpha)
    is_inverted = tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    return DeepImage(values, tagged, tagged == SIXTEEN_BITS, is_inverted, alpha)


def _raw_mode(arguments: Any) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _upright(image: Image.Image) -> NDArray[Any]:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def _low_bytes(path: str | Path, page: int) -> Image.Image:
    """Of 16-bit colour Pillow keeps the high bytes, and in the other byte order the low ones."""
    with Image.open(path) as image:
        image.seek(page)
        for position, tile in enumerate(image.tile):
            mode = _raw_mode(tile.args)
            other = mode[:-1] + _OTHER_BYTE[mode[-1]]
            arguments = (other, *tile.args[1:]) if isinstance(tile.args, tuple) else other
            image.tile[position] = tile._replace(args=arguments)
        image.load()
        return image


def _significant_bits(path: str | Path, header_bytes: int) -> int | None:
    """PNG's sBIT chunk, which Pillow passes over, if it says less than 16."""
    with Path(path).open("rb") as file:
        found = re.search(rb"\0\0\0[\x01-\x04]sBIT([\x01-\x0f])", file.read(header_bytes))
    return found[1][0] if found else None


def _filled(values: NDArray[Any], bits: int) -> Span:
    return (0, 2**bits - 1) if values.max() < 2**bits else SIXTEEN_BITS


def _span(low: Any, high: Any) -> Span | None:
    return (float(low), float(high)) if -np.inf < low < high < np.inf else None


def from_dicom(dataset: Any) -> DeepImage | Image.Image:
    """Decode a single frame, as pydicom has read it. One of 8 bits comes as it is."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    values, colours = dataset.pixel_array, dataset.PhotometricInterpretation
    is_inverted = colours == "MONOCHROME1"
    if colours == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)
        return Image.fromarray((values >> 8 * (values.itemsize - 1)).astype(np.uint8))
    # An enhanced image has its rescale and its window further down.
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in dataset.get(groups, ()):
            for macro in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in group.get(macro, ()):
                    dataset.update(item)
    if values.dtype == np.uint8 and dataset.BitsStored in (1, 8):
        values = values * 255 if dataset.BitsStored == 1 else values
        return Image.fromarray(255 - values if is_inverted else values)

    tagged, is_assumed = _window(dataset), False
    if tagged is None and values.dtype.kind != "f":
        bits, is_signed = dataset.BitsStored, dataset.PixelRepresentation == 1
        is_assumed = bits >= 16
        if bits < 16 or (bits == 16 and not is_signed):
            ends = np.array([0, 2**bits - 1]) - is_signed * 2 ** (bits - 1)
            tagged = _span(*sorted(apply_modality_lut(ends, dataset)))
    return DeepImage(apply_modality_lut(values, dataset), tagged, is_assumed, is_inverted)


def _window(dataset: Any) -> Span | None:
    """The first window, by DICOM's PS3.3, C.11.2.1.2."""
    given = [dataset.get(key) for key in ("WindowCenter", "WindowWidth")]
    if None in given:
        return None
    centre, width = (float(np.ravel(value)[0]) for value in given)
    is_exact = (dataset.get("VOILUTFunction") or "LINEAR") != "LINEAR"
    return _span(centre - width / 2, centre + width / 2 - (not is_exact))
