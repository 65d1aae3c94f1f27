"""`ground`: gather each rule predicate's validated regions, class by class (VisionLogic, 3.3).

It runs at one site, on that site's images, and sends nothing.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from rulemeld.clients.channel_names import check_names_version, write_names_template
from rulemeld.clients.image_run import ImageRun, make_folder, read_images
from rulemeld.data.conform import recode
from rulemeld.data.image_folders import CLASS
from rulemeld.errors import InputError
from rulemeld.logic.formulas import Condition
from rulemeld.logic.spelling import format_number
from rulemeld.logic.table import Table
from rulemeld.progress import log
from rulemeld.runs.folder import refresh_page
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.settings.loading import validate
from rulemeld.storage import JSON_KEY, to_json, write_atomically
from rulemeld.vision.grounding.findings import (
    Example,
    GroundingMetrics,
    Proportion,
    Role,
    VisualConcept,
    to_record,
)
from rulemeld.vision.own_models import BackboneSource
from rulemeld.vision.predicates import Floats, channel_name

if TYPE_CHECKING:
    from rulemeld.vision.backbones import Backbone

REGIONS_VERSION = 1
SUMMARY_VERSION = 1
GALLERY, PAGE = "gallery", "index.html"
_FROM_PROFILE = 2  # predicates shown for a class whose rules need none on


def ground(
    run: str | Path,
    images: str | Path,
    *,
    out: str | Path | None = None,
    per_predicate: int = 5,
    backbone: BackboneSource | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Write a gallery to `out` (`RUN/gallery`), and return the content of its `summary.json`.

    `backbone` is as for `load`. Further keywords are grounding settings, such as `search`.
    """
    method, opened = validate(GroundingSettings, settings), ImageRun.open(run, backbone)
    if per_predicate < 1:
        raise InputError(f"per_predicate must be at least 1, but is {per_predicate}.")
    folder = Path(run, GALLERY) if out is None else Path(out)
    _check_free(folder)
    check_names_version(folder / "names.toml")
    table = read_images(images, method.seed)

    from rulemeld.runs.gallery.pictures import render_gallery
    from rulemeld.vision.grounding.locating import ground_pairs
    from rulemeld.vision.grounding.segmenters import segmenter_file

    if method.segmenter:
        segmenter_file(method.segmenter)  # Missing weights should show before the long work.
    selections = _select(opened, table, per_predicate)
    make_folder(folder)
    network = opened.backbone()
    pairs = [(path, concept.predicate) for concept, paths in selections for path in paths]
    findings = ground_pairs(network, pairs, method)
    concepts = [
        replace(concept, examples=tuple(Example(p, findings[p, concept.predicate]) for p in paths))
        for concept, paths in selections
    ]
    summary, regions = _summary(concepts), _regions(concepts, method, network)
    for name, content in (("regions.json", regions), ("summary.json", summary)):
        write_atomically(folder / name, to_json(content) + "\n")
    uses = [(channel_name(concept.predicate.channel), concept.label) for concept in concepts]
    write_names_template(folder / "names.toml", opened.model, uses)
    page = render_gallery(concepts, _class_rules(opened), network, method, _link(run, folder))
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
    form, classes = run.model.form, run.model.classes
    lines: dict[str, list[str]] = {name: [] for name in classes}
    labels = [*(rule.label for rule in form.rules), form.outcomes[-1]]
    for label, line in zip(labels, run.run.rules, strict=True):
        lines[classes[label]].append(line)
    return lines


def _link(run: str | Path, folder: Path) -> str | None:
    report = Path(run, "report.html")
    return quote(os.path.relpath(report, folder)) if report.exists() else None


def _summary(concepts: Sequence[VisualConcept]) -> dict[str, Any]:
    """Only names and counts: the one file of a gallery, with the names, that may leave the site."""
    entries = [
        {
            "class": concept.label,
            "predicate": concept.condition,
            "name": concept.name,
            "role": concept.role,
            **GroundingMetrics.of([concept]).counts(),
        }
        for concept in concepts
        if not concept.shown_under
    ]
    total = GroundingMetrics.of(concepts).counts()
    return {JSON_KEY: SUMMARY_VERSION, "total": total, "predicates": entries}


def _regions(
    concepts: Sequence[VisualConcept], method: GroundingSettings, network: "Backbone"
) -> dict[str, Any]:
    from rulemeld.vision.grounding.locating import image_box

    entries = [
        {
            "image": os.fsencode(path).decode(errors="replace"),
            "class": concept.label,
            **vars(concept.predicate),
            **to_record(finding),
            "image_box": image_box(network, path, finding),
        }
        for concept in concepts
        for path, finding in concept.examples
    ]
    return {
        JSON_KEY: REGIONS_VERSION,
        "picture_side": network.size if network.preprocessing.is_fixed else None,
        "settings": method.model_dump(),
        "findings": entries,
    }


# A concept without its findings yet, and the images on which to ground it.
_Selection = tuple[VisualConcept, list[str]]


def _select(run: ImageRun, images: Table, per_predicate: int) -> list[_Selection]:
    """Take the first images on which each predicate is on, for each class that has images.

    A predicate that must be off is shown only once, and by choice where a class needs it on.
    """
    selections = list(_select_each(run, images, per_predicate))
    homes: dict[str, str] = {}
    for concept, paths in sorted(selections, key=lambda each: each[0].role == "off"):
        if paths:
            homes.setdefault(concept.condition, concept.label)
    for position, (concept, _) in enumerate(selections):
        home = homes.get(concept.condition, concept.label)
        if concept.role == "off" and home != concept.label:
            selections[position] = replace(concept, shown_under=home), []
    return selections


def _select_each(run: ImageRun, images: Table, per_predicate: int) -> Iterator[_Selection]:
    paths, features = run.files(images), run.features(images)
    labels = _labels(run, images, features)
    for label in np.unique(labels).tolist():
        in_class = labels == label
        for condition, role in class_predicates(run, label).items():
            predicate = run.predicate(condition)
            is_on = np.array([predicate.holds(z) for z in features[:, predicate.channel].tolist()])
            concept = VisualConcept(
                label=run.model.classes[label],
                predicate=predicate,
                condition=_unnamed(condition),
                name=run.model.vocabulary.by_name[condition.column].display_name,
                role=role,
                on_in_class=Proportion(int(is_on[in_class].sum()), int(in_class.sum())),
                on_elsewhere=Proportion(int(is_on[~in_class].sum()), int((~in_class).sum())),
            )
            among = ~in_class if role == "off" else in_class
            rows = np.flatnonzero(is_on & among)[:per_predicate]
            yield concept, [paths[row] for row in rows]


def class_predicates(run: ImageRun, label: int) -> dict[Condition, Role]:
    """Return what a class's rules need, in the order in which they first need it."""
    roles: dict[Condition, Role] = {}
    clauses = (rule.clause for rule in run.model.form.rules if rule.label == label)
    # An expert's edit may test a channel in another way than by a threshold.
    for condition in (c for clause in clauses for c in clause if c.is_bound):
        if run.needs_presence(condition):
            roles[condition] = "on"
        else:
            roles.setdefault(condition.negated(), "off")
    if "on" not in roles.values():  # such as the class of `otherwise`
        conditions, ranks = run.score.predicates.conditions, run.score.ranks[label]
        for position in np.argsort(ranks, kind="stable")[:_FROM_PROFILE]:
            if ranks[position] < len(ranks):  # The worst rank is for what the class never showed.
                roles.setdefault(conditions[position], "profile")
    return dict(sorted(roles.items(), key=lambda entry: entry[1] == "off"))


def _unnamed(condition: Condition) -> str:
    return f"{condition.column} {condition.op} {format_number(float(condition.value or 0))}"


def _labels(run: ImageRun, images: Table, features: Floats) -> NDArray[np.intp]:
    """An image's class is its subfolder, if the run knows that, or else what the network says."""
    labels = run.head.predict(features)
    named = np.zeros(len(images), bool)
    if CLASS in images.columns:
        positions = recode(images.columns[CLASS], run.model.classes).values
        named = (positions >= 0) & (positions < len(run.model.classes))
        labels[named] = positions[named]
    if not named.all():
        log.warning(
            "%s: %d image(s) are in no class's subfolder, and take the net's class.",
            images.source,
            (~named).sum(),
        )
    return labels
