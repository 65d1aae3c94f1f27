"""Ground one predicate on one picture: search, refine, and set the result beside chance."""

import numpy as np
from torch import Tensor

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.boxes import Box, placed_at_random, whole_picture
from rulemeld.vision.grounding.experiment import Experiment, Network
from rulemeld.vision.grounding.fast_search import fast_search
from rulemeld.vision.grounding.fills import canvas, pasted
from rulemeld.vision.grounding.findings import Evidence, Finding
from rulemeld.vision.grounding.paper_search import paper_search
from rulemeld.vision.grounding.predicate import Predicate
from rulemeld.vision.grounding.refinement import Outliner, refine


def ground_predicate(
    network: Network,
    picture: Tensor,
    predicate: Predicate,
    original: float,
    settings: GroundingSettings,
    outliner: Outliner | None = None,
) -> Finding:
    """Look for a small region that is necessary and sufficient for a predicate.

    `original` is the activation that showed the predicate to be on, in the untouched picture.
    """
    experiment = Experiment(network, picture, predicate, original, settings)
    box = find_box(experiment, settings) if predicate.holds(original) else None
    search_passes = experiment.passes
    evidence = _gather_evidence(experiment, box, settings, outliner) if box else None
    return Finding(original, search_passes, evidence)


def find_box(experiment: Experiment, settings: GroundingSettings) -> Box | None:
    box = (
        fast_search(experiment) if settings.search == "fast" else paper_search(experiment, settings)
    )
    # The whole picture passes whenever the fill works at all, and points at nothing.
    return None if box == whole_picture(experiment.size) else box


def random_boxes(box: Box, picture: Box, settings: GroundingSettings) -> list[Box]:
    """Return boxes of the same shape as `box`, placed anywhere."""
    rng = np.random.default_rng([settings.seed, *box])
    return [
        placed_at_random(box.height, box.width, picture, rng) for _ in range(settings.random_boxes)
    ]


def _gather_evidence(
    experiment: Experiment, box: Box, settings: GroundingSettings, outliner: Outliner | None
) -> Evidence:
    region = refine(experiment, box, outliner) if outliner else box
    picture, everything = experiment.picture, whole_picture(experiment.size)
    on_noise = pasted(picture, canvas(picture, "noise", settings.seed), region)
    return Evidence(
        region=region,
        area=region.area / everything.area,
        hidden=experiment.when_hidden[region],
        alone=experiment.when_alone[region],
        passes_on_noise=experiment.predicate.holds(experiment.activation(on_noise)),
        random_boxes=settings.random_boxes,
        random_passed=sum(map(experiment.passes_tests, random_boxes(box, everything, settings))),
    )
