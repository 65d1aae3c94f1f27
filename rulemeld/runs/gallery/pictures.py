"""Findings drawn for people: the gallery's page, and the picture of one prediction.

Both show each region in its picture, beside exactly what the net saw in the two tests.
"""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from torch import Tensor

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.backbones import Backbone
from rulemeld.vision.grounding.experiment import alone, canvas, hidden, to_pixels
from rulemeld.vision.grounding.findings import (
    Example,
    Finding,
    GroundingMetrics,
    Mask,
    Region,
    VisualConcept,
)
from rulemeld.vision.predicates import format_activation

_OUTLINE = (255, 214, 10)
_DIMMED = 0.55  # the brightness outside a region


@dataclass(frozen=True)
class Views:
    """A region in its picture, and exactly what the network saw in the two tests."""

    marked: Image.Image
    hidden: Image.Image
    alone: Image.Image


def as_image(picture: Tensor) -> Image.Image:
    """Convert a tensor of (3, height, width) in [0, 1]."""
    return Image.fromarray(to_pixels(picture))


def views_of(picture: Tensor, region: Region, settings: GroundingSettings) -> Views:
    """Redraw the two tests with the fill and the seed that they were run with."""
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


_LARGE, _SMALL = 224, 128  # the sides of the page's images, in pixels


def render_gallery(
    concepts: Sequence[VisualConcept],
    rules: Mapping[str, Sequence[str]],
    backbone: Backbone,
    settings: GroundingSettings,
    report_link: str | None,
) -> str:
    """Return one self-contained page. `rules` holds each class's lines of the rule list."""
    environment = Environment(
        loader=PackageLoader("rulemeld.runs.gallery", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "metrics": lambda concept: GroundingMetrics.of([concept]),
        "pictures": partial(_pictures, backbone, settings),
        "file_name": lambda path: Path(path).name.encode(errors="replace").decode(),
        "percent": lambda fraction: f"{fraction:.0%}",
        "activation": format_activation,
    }
    by_class: dict[str, list[VisualConcept]] = {}
    for concept in concepts:
        by_class.setdefault(concept.label, []).append(concept)
    return environment.get_template("gallery.html").render(
        by_class=by_class,
        anchors={(c.label, c.condition): f"concept-{n}" for n, c in enumerate(concepts)},
        rules=rules,
        total=GroundingMetrics.of(concepts),
        backbone=backbone.name,
        settings=settings,
        report_link=report_link,
    )


def _pictures(backbone: Backbone, settings: GroundingSettings, example: Example) -> dict[str, str]:
    picture, evidence = backbone.read(example.path), example.finding.evidence
    if evidence is None:
        return {"marked": _inline(as_image(picture), _LARGE)}
    views = views_of(picture, evidence.region, settings)
    return {
        "marked": _inline(views.marked, _LARGE),
        "hidden": _inline(views.hidden, _SMALL),
        "alone": _inline(views.alone, _SMALL),
    }


def _inline(image: Image.Image, side: int) -> str:
    image.resize((side, side)).save(file := BytesIO(), "WEBP", quality=80)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# The layout of the picture of a prediction, in pixels.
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
    """One predicate that is on, in the picture of a prediction."""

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
    cells = [_titled("What the net sees", as_image(picture))]
    cells += [_cell(picture, panel, settings) for panel in panels]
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
