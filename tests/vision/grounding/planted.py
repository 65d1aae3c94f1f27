"""A network that sees nothing but pure red, and pictures with red patches planted in them."""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from rulemeld.vision.grounding.findings import Box
from rulemeld.vision.predicates import Predicate

SIDE = 112
PATCH = Box(64, 20, 88, 44)
PATCH_FRACTION = PATCH.area / SIDE**2

MUCH_RED = Predicate(0, 1, 0.2 * PATCH_FRACTION)
MUCH_RED_NEGATED = Predicate(1, -1, -0.2 * PATCH_FRACTION)
ALWAYS = Predicate(2, 1, 0.5)


class RedSpotter:
    """Channels: the fraction of pure red pixels, its negative, and a constant."""

    def __init__(self, patch_size=None):
        self.patch_size = patch_size
        self.pictures_seen = 0

    def spatial_map(self, pictures):
        self.pictures_seen += len(pictures)
        red, green, blue = pictures.unbind(1)
        purity = (10 * (red - green - blue - 0.9)).clamp(0, 1)
        return avg_pool2d(torch.stack([purity, -purity, torch.ones_like(purity)], 1), 8)

    def channel_map(self, picture, channel):
        return None if self.patch_size else self.spatial_map(picture[None])[0, channel]

    def activations(self, pictures):
        return self.spatial_map(pictures).mean(dim=(2, 3))


def redness(picture, predicate=MUCH_RED):
    return float(RedSpotter().activations(picture[None])[0, predicate.channel])


def picture_with(*patches, seed=0):
    picture = np.random.default_rng(seed).uniform(0.3, 0.7, (3, SIDE, SIDE)).astype(np.float32)
    for patch in patches:
        picture[:, patch.top : patch.bottom, patch.left : patch.right] = [[[1]], [[0]], [[0]]]
    return torch.from_numpy(picture)
