"""VisionLogic's Algorithm 1 (with section C.1): shrink a first box at random while it passes."""

import numpy as np

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.boxes import Box, central_box, random_shrink
from rulemeld.vision.grounding.experiment import Experiment
from rulemeld.vision.grounding.heat import segment_boxes


def paper_search(experiment: Experiment, settings: GroundingSettings) -> Box | None:
    """Return the smallest box of several trials, or None if no first box passes."""
    first = next(filter(experiment.run_both_tests, first_boxes(experiment)), None)
    if first is None:
        return None
    rng = np.random.default_rng(settings.seed)
    boxes = [_shrink_fully(experiment, first, settings, rng) for _ in range(settings.trials)]
    return min(boxes, key=lambda box: box.area)


def first_boxes(experiment: Experiment) -> list[Box]:
    """Return the paper's first box, then those to fall back on."""
    patch_size = experiment.network.patch_size
    from_map = [] if patch_size else segment_boxes(experiment.heat)
    return list(dict.fromkeys([*from_map, central_box(experiment.size, patch_size)]))


def _shrink_fully(
    experiment: Experiment, box: Box, settings: GroundingSettings, rng: np.random.Generator
) -> Box:
    failures = 0
    while failures < settings.attempts:
        proposal = random_shrink(box, settings.shrink, rng)
        if proposal.area < box.area and experiment.run_both_tests(proposal):
            box, failures = proposal, 0
        else:
            failures += 1
    return box
