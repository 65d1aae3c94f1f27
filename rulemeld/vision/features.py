"""A backbone's head and its activations for image files, from the cache where possible.

Nothing here imports torch until an image is met for the first time.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from rulemeld.errors import InputError
from rulemeld.importing import working_folder
from rulemeld.progress import advance
from rulemeld.vision.cache import Cache, content_key, file_stamp
from rulemeld.vision.checks import require_vision
from rulemeld.vision.own_models import is_own, not_given, own_model

_SECONDS_PER_WRITE = 2  # an interrupted run loses no more work than this
_WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
CONFIG_FILES = ("config.json", "preprocessor_config.json")  # which may lie beside the weights

Origin = Literal["library", "file", "code"]  # The last two are the user's own.


@dataclass(frozen=True, eq=False)
class BackboneCard:
    """What is known of a backbone without building it.

    The head is (outputs, channels), and has no rows if the net has no head. `class_names` are
    those that the model's config gives its outputs, if it gives any.
    """

    name: str
    hash: str
    head_weight: NDArray[np.float32]
    head_bias: NDArray[np.float32]
    origin: Origin = "library"
    class_names: tuple[str, ...] = ()

    @property
    def channels(self) -> int:
        """The length of an image's vector of activations."""
        return self.head_weight.shape[1]


def backbone_card(name: str, *, first_release: bool = False) -> BackboneCard:
    """Describe a backbone. Unless it is a user's code, it is loaded only if it is new or changed.

    `first_release` asks for it as release 0.1.0 ran it.
    """
    require_vision()
    if is_own(name):
        if (model := own_model(name)) is None:
            raise not_given(name)
        return replace(model.backbone.card, name=name)
    cache, file = Cache("backbones"), weights_file(name)
    # A relative path means another file in another folder, and a new library may preprocess anew.
    key = repr((name, file and file.resolve(), first_release, _libraries()))
    stored = dict(cache.get([f"{key} facts", f"{key} head"]))
    if len(stored) == 2:
        facts, head = json.loads(stored[f"{key} facts"]), load(stored[f"{key} head"])
        if files_stamp(Path(facts["file"])) == facts["stamp"]:
            described = facts["origin"], tuple(facts["class_names"])
            return BackboneCard(name, facts["hash"], head["weight"], head["bias"], *described)

    from rulemeld.vision.backbones import load_backbone

    backbone = load_backbone(name, first_release=first_release)
    card, file = backbone.card, backbone.file
    assert file is not None
    facts = {"hash": card.hash, "origin": card.origin, "class_names": card.class_names}
    facts |= {"file": str(file), "stamp": files_stamp(file)}
    head = {"weight": card.head_weight, "bias": card.head_bias}
    cache.put({f"{key} facts": json.dumps(facts).encode(), f"{key} head": save(head)})
    return card


def weights_file(name: str) -> Path | None:
    """Return the file in `ARCHITECTURE@FILE`, or in a name that is only a file."""
    _, at, path = name.partition("@")
    if not at and not name.endswith(_WEIGHTS_SUFFIXES):
        return None
    return working_folder() / Path(path if at else name).expanduser()


def files_stamp(weights: Path) -> str:
    """Return text that changes whenever a weights file does, or a config beside it."""
    files = weights, *(weights.parent / name for name in CONFIG_FILES)
    return " ".join(file_stamp(file) if file.is_file() else "-" for file in files)


@cache
def _libraries() -> tuple[str, ...]:
    return tuple(map(version, ("timm", "torchvision")))


def image_features(card: BackboneCard, paths: Sequence[str]) -> NDArray[np.float32]:
    """Return the final activations of each file, as (images, channels)."""
    return cached_vectors(card.hash, card.channels, paths, partial(_activations, card))


def _activations(card: BackboneCard, paths: Sequence[str]) -> Iterator[NDArray[np.float32]]:
    from rulemeld.vision.backbones import open_backbone

    for vector in open_backbone(card).activations_of(paths):
        if not np.isfinite(vector).all():
            raise InputError(f"{card.name} gives activations that are not finite. Replace it.")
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
    found = {name: rows.get(class_key(name), set()) for name in classes}
    return {name: min(matches) for name, matches in found.items() if len(matches) == 1}


def class_key(name: str) -> str:
    """Return what spellings of one class share: case, spaces, `_` and `-` do not count."""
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
            rows.setdefault(class_key(name), set()).add(row)
    return rows
