"""Run a network over files, decoding the next batch while it works on this one."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Eight usual pictures. Larger batches are no faster on a CPU: they spill out of its cache.
_CPU_PIXELS = 8 * 224**2


def picture_batches(
    read: Callable[[str], Tensor], paths: Sequence[str], size: int
) -> Iterator[Tensor]:
    """Yield pictures in order, `size` at a time. At most two batches are in memory."""
    decoders = 8 if torch.cuda.is_available() else 1

    def decode(files: Sequence[str]) -> list[Tensor]:
        return [read(file) for file in files]

    with ThreadPoolExecutor(decoders) as pool:

        def begin(start: int) -> Iterator[list[Tensor]]:
            files, share = paths[start : start + size], -(-size // decoders)
            return pool.map(decode, [files[i : i + share] for i in range(0, len(files), share)])

        coming = begin(0)
        for start in range(0, len(paths), size):
            pictures = torch.stack([picture for share in coming for picture in share])
            coming = begin(start + size)
            yield pictures


def extract(
    read: Callable[[str], Tensor],
    network: Callable[[Tensor], Tensor],
    paths: Sequence[str],
    side: int,
) -> Iterator[NDArray[np.float32]]:
    """Yield the network's output for each file, whose picture is `side` pixels wide."""
    pixels = _CPU_PIXELS * (16 if torch.cuda.is_available() else 1)
    for pictures in picture_batches(read, paths, min(max(pixels // side**2, 1), 256)):
        with torch.inference_mode():
            outputs = network(pictures)
        yield from outputs.numpy()
