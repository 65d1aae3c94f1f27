"""Ground one predicate on one picture: search, refine, and set the result beside chance."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.boxes import Box, Region, placed_at_random, whole_picture
from rulemeld.vision.grounding.experiment import Experiment, Network, Predicate
from rulemeld.vision.grounding.fast_search import fast_search
from rulemeld.vision.grounding.fills import canvas, pasted
from rulemeld.vision.grounding.paper_search import paper_search
from rulemeld.vision.grounding.refinement import Outliner, refine


@dataclass(frozen=True)
class Evidence:
    """A region that passed both tests, and the activations that show it."""

    region: Region
    area: float  # as a share of the picture
    hidden: float
    alone: float
    passes_on_noise: bool  # the stricter sufficiency test of the paper's section C.1
    random_boxes: int
    random_passed: int


@dataclass(frozen=True)
class Finding:
    """The outcome for one predicate on one picture. Without evidence, no region was found."""

    activation: float
    search_passes: int
    evidence: Evidence | None


def ground_predicate(
    network: Network,
    picture: Tensor,
    predicate: Predicate,
    settings: GroundingSettings,
    outliner: Outliner | None = None,
) -> Finding:
    """Look for a small region that is necessary and sufficient for a predicate."""
    experiment = Experiment(network, picture, predicate, settings)
    box = find_box(experiment, settings) if predicate.holds(experiment.original) else None
    search_passes = experiment.passes
    evidence = _gather_evidence(experiment, box, settings, outliner) if box else None
    return Finding(experiment.original, search_passes, evidence)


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
