"""The gallery: one self-contained page with each class's concepts and their evidence."""

import base64
from collections.abc import Mapping, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.backbones import Backbone
from rulemeld.vision.grounding.concepts import Concept, Example, Figures
from rulemeld.vision.grounding.drawing import as_image, views_of
from rulemeld.vision.grounding.predicate import format_activation

_LARGE, _SMALL = 224, 128


def render_gallery(
    concepts: Sequence[Concept],
    rules: Mapping[str, Sequence[str]],
    backbone: Backbone,
    settings: GroundingSettings,
    report_link: str | None,
) -> str:
    """`rules` holds each class's lines of the rule list."""
    environment = Environment(
        loader=PackageLoader("rulemeld.runs.gallery", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figures": lambda concept: Figures.of([concept]),
        "pictures": partial(_pictures, backbone, settings),
        "file_name": lambda path: Path(path).name.encode(errors="replace").decode(),
        "percent": lambda share: f"{share:.0%}",
        "activation": format_activation,
    }
    by_class: dict[str, list[Concept]] = {}
    for concept in concepts:
        by_class.setdefault(concept.label, []).append(concept)
    return environment.get_template("gallery.html").render(
        by_class=by_class,
        anchors={(c.label, c.condition): f"concept-{n}" for n, c in enumerate(concepts)},
        rules=rules,
        total=Figures.of(concepts),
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
