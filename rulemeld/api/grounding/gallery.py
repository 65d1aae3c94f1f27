"""`ground`: gather each rule predicate's validated regions, class by class."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rulemeld.api.grounding.image_run import ImageRun, make_folder, read_images
from rulemeld.api.grounding.names import check_names_version, write_names_template
from rulemeld.api.grounding.selection import select
from rulemeld.errors import InputError
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.settings.loading import validate
from rulemeld.storage import JSON_KEY, to_json, write_atomically
from rulemeld.vision.grounding.concepts import Concept, Example, Figures
from rulemeld.vision.grounding.findings import to_record
from rulemeld.vision.predicates import channel_name

REGIONS_VERSION = 1
SUMMARY_VERSION = 1
GALLERY, PAGE = "gallery", "index.html"


def ground(
    run: str | Path,
    images: str | Path,
    *,
    out: str | Path | None = None,
    per_predicate: int = 5,
    **settings: Any,
) -> dict[str, Any]:
    """Write a gallery to `out` (`RUN/gallery`), and return the content of its `summary.json`.

    Further keywords are grounding settings, such as `search`, `fill` and `segmenter`.
    """
    method, opened = validate(GroundingSettings, settings), ImageRun.open(run)
    if per_predicate < 1:
        raise InputError(f"per_predicate must be at least 1, but is {per_predicate}.")
    folder = Path(run, GALLERY) if out is None else Path(out)
    _check_free(folder)
    check_names_version(folder / "names.toml")
    table = read_images(images, method.seed)

    from rulemeld.runs.gallery.page import render_gallery
    from rulemeld.runs.report.page import refresh_page
    from rulemeld.vision.backbones import load_backbone
    from rulemeld.vision.grounding.segmenters import segmenter_file
    from rulemeld.vision.grounding.store import ground_pairs

    if method.segmenter:
        segmenter_file(method.segmenter)  # Missing weights should show before the long work.
    selections = select(opened, table, per_predicate)
    make_folder(folder)
    backbone = load_backbone(opened.terms.backbone)
    pairs = [(path, concept.predicate) for concept, paths in selections for path in paths]
    findings = ground_pairs(backbone, pairs, method)
    concepts = [
        replace(concept, examples=tuple(Example(p, findings[p, concept.predicate]) for p in paths))
        for concept, paths in selections
    ]
    summary, regions = _summary(concepts), _regions(concepts, method, backbone.size)
    for name, content in (("regions.json", regions), ("summary.json", summary)):
        write_atomically(folder / name, to_json(content) + "\n")
    uses = [(channel_name(concept.predicate.channel), concept.label) for concept in concepts]
    write_names_template(folder / "names.toml", opened.model, uses)
    page = render_gallery(concepts, _class_rules(opened), backbone, method, _link(run, folder))
    write_atomically(folder / PAGE, page)
    refresh_page(Path(run))
    return summary


def _check_free(folder: Path) -> None:
    """An earlier gallery is replaced; somebody else's files are not."""
    if (folder / "regions.json").exists():
        return
    for name in (PAGE, "summary.json"):
        if (folder / name).exists():
            raise InputError(f"{folder} holds a {name} that is no gallery's. Choose another --out.")


def _class_rules(run: ImageRun) -> dict[str, list[str]]:
    rule_list, classes = run.model.rule_list, run.model.classes
    lines: dict[str, list[str]] = {name: [] for name in classes}
    for label, line in zip(rule_list.outcomes, run.run.rules, strict=True):
        lines[classes[label]].append(line)
    return lines


def _link(run: str | Path, folder: Path) -> str | None:
    report = Path(run, "report.html")
    return quote(os.path.relpath(report, folder)) if report.exists() else None


def _summary(concepts: Sequence[Concept]) -> dict[str, Any]:
    """Only names and counts: the one file of a gallery, with the names, that may leave the site."""
    entries = [
        {
            "class": concept.label,
            "predicate": concept.condition,
            "name": concept.name,
            "role": concept.role,
            **Figures.of([concept]).counts(),
        }
        for concept in concepts
        if not concept.shown_under
    ]
    total = Figures.of(concepts).counts()
    return {JSON_KEY: SUMMARY_VERSION, "total": total, "predicates": entries}


def _regions(concepts: Sequence[Concept], method: GroundingSettings, side: int) -> dict[str, Any]:
    entries = [
        {
            "image": os.fsencode(path).decode(errors="replace"),
            "class": concept.label,
            **vars(concept.predicate),
            **to_record(finding),
        }
        for concept in concepts
        for path, finding in concept.examples
    ]
    return {
        JSON_KEY: REGIONS_VERSION,
        "picture_side": side,
        "settings": method.model_dump(),
        "findings": entries,
    }
