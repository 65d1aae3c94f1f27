"""`explain`: one picture of why an image got its prediction."""

from pathlib import Path
from typing import Any

import numpy as np

from rulemeld.api.grounding.image_run import ImageRun, is_threshold, make_folder
from rulemeld.data.image_folders import table_of_images
from rulemeld.errors import InputError
from rulemeld.logic.formulas import Condition
from rulemeld.logic.rules import Rows
from rulemeld.logic.table import Table
from rulemeld.runs.gallery.tables import describe_prediction
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.settings.loading import validate
from rulemeld.storage import write_atomically
from rulemeld.vision.counting import Floats
from rulemeld.vision.extra import require_vision
from rulemeld.vision.grounding.findings import to_record


def explain(
    run: str | Path, image: str | Path, *, out: str | Path | None = None, **settings: Any
) -> dict[str, Any]:
    """Write a PNG file to `out` (in `RUN/explanations`), and return what it shows.

    Further keywords are grounding settings, such as `search`, `fill` and `segmenter`.
    """
    method, opened = validate(GroundingSettings, settings), ImageRun.open(run)
    path = str(Path(image).absolute())
    file = _destination(run, Path(image), out)
    require_vision()

    from rulemeld.runs.gallery.explanation import Panel, render_explanation
    from rulemeld.vision.backbones import load_backbone
    from rulemeld.vision.grounding.store import ground_pairs
    from rulemeld.vision.images import read_image

    read_image(image, at_least=1)  # A bad file is named before a backbone is loaded.
    table = table_of_images([path])
    features = opened.features(table)
    facts, conditions = _decision(opened, table, features)
    predicates = {opened.text(condition): opened.predicate(condition) for condition in conditions}
    make_folder(file.parent)
    backbone = load_backbone(opened.terms.backbone)
    findings = ground_pairs(backbone, [(path, each) for each in predicates.values()], method)
    panels = [Panel(text, p.threshold, findings[path, p]) for text, p in predicates.items()]
    found = [
        {"predicate": text, **vars(p), **to_record(findings[path, p])}
        for text, p in predicates.items()
    ]
    result = {**facts, "predicates": found, "picture": str(file)}
    lines = describe_prediction(result)
    write_atomically(file, render_explanation(backbone.read(path), lines, panels, method))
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
    (line,) = rows.first_match(run.model.rule_list.clauses)
    agrees = run.model.lines[line].then == run.model.classes[label]
    clause = run.model.lines[line].when if agrees else ()
    in_rule = [c for c in clause if is_threshold(c) and run.needs_presence(c)]
    (is_on,), known = run.score.predicates.active(features), run.score.predicates.conditions
    by_rank = [known[i] for i in np.argsort(run.score.ranks[label], kind="stable") if is_on[i]]
    facts = {
        "prediction": run.model.classes[label],
        "probability": float(probability),
        "decided_by": "rank score" if reason.startswith("rank score: ") else "rules",
        "rule": run.run.rules[line],
        "rule_agrees": agrees,
        "net": run.model.classes[run.head.predict(features)[0]],
    }
    return facts, [*in_rule, *by_rank]
