"""Why a perturbation changed a prediction, in terms of predicates (VisionLogic, section D.2).

Each perturbation grows until the net, and the predicates with it, leave their class.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from rulemeld.vision.backbones import Backbone
from rulemeld.vision.predicates import Truth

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


Cause = Literal["A", "B", "B with A", "unexplained"]

CAUSES = get_args(Cause)
PERTURBATIONS = ("gaussian", "pixelate", "pgd")


@dataclass(frozen=True)
class Subject:
    """A network with its head, and the predicates that explain it."""

    network: Backbone
    head_weight: Tensor
    head_bias: Tensor
    active: Callable[[NDArray[np.float32]], Truth]
    decide: Callable[[Truth], int]  # the class that the predicates point to, or -1

    def scores(self, picture: Tensor) -> Tensor:
        """Return the net's logits for one picture, as (classes,), with gradients."""
        return self.head_weight @ self.network.activations(picture[None])[0] + self.head_bias

    def read(self, picture: Tensor) -> tuple[int, Truth]:
        """Return the network's class, and which predicates are on."""
        with torch.no_grad():
            activations = self.network.activations(picture[None])[0]
        label = int((self.head_weight @ activations + self.head_bias).argmax())
        return label, self.active(activations.numpy())


@dataclass(frozen=True)
class Change:
    """A prediction that a perturbation changed."""

    strength: float
    label: int
    predicates_label: int  # -1 if none is on
    cause: Cause
    lost: list[int]
    gained: list[int]


def cause_of(before: Truth, after: Truth, decide: Callable[[Truth], int]) -> Cause:
    """Type A: what went off suffices to lose the class. Type B: what came on does."""
    label = decide(before)
    if decide(after) == label:
        return "unexplained"
    if decide(before & after) != label:
        return "A"
    return "B" if decide(before | after) != label else "B with A"


def probe_picture(
    subject: Subject, picture: Tensor, noise: np.random.Generator
) -> tuple[int, dict[str, Change | None]]:
    """Return the network's class, and what each perturbation changed, if anything.

    There are no results if the predicates do not give the network's class to begin with.
    """
    label, before = subject.read(picture)
    if subject.decide(before) != label:
        return label, {}
    ladders = (
        gaussian_noise(picture, noise),
        pixelation(picture),
        pgd(picture, subject.scores, label),
    )
    return label, {
        name: _weakest(_changes(subject, label, before, attempts))
        for name, attempts in zip(PERTURBATIONS, ladders, strict=True)
    }


def _changes(subject: Subject, label: int, before: Truth, attempts: Attempts) -> Iterator[Change]:
    for strength, perturbed in attempts:
        new_label, after = subject.read(perturbed)
        if new_label != label:
            lost, gained = np.flatnonzero(before & ~after), np.flatnonzero(after & ~before)
            cause = cause_of(before, after, subject.decide)
            yield Change(
                strength, new_label, subject.decide(after), cause, lost.tolist(), gained.tolist()
            )


def _weakest(changes: Iterator[Change]) -> Change | None:
    """Return the first change that the predicates follow, or else the first of all."""
    first = None
    for change in changes:
        if change.cause != "unexplained":
            return change
        first = first or change
    return first
