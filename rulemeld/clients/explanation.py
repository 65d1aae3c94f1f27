"""`explain` and `probe`: why an image got its prediction, and what it takes to change it.

Both run at one site, on that site's images, and send nothing.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rulemeld.clients.image_run import ImageRun, make_folder, read_images
from rulemeld.data.image_folders import table_of_images
from rulemeld.errors import InputError
from rulemeld.logic.formulas import Condition
from rulemeld.logic.grammar import NO_RULE
from rulemeld.logic.rows import Rows
from rulemeld.logic.sampling import generator
from rulemeld.logic.table import Table
from rulemeld.progress import advance
from rulemeld.runs.exports import csv_text
from rulemeld.runs.gallery.tables import describe_prediction
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.settings.loading import validate
from rulemeld.storage import write_atomically
from rulemeld.vision.cache import content_key
from rulemeld.vision.checks import require_vision
from rulemeld.vision.grounding.findings import to_record
from rulemeld.vision.own_models import BackboneSource
from rulemeld.vision.predicates import Floats

if TYPE_CHECKING:
    from rulemeld.vision.grounding.probes import Change

PROBE_COLUMNS = "image,perturbation,strength,before,after,rank_score_after,cause,lost,gained"


def explain(
    run: str | Path,
    image: str | Path,
    *,
    out: str | Path | None = None,
    backbone: BackboneSource | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Write a PNG file to `out` (in `RUN/explanations`), and return what it shows.

    `backbone` is as for `load`. Further keywords are grounding settings, such as `search`.
    """
    method, opened = validate(GroundingSettings, settings), ImageRun.open(run, backbone)
    file = _destination(run, Path(image), out)
    require_vision()

    from rulemeld.runs.gallery.pictures import Panel, render_explanation
    from rulemeld.vision.grounding.locating import ground_pairs, image_box
    from rulemeld.vision.images import read_image

    table = table_of_images([image])
    (path,) = opened.files(table)
    read_image(path, at_least=1)  # A bad file is named before a backbone is loaded.
    features = opened.features(table)
    facts, conditions = _decision(opened, table, features)
    predicates = {opened.text(condition): opened.predicate(condition) for condition in conditions}
    make_folder(file.parent)
    network = opened.backbone()
    findings = ground_pairs(network, [(path, each) for each in predicates.values()], method)
    panels = [Panel(text, p.threshold, findings[path, p]) for text, p in predicates.items()]
    found = [
        {"predicate": text, **vars(p), **to_record(findings[path, p])}
        | {"image_box": image_box(network, path, findings[path, p])}
        for text, p in predicates.items()
    ]
    result = {**facts, "predicates": found, "picture": str(file)}
    lines = describe_prediction(result)
    write_atomically(file, render_explanation(network.read(path), lines, panels, method))
    return result


def _destination(run: str | Path, image: Path, out: str | Path | None) -> Path:
    file = Path(run, "explanations", f"{image.name}.png") if out is None else Path(out)
    if file.suffix.lower() != ".png" or file.is_dir():
        raise InputError(f"{file} is not a name for a PNG file. Give --out a name ending in .png.")
    if file.resolve() == image.resolve():
        raise InputError(f"{file} is the image itself. Choose another --out.")
    return file


def _decision(
    run: ImageRun, table: Table, features: Floats
) -> tuple[dict[str, Any], list[Condition]]:
    """Return the prediction, and what is on: the rule's predicates, then the others by rank."""
    learner, config = run.run.learner, run.run.config
    ((label,), (probability,), (reason,)), _ = run.run.predict(table)
    rows = Rows(learner.encode(table, config), np.zeros(1, np.intp))
    form = run.model.form
    holding = [position for position, clause in enumerate(form.clauses) if rows.matching(clause)]
    deciding = [*holding, -1][:1] if form.points is None else holding
    agrees = bool(form.predict(rows)[0] == label)
    for_it = (form.rules[line] for line in deciding if line >= 0 and agrees)
    clause = [condition for rule in for_it if rule.label == label for condition in rule.clause]
    in_rule = [c for c in clause if c.is_bound and run.needs_presence(c)]
    (is_on,), known = run.score.predicates.active(features), run.score.predicates.conditions
    by_rank = [known[i] for i in np.argsort(run.score.ranks[label], kind="stable") if is_on[i]]
    facts = {
        "prediction": run.model.classes[label],
        "probability": float(probability),
        "decided_by": "rank score" if reason.startswith("rank score: ") else "rules",
        "rule": "; ".join(run.run.rules[line] for line in deciding) or NO_RULE,
        "rule_agrees": agrees,
        "net": run.model.classes[run.head.predict(features)[0]],
    }
    return facts, [*in_rule, *by_rank]


def probe(
    run: str | Path,
    images: str | Path,
    *,
    out: str | Path | None = None,
    limit: int = 100,
    seed: int = 0,
    backbone: BackboneSource | None = None,
) -> dict[str, Any]:
    """Probe up to `limit` images, drawn at random, and return the counts by cause.

    Each changed prediction is listed in the CSV file `out` (`RUN/probes.csv`).
    `backbone` is as for `load`.
    """
    opened = ImageRun.open(run, backbone)
    file = Path(run, "probes.csv") if out is None else Path(out)
    if limit < 1:
        raise InputError(f"limit must be at least 1, but is {limit}.")
    if file.suffix.lower() != ".csv" or file.is_dir():
        raise InputError(f"{file} is not a name for a CSV file. Give --out a name ending in .csv.")
    table = read_images(images, seed)
    sample = table.take(np.arange(min(limit, len(table))))
    network, head, score = opened.backbone(), opened.head, opened.score
    make_folder(file.parent)

    import torch

    from rulemeld.vision.grounding.probes import CAUSES, PERTURBATIONS, Subject, probe_picture

    subject = Subject(
        network,
        torch.tensor(head.weight, dtype=torch.float32),
        torch.tensor(head.bias, dtype=torch.float32),
        active=lambda activations: score.predicates.active(activations[None])[0],
        decide=lambda active: int(score.predict(active[None])[0]),
    )
    counts = {name: dict.fromkeys(CAUSES, 0) for name in PERTURBATIONS}
    probed, same_class, lines = 0, 0, []
    for done, path in enumerate(opened.files(sample), 1):
        noise = generator(seed, "noise", content_key(path))
        label, changes = probe_picture(subject, network.read(path), noise)
        probed += bool(changes)
        for name, change in changes.items():
            if change:
                counts[name][change.cause] += 1
                same_class += change.label == change.predicates_label
                lines.append([path, name, *_cells(opened, label, change)])
        advance("Probing", done, len(sample))
    write_atomically(file, csv_text([PROBE_COLUMNS.split(","), *lines]).encode(errors="replace"))
    sizes = {"images": len(table), "drawn": len(sample), "probed": probed}
    return {**sizes, "causes": counts, "same_class": same_class, "file": str(file)}


def _cells(run: ImageRun, label: int, change: "Change") -> list[str]:
    classes, conditions = run.model.classes, run.score.predicates.conditions
    lost, gained = (
        "; ".join(run.text(conditions[position]) for position in positions)
        for positions in (change.lost, change.gained)
    )
    names = [(*classes, "")[each] for each in (label, change.label, change.predicates_label)]
    return [f"{change.strength:.3g}", *names, change.cause, lost, gained]
