"""VisionLogic's Algorithm 1, with section C.1: shrink a first box at random while it passes.

InitialGuess is `first_boxes`, RefineRegion is `random_shrink`, and LocateCriticalSection is
`paper_search`. The two tests are in `experiment`.
"""

import math

import numpy as np
from scipy import ndimage

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.experiment import Experiment, Heat
from rulemeld.vision.grounding.findings import Box, Mask, Size, placed_at_random

SEGMENT_LEVEL = 0.15  # of the greatest heat (section C.1)
CENTRAL_FRACTION = 0.9  # of the picture's area (section C.1)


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


def segment_boxes(heat: Heat) -> list[Box]:
    """Return the box round the largest hot segment, then the box round all of them."""
    hot = heat > SEGMENT_LEVEL * heat.max()
    if not hot.any():
        return []
    segments, _ = ndimage.label(hot)
    largest = np.bincount(segments[hot]).argmax()
    return [_box_around(segments == largest), _box_around(hot)]


def _box_around(mask: Mask) -> Box:
    """Return the tightest box round a mask that is not empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)


def central_box(size: Size, patch_size: int | None) -> Box:
    """Return the box of whole patches that comes nearest to the middle 90% of the picture."""
    step = patch_size or 1
    rows, columns = size[0] // step, size[1] // step
    kept_rows = max(1, round(rows * math.sqrt(CENTRAL_FRACTION)))
    kept_columns = max(1, round(CENTRAL_FRACTION * rows * columns / kept_rows))
    top, left = (rows - kept_rows) // 2, (columns - kept_columns) // 2
    return Box(left * step, top * step, (left + kept_columns) * step, (top + kept_rows) * step)


def random_shrink(box: Box, factor: float, rng: np.random.Generator) -> Box:
    """Return a box inside `box` with about `factor` of its area, of random shape and place."""
    across = rng.uniform(factor, 1.0)
    width = max(1, round(box.width * across))
    height = max(1, round(box.height * factor / across))
    return placed_at_random(height, width, box, rng)
