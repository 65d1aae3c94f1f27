"""A backbone's activations for image files, from the cache where possible.

Nothing here imports torch until an image is met for the first time.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from rulemeld.errors import InputError
from rulemeld.progress import advance
from rulemeld.vision.cache import Shelf, content_key, file_stamp
from rulemeld.vision.extra import require_vision

_IMAGES_PER_WRITE = 128


@dataclass(frozen=True, eq=False)
class BackboneCard:
    """What is known of a backbone without building it."""

    name: str
    hash: str
    head_weight: NDArray[np.float32]
    head_bias: NDArray[np.float32]

    @property
    def channels(self) -> int:
        return self.head_weight.shape[1]


def backbone_card(name: str) -> BackboneCard:
    """Describe a backbone. It is loaded only if it is new, or its weights file has changed."""
    require_vision()
    shelf = Shelf("backbones")
    # A name that holds a relative path means another file in another folder.
    file = Path(name.rpartition("@")[2]).expanduser()
    key = f"{name} {file.resolve()}" if file.is_file() else name
    stored = dict(shelf.get([f"{key} facts", f"{key} head"]))
    if len(stored) == 2:
        facts, head = json.loads(stored[f"{key} facts"]), load(stored[f"{key} head"])
        if Path(facts["file"]).is_file() and file_stamp(facts["file"]) == facts["stamp"]:
            return BackboneCard(name, facts["hash"], head["weight"], head["bias"])

    from rulemeld.vision.backbones import load_backbone

    backbone = load_backbone(name)
    weights = backbone.file.resolve()
    facts = {"hash": backbone.hash, "file": str(weights), "stamp": file_stamp(weights)}
    head = {"weight": backbone.head_weight, "bias": backbone.head_bias}
    shelf.put({f"{key} facts": json.dumps(facts).encode(), f"{key} head": save(head)})
    return BackboneCard(name, backbone.hash, backbone.head_weight, backbone.head_bias)


def image_features(card: BackboneCard, paths: Sequence[str]) -> NDArray[np.float32]:
    """Return the final activations of each file, as (images, channels)."""
    rows: dict[str, list[int]] = {}
    for row, path in enumerate(paths):
        rows.setdefault(content_key(path), []).append(row)
    features = np.empty((len(paths), card.channels), np.float32)
    shelf = Shelf(card.hash)
    for key, value in shelf.get(list(rows)):
        if len(value) == 4 * card.channels:
            features[rows.pop(key)] = np.frombuffer(value, "<f4")
    if rows:
        _fill(features, rows, paths, card, shelf)
    return features


def _fill(
    features: NDArray[np.float32],
    rows: dict[str, list[int]],
    paths: Sequence[str],
    card: BackboneCard,
    shelf: Shelf,
) -> None:
    """Compute what the cache lacks, storing as it goes so that an interruption loses little."""
    from rulemeld.vision.backbones import load_backbone
    from rulemeld.vision.extraction import extract

    backbone = load_backbone(card.name)
    if backbone.hash != card.hash:
        raise InputError(f"{backbone.file} changed during the run. Start the run again.")
    files = [paths[same[0]] for same in rows.values()]
    fresh: dict[str, bytes] = {}
    for done, (key, vector) in enumerate(zip(rows, extract(backbone, files), strict=True), 1):
        if not np.isfinite(vector).all():
            raise InputError(f"{backbone.file} gives activations that are not finite. Replace it.")
        features[rows[key]] = vector
        fresh[key] = vector.astype("<f4").tobytes()
        if done % _IMAGES_PER_WRITE == 0 or done == len(files):
            shelf.put(fresh)
            fresh = {}
        if done % 16 == 0 or done == len(files):
            advance("Reading images", done, len(files))
