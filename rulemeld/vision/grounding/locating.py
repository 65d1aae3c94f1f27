"""Ground predicates on pictures: search, refine, and set the result beside chance (section 3.3).

Findings are cached as they come, so that interrupted work goes on where it stopped.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np
from torch import Tensor

from rulemeld.progress import advance
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.backbones import Backbone
from rulemeld.vision.cache import Cache, content_key, file_stamp
from rulemeld.vision.features import image_features
from rulemeld.vision.grounding.experiment import Experiment, canvas, pasted
from rulemeld.vision.grounding.fast_search import fast_search
from rulemeld.vision.grounding.findings import (
    FORMAT_VERSION,
    Box,
    Finding,
    GroundedRegion,
    from_record,
    placed_at_random,
    to_record,
    whole_picture,
)
from rulemeld.vision.grounding.paper_search import paper_search
from rulemeld.vision.grounding.segmenters import Outliner, load_segmenter, refine, segmenter_file
from rulemeld.vision.predicates import Predicate


def ground_predicate(
    network: Backbone,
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
    evidence = _validated(experiment, box, settings, outliner) if box else None
    return Finding(original, search_passes, evidence)


def find_box(experiment: Experiment, settings: GroundingSettings) -> Box | None:
    """Run the search that the settings name. None means that no box passed."""
    if settings.search == "fast":
        box = fast_search(experiment)
    else:
        box = paper_search(experiment, settings)
    # The whole picture passes whenever the fill works at all, and points at nothing.
    return None if box == whole_picture(experiment.size) else box


def random_boxes(box: Box, picture: Box, settings: GroundingSettings) -> list[Box]:
    """Return boxes of the same shape as `box`, placed anywhere."""
    rng = np.random.default_rng([settings.seed, *box])
    return [
        placed_at_random(box.height, box.width, picture, rng) for _ in range(settings.random_boxes)
    ]


def _validated(
    experiment: Experiment, box: Box, settings: GroundingSettings, outliner: Outliner | None
) -> GroundedRegion:
    region = refine(experiment, box, outliner) if outliner else box
    picture, everything = experiment.picture, whole_picture(experiment.size)
    on_noise = pasted(picture, canvas(picture, "noise", settings.seed), region)
    return GroundedRegion(
        region=region,
        area=region.area / everything.area,
        hidden=experiment.when_hidden[region],
        alone=experiment.when_alone[region],
        passes_on_noise=experiment.predicate.holds(experiment.activation(on_noise)),
        random_boxes=settings.random_boxes,
        random_passed=sum(map(experiment.passes_tests, random_boxes(box, everything, settings))),
    )


Pair = tuple[str, Predicate]  # an image's path, and a predicate that is on there


def ground_pairs(
    backbone: Backbone, pairs: Iterable[Pair], settings: GroundingSettings
) -> dict[Pair, Finding]:
    """Ground each pair, unless it was done before with the same image, weights and settings."""
    kept, method = Cache(f"findings-v{FORMAT_VERSION}"), _method(backbone, settings)
    keys = {pair: f"{content_key(pair[0])} {pair[1]} {method}" for pair in pairs}
    stored = dict(kept.get(list(keys.values())))
    findings, waiting = {}, defaultdict(list)
    for (path, predicate), key in keys.items():
        if key in stored:
            findings[path, predicate] = from_record(json.loads(stored[key]))
        else:
            waiting[path].append(predicate)

    segmenter = cache(load_segmenter)
    for path, predicates in waiting.items():
        advance("Grounding", len(findings), len(keys))
        picture = backbone.read(path)
        (features,) = image_features(backbone.card, [path])
        outliner = segmenter(settings.segmenter).outliner(picture) if settings.segmenter else None
        for predicate in predicates:
            original = float(features[predicate.channel])
            finding = ground_predicate(backbone, picture, predicate, original, settings, outliner)
            kept.put({keys[path, predicate]: json.dumps(to_record(finding)).encode()})
            findings[path, predicate] = finding
    advance("Grounding", len(keys), len(keys))
    return findings


def image_box(backbone: Backbone, path: str, finding: Finding) -> list[int] | None:
    """Return a finding's box in the pixels of the upright image, if it has a place there."""
    return backbone.in_image(path, finding.evidence.region.frame) if finding.evidence else None


def _method(backbone: Backbone, settings: GroundingSettings) -> str:
    weights = file_stamp(segmenter_file(settings.segmenter)) if settings.segmenter else ""
    return f"{backbone.hash} {settings.model_dump_json()} {weights}"
