"""A backbone's hash, as `WEIGHTS-BEHAVIOUR`: a digest, and a sketch of what the net computes.

Source text cannot tell whether code or a transform has changed, since either may call anything.
So the sketch is of what they make of two fixed images. Machines round differently, and therefore
hashes are compared by `difference`, and never for equality.
"""

import numpy as np
from numpy.typing import NDArray

PATTERN = "^[0-9a-f]{32}-[0-9a-f]{48}$"

_STEP = 1e-4  # of a result's length; float32 rounds a hundred times finer
_SLACK = 2  # steps
_DIRECTIONS = 3


def fingerprint(digest: str, *results: NDArray[np.float32]) -> str:
    """Join the weights' digest to the length and direction of inputs, activations and outputs."""
    sketch: list[float] = []
    for result in results:
        values = result.astype(np.float64).ravel()
        length = np.linalg.norm(values) or 1.0
        # NumPy keeps the streams of RandomState the same for ever.
        directions = np.random.RandomState(0).standard_normal((_DIRECTIONS, len(values)))
        sketch += [np.log(length), *(directions @ values / length)]
    steps = np.round(np.array(sketch) / _STEP).astype(np.int64).astype(">u2")  # They wrap round.
    return f"{digest[:32]}-{steps.tobytes().hex()}"


def is_first_release(backbone_hash: str) -> bool:
    """Whether a hash is of the kind that release 0.1.0 stored: a digest alone."""
    return "-" not in backbone_hash


def difference(one: str, other: str) -> str | None:
    """Say how the backbones with these hashes differ, or return None if they are the same."""
    (weights, sketch), (other_weights, other_sketch) = (h.partition("-")[::2] for h in (one, other))
    if weights != other_weights or len(sketch) != len(other_sketch):
        return f"other weights (hash {weights[:12]}, not {other_weights[:12]})"
    for start in range(0, len(sketch), 4):
        gap = int(sketch[start : start + 4], 16) - int(other_sketch[start : start + 4], 16)
        if (gap + _SLACK) % 2**16 > 2 * _SLACK:
            return "the same weights, but other code or another transform"
    return None
