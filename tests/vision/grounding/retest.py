"""The two tests, written again with SciPy and Pillow and nothing of the package's."""

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter


def fill_for(pixels, fill):
    if fill == "blur":
        spread = (0, pixels.shape[1] / 16, pixels.shape[2] / 16)
        reach = gaussian_filter(np.ones_like(pixels), spread, mode="constant")
        return gaussian_filter(pixels, spread, mode="constant") / reach
    if fill == "noise":
        return np.random.default_rng(12345).random(pixels.shape, np.float32)
    level = {"mean": pixels.mean(axis=(1, 2), keepdims=True), "white": 1, "black": 0}[fill]
    return np.zeros_like(pixels) + level


def retest(network, picture, channel, inside, frame, fill="blur"):
    """Return a channel's activation with the region hidden, and with the region alone."""
    pixels = picture.numpy()
    filled = fill_for(pixels, fill)
    planes = [Image.fromarray(plane).crop(frame) for plane in np.where(inside, pixels, filled)]
    alone = np.stack([plane.resize(inside.shape[::-1], Image.BILINEAR) for plane in planes])
    both = np.stack([np.where(inside, filled, pixels), alone])
    with torch.no_grad():
        return network.activations(torch.from_numpy(both))[:, channel].tolist()
