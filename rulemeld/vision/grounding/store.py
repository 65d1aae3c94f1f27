"""Findings are kept as they come, so that interrupted work goes on where it stopped."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from rulemeld.progress import advance
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.backbones import Backbone
from rulemeld.vision.cache import Cache, content_key, file_stamp
from rulemeld.vision.features import backbone_card, image_features
from rulemeld.vision.grounding.findings import FORMAT_VERSION, Finding, from_record, to_record
from rulemeld.vision.grounding.locating import ground_predicate
from rulemeld.vision.grounding.predicate import Predicate
from rulemeld.vision.grounding.segmenters import load_segmenter, segmenter_file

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

    card, segmenter = backbone_card(backbone.name), cache(load_segmenter)
    for path, predicates in waiting.items():
        advance("Grounding", len(findings), len(keys))
        picture = backbone.read(path)
        (features,) = image_features(card, [path])
        outliner = segmenter(settings.segmenter).outliner(picture) if settings.segmenter else None
        for predicate in predicates:
            original = float(features[predicate.channel])
            finding = ground_predicate(backbone, picture, predicate, original, settings, outliner)
            kept.put({keys[path, predicate]: json.dumps(to_record(finding)).encode()})
            findings[path, predicate] = finding
    advance("Grounding", len(keys), len(keys))
    return findings


def _method(backbone: Backbone, settings: GroundingSettings) -> str:
    weights = file_stamp(segmenter_file(settings.segmenter)) if settings.segmenter else ""
    return f"{backbone.hash} {settings.model_dump_json()} {weights}"
