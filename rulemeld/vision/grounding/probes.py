"""Why a perturbation changed a prediction, in terms of predicates (VisionLogic, section D.2)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rulemeld.vision.grounding.experiment import Network
from rulemeld.vision.grounding.perturbations import Attempts, gaussian_noise, pgd, pixelation

Active = NDArray[np.bool_]  # one truth value per predicate
Cause = Literal["A", "B", "B with A", "unexplained"]

CAUSES = get_args(Cause)
PERTURBATIONS = ("gaussian", "pixelate", "pgd")


@dataclass(frozen=True)
class Subject:
    """A network with its head, and the predicates that explain it."""

    network: Network
    head_weight: Tensor
    head_bias: Tensor
    active: Callable[[NDArray[np.float32]], Active]
    decide: Callable[[Active], int]  # the class that the predicates point to, or -1

    def scores(self, picture: Tensor) -> Tensor:
        return self.head_weight @ self.network.activations(picture[None])[0] + self.head_bias

    def read(self, picture: Tensor) -> tuple[int, Active]:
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


def cause_of(before: Active, after: Active, decide: Callable[[Active], int]) -> Cause:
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


def _changes(subject: Subject, label: int, before: Active, attempts: Attempts) -> Iterator[Change]:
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
