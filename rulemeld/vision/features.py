"""A backbone's head and its activations for image files, from the cache where possible.

Nothing here imports torch until an image is met for the first time.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from rulemeld.errors import InputError
from rulemeld.progress import advance
from rulemeld.vision.cache import Cache, content_key, file_stamp
from rulemeld.vision.checks import require_vision

_SECONDS_PER_WRITE = 2  # an interrupted run loses no more work than this


@dataclass(frozen=True, eq=False)
class BackboneCard:
    """What is known of a backbone without building it. The head is (classes, channels)."""

    name: str
    hash: str
    head_weight: NDArray[np.float32]
    head_bias: NDArray[np.float32]

    @property
    def channels(self) -> int:
        """The length of an image's vector of activations."""
        return self.head_weight.shape[1]


def backbone_card(name: str) -> BackboneCard:
    """Describe a backbone. It is loaded only if it is new, or its weights file has changed."""
    require_vision()
    cache = Cache("backbones")
    # A name that holds a relative path means another file in another folder.
    file = Path(name.rpartition("@")[2]).expanduser()
    key = f"{name} {file.resolve()}" if file.is_file() else name
    stored = dict(cache.get([f"{key} facts", f"{key} head"]))
    if len(stored) == 2:
        facts, head = json.loads(stored[f"{key} facts"]), load(stored[f"{key} head"])
        if Path(facts["file"]).is_file() and file_stamp(facts["file"]) == facts["stamp"]:
            return BackboneCard(name, facts["hash"], head["weight"], head["bias"])

    from rulemeld.vision.backbones import load_backbone

    backbone = load_backbone(name)
    weights = backbone.file.resolve()
    facts = {"hash": backbone.hash, "file": str(weights), "stamp": file_stamp(weights)}
    head = {"weight": backbone.head_weight, "bias": backbone.head_bias}
    cache.put({f"{key} facts": json.dumps(facts).encode(), f"{key} head": save(head)})
    return BackboneCard(name, backbone.hash, backbone.head_weight, backbone.head_bias)


def image_features(card: BackboneCard, paths: Sequence[str]) -> NDArray[np.float32]:
    """Return the final activations of each file, as (images, channels)."""
    return cached_vectors(card.hash, card.channels, paths, partial(_activations, card))


def _activations(card: BackboneCard, paths: Sequence[str]) -> Iterator[NDArray[np.float32]]:
    from rulemeld.vision.backbones import extract, load_backbone

    backbone = load_backbone(card.name)
    if backbone.hash != card.hash:
        raise InputError(f"{backbone.file} changed during the run. Start the run again.")
    for vector in extract(backbone.read, backbone.activations, paths, backbone.size):
        if not np.isfinite(vector).all():
            raise InputError(f"{backbone.file} gives activations that are not finite. Replace it.")
        yield vector


def cached_vectors(
    net_hash: str,
    width: int,
    paths: Sequence[str],
    compute: Callable[[Sequence[str]], Iterable[NDArray[np.float32]]],
) -> NDArray[np.float32]:
    """Return a net's outputs, as (images, width), calling `compute` only for new content."""
    rows: dict[str, list[int]] = {}
    for row, path in enumerate(paths):
        rows.setdefault(content_key(path), []).append(row)
    vectors = np.empty((len(paths), width), np.float32)
    cache = Cache(net_hash)
    for key, value in cache.get(list(rows)):
        vectors[rows.pop(key)] = np.frombuffer(value, "<f4")
    if not rows:
        return vectors
    fresh: dict[str, bytes] = {}
    stored_at = time.monotonic()
    computed = compute([paths[same[0]] for same in rows.values()])
    for done, (key, vector) in enumerate(zip(rows, computed, strict=True), 1):
        vectors[rows[key]] = vector
        fresh[key] = vector.astype("<f4").tobytes()
        if done == len(rows) or time.monotonic() - stored_at > _SECONDS_PER_WRITE:
            cache.put(fresh)
            fresh, stored_at = {}, time.monotonic()
            advance("Computing activations", done, len(rows))
    return vectors


def imagenet_rows(classes: Sequence[str]) -> dict[str, int]:
    """Map each class that names one of ImageNet's, by word or WordNet ID, to its head row."""
    rows = _rows_by_name()
    found = {name: rows.get(_key(name), set()) for name in classes}
    return {name: min(matches) for name, matches in found.items() if len(matches) == 1}


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


@cache
def _rows_by_name() -> dict[str, set[int]]:
    # timm's own reader of these lists would import torch, which a cached run does without.
    spec = find_spec("timm")
    assert spec and spec.origin
    folder = Path(spec.origin).parent / "data" / "_info"
    lines = (folder / "imagenet_synset_to_lemma.txt").read_text(encoding="utf-8").splitlines()
    words = dict(line.split("\t") for line in lines)
    rows: dict[str, set[int]] = {}
    for row, synset in enumerate((folder / "imagenet_synsets.txt").read_text().split()):
        for name in (synset, *words[synset].split(",")):
            rows.setdefault(_key(name), set()).add(row)
    return rows
