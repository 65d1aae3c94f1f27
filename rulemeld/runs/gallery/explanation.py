"""One picture of one prediction: its rule, and the region of each predicate that is on."""

from collections.abc import Iterator, Sequence
from functools import cache
from io import BytesIO
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.drawing import as_image, views_of
from rulemeld.vision.grounding.findings import Finding
from rulemeld.vision.grounding.predicate import format_activation

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_TILE, _GAP, _COLUMNS, _LINE = 260, 20, 4, 22
_THUMB = _TILE // 2 - 2
_CELL_HEIGHT = _TILE + _THUMB + 4 * _LINE + _GAP + 8
_WIDTH = _COLUMNS * (_TILE + _GAP) + _GAP
_TEXT, _MUTED, _ON, _OFF = "#1c2127", "#56616d", "#0a6b3d", "#b3261e"
_KEY = (
    "Each outlined region passed two experiments: hiding it turns the predicate off (left), "
    "and with the region alone in view the predicate is on (right)."
)


class Panel(NamedTuple):
    title: str
    threshold: float
    finding: Finding


def render_explanation(
    picture: Tensor, lines: Sequence[str], panels: Sequence[Panel], settings: GroundingSettings
) -> bytes:
    """Return a PNG file. The first of `lines` is the heading."""
    header = [(lines[0], 26, _TEXT), *((line, 16, _TEXT) for line in lines[1:]), (_KEY, 13, _MUTED)]
    rows = [(row, size, ink) for text, size, ink in header for row in _wrapped(text, _font(size))]
    top = 2 * _GAP + sum(size + 9 for _, size, _ in rows)
    cells = [_original(picture), *(_cell(picture, panel, settings) for panel in panels)]
    sheet = Image.new("RGB", (_WIDTH, top - (-len(cells) // _COLUMNS) * _CELL_HEIGHT), "white")
    down = _GAP
    for row, size, ink in rows:
        ImageDraw.Draw(sheet).text((_GAP, down), row, ink, _font(size))
        down += size + 9
    for position, cell in enumerate(cells):
        row_number, column = divmod(position, _COLUMNS)
        sheet.paste(cell, (_GAP + column * (_TILE + _GAP), top + row_number * _CELL_HEIGHT))
    sheet.save(file := BytesIO(), "PNG")
    return file.getvalue()


def _original(picture: Tensor) -> Image.Image:
    return _titled("What the net sees", as_image(picture))


def _cell(picture: Tensor, panel: Panel, settings: GroundingSettings) -> Image.Image:
    def state(words: str, activation: float) -> str:
        return f"{words} {format_activation(activation, panel.threshold)}"

    evidence, below = panel.finding.evidence, _LINE + _TILE + 3
    views = views_of(picture, evidence.region, settings) if evidence else None
    cell = _titled(panel.title, views.marked if views else as_image(picture).convert("L"))
    draw, font = ImageDraw.Draw(cell), _font(13)
    draw.text((0, below), state("As it is: on", panel.finding.activation), _ON, font)
    if evidence is None or views is None:
        draw.text((0, below + _LINE), "Not grounded: no region passed.", _OFF, font)
        return cell
    draw.text((_TILE, below), f"area {evidence.area:.0%}", _MUTED, font, anchor="ra")
    for left, view, caption, ink in (
        (0, views.hidden, state("Hidden: off", evidence.hidden), _OFF),
        (_TILE - _THUMB, views.alone, state("Alone: on", evidence.alone), _ON),
    ):
        cell.paste(view.resize((_THUMB, _THUMB)), (left, below + _LINE))
        draw.text((left, below + _LINE + _THUMB + 3), caption, ink, font)
    chance = f"Random boxes that pass: {evidence.random_passed} of {evidence.random_boxes}"
    draw.text((0, below + 2 * _LINE + _THUMB), chance, _MUTED, font)
    return cell


def _titled(title: str, image: Image.Image) -> Image.Image:
    cell, font = Image.new("RGB", (_TILE, _CELL_HEIGHT), "white"), _font(15)
    while font.getlength(title) > _TILE:  # The threshold, at the end, must stay.
        middle = len(title) // 2
        title = f"{title[: middle - 1]}…{title[middle + 1 :]}"
    ImageDraw.Draw(cell).text((0, 0), title, _TEXT, font)
    cell.paste(image.resize((_TILE, _TILE)), (0, _LINE))
    return cell


def _wrapped(text: str, font: Font) -> Iterator[str]:
    row = ""
    for word in text.split():
        if row and font.getlength(f"{row} {word}") > _WIDTH - 2 * _GAP:
            yield row
            row = ""
        row = f"{row} {word}".lstrip()
    yield row


@cache
def _font(size: int) -> Font:
    """Pillow's own font has few letters beyond ASCII, so prefer one of the system's."""
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf"):
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)
