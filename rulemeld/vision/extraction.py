"""Run a backbone over files, decoding the next batch while it works on this one."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from rulemeld.vision.backbones import Backbone

# Larger batches are no faster on a CPU, where they only spill out of its cache.
_BATCH = {"cpu": 8, "cuda": 128}
_DECODERS = {"cpu": 1, "cuda": 8}


def extract(backbone: Backbone, paths: Sequence[str]) -> Iterator[NDArray[np.float32]]:
    """Yield each file's activations in order. At most two batches of pictures are in memory."""
    size = _BATCH[backbone.device.type]
    with ThreadPoolExecutor(_DECODERS[backbone.device.type]) as decoders:
        coming = decoders.map(backbone.read, paths[:size])
        for start in range(size, len(paths) + size, size):
            pictures = torch.stack(list(coming))
            coming = decoders.map(backbone.read, paths[start : start + size])
            with torch.inference_mode():
                activations = backbone.activations(pictures)
            yield from activations.numpy()
