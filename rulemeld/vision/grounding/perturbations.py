"""Ever stronger perturbations of a picture (VisionLogic, section D.2)."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

Attempts = Iterator[tuple[float, Tensor]]  # strength, perturbed picture

NOISE_DEVIATIONS = (0.04, 0.08, 0.12, 0.18, 0.26, 0.38, 0.55, 1.0)
BLOCK_SIDES = (2, 3, 4, 6, 8, 12, 16, 32)
PGD_RADIUS, PGD_STEP, PGD_STEPS = 8 / 255, 1 / 255, 20


def gaussian_noise(picture: Tensor, rng: np.random.Generator) -> Attempts:
    """Strength is the noise's standard deviation, with pixels in [0, 1]."""
    noise = torch.from_numpy(rng.standard_normal(picture.shape, np.float32))
    for deviation in NOISE_DEVIATIONS:
        yield deviation, (picture + deviation * noise).clamp(0, 1)


def pixelation(picture: Tensor) -> Attempts:
    """Strength is the side, in pixels, of the blocks that take their mean colour."""
    size = picture.shape[1:]
    for block in BLOCK_SIDES:
        coarse = interpolate(picture[None], [max(1, side // block) for side in size], mode="area")
        yield block, interpolate(coarse, size, mode="nearest-exact")[0]


def pgd(picture: Tensor, scores: Callable[[Tensor], Tensor], label: int) -> Attempts:
    """Projected gradient descent (Madry et al. 2018). Strength is the largest pixel change."""
    attacked = picture
    for _ in range(PGD_STEPS):
        attacked = attacked.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(_odds_against(scores(attacked), label), attacked)
        change = attacked.detach() + PGD_STEP * gradient.sign() - picture
        attacked = (picture + change.clamp(-PGD_RADIUS, PGD_RADIUS)).clamp(0, 1)
        yield float((attacked - picture).abs().max()), attacked


def _odds_against(scores: Tensor, label: int) -> Tensor:
    """Cross-entropy's gradient has the same signs, but rounds to zero when the network is sure."""
    others = torch.arange(len(scores)) != label
    return scores[others].logsumexp(0) - scores[label]
