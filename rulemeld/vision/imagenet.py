"""Recognise classes that are ImageNet's, for which a pretrained head needs no training."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def imagenet_rows(classes: Sequence[str]) -> dict[str, int]:
    """Return the head's row for each class that names exactly one, by word or by WordNet ID."""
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
