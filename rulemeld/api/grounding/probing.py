"""`probe`: perturb images until the network changes its mind, and say which predicates did it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rulemeld.api.grounding.image_run import ImageRun, make_folder, read_images
from rulemeld.data.image_folders import image_paths
from rulemeld.errors import InputError
from rulemeld.logic.randomness import generator
from rulemeld.progress import advance
from rulemeld.runs.exports.tables import csv_text
from rulemeld.storage import write_atomically
from rulemeld.vision.cache import content_key

if TYPE_CHECKING:
    from rulemeld.vision.grounding.probes import Change, Subject

_COLUMNS = (
    "image",
    "perturbation",
    "strength",
    "before",
    "after",
    "rank_score_after",
    "cause",
    "lost",
    "gained",
)


def probe(
    run: str | Path,
    images: str | Path,
    *,
    out: str | Path | None = None,
    limit: int = 100,
    seed: int = 0,
) -> dict[str, Any]:
    """Probe up to `limit` images, drawn at random, and return the counts by cause.

    Each changed prediction is listed in the CSV file `out` (`RUN/probes.csv`).
    """
    opened, file = ImageRun.open(run), Path(run, "probes.csv") if out is None else Path(out)
    if limit < 1:
        raise InputError(f"limit must be at least 1, but is {limit}.")
    if file.suffix.lower() != ".csv" or file.is_dir():
        raise InputError(f"{file} is not a name for a CSV file. Give --out a name ending in .csv.")
    table = read_images(images, seed)
    sample = table.take(np.arange(min(limit, len(table))))
    opened.features(sample.take(np.arange(1)))  # This refuses other weights than the run's.
    make_folder(file.parent)

    from rulemeld.vision.backbones import load_backbone
    from rulemeld.vision.grounding.probes import CAUSES, PERTURBATIONS, probe_picture

    backbone, subject = load_backbone(opened.terms.backbone), _subject(opened)
    counts = {name: dict.fromkeys(CAUSES, 0) for name in PERTURBATIONS}
    probed, same_class, lines = 0, 0, []
    for done, path in enumerate(image_paths(sample), 1):
        noise = generator(seed, "noise", content_key(path))
        label, changes = probe_picture(subject, backbone.read(path), noise)
        probed += bool(changes)
        for name, change in changes.items():
            if change:
                counts[name][change.cause] += 1
                same_class += change.label == change.predicates_label
                lines.append([path, name, *_cells(opened, label, change)])
        advance("Probing", done, len(sample))
    write_atomically(file, csv_text([_COLUMNS, *lines]).encode(errors="replace"))
    sizes = {"images": len(table), "drawn": len(sample), "probed": probed}
    return {**sizes, "causes": counts, "same_class": same_class, "file": str(file)}


def _subject(run: ImageRun) -> "Subject":
    import torch

    from rulemeld.vision.backbones import load_backbone
    from rulemeld.vision.grounding.probes import Subject

    return Subject(
        load_backbone(run.terms.backbone),
        torch.tensor(run.head.weight, dtype=torch.float32),
        torch.tensor(run.head.bias, dtype=torch.float32),
        active=lambda activations: run.score.predicates.active(activations[None])[0],
        decide=lambda active: int(run.score.predict(active[None])[0]),
    )


def _cells(run: ImageRun, label: int, change: "Change") -> list[str]:
    classes, conditions = run.model.classes, run.score.predicates.conditions
    lost, gained = (
        "; ".join(run.text(conditions[position]) for position in positions)
        for positions in (change.lost, change.gained)
    )
    names = [(*classes, "")[each] for each in (label, change.label, change.predicates_label)]
    return [f"{change.strength:.3g}", *names, change.cause, lost, gained]
