"""The two causal tests of one predicate on one picture (VisionLogic, Algorithm 1).

A region is *necessary* if hiding it turns the predicate off, and *sufficient* if the predicate is
on when the model sees the region alone, enlarged to its input size.
"""

from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.boxes import Box, Region, Size
from rulemeld.vision.grounding.fills import alone, canvas, hidden
from rulemeld.vision.grounding.heat import Heat, energy_map, heat_map
from rulemeld.vision.grounding.predicate import Predicate


class Network(Protocol):
    """What grounding needs of a backbone. Pictures are (n, 3, height, width), in [0, 1]."""

    @property
    def patch_size(self) -> int | None: ...

    def activations(self, pictures: Tensor) -> Tensor: ...

    def spatial_map(self, pictures: Tensor) -> Tensor: ...


class Experiment:
    """Shows a network altered copies of a picture, and counts the forward passes.

    `original` is the channel's activation on the untouched picture.
    """

    def __init__(
        self,
        network: Network,
        picture: Tensor,
        predicate: Predicate,
        original: float,
        settings: GroundingSettings,
    ) -> None:
        self.network = network
        self.picture = picture
        self.predicate = predicate
        self.original = original
        self.size: Size = (picture.shape[1], picture.shape[2])
        self.passes = 0
        self.when_hidden: dict[Region, float] = {}
        self.when_alone: dict[Region, float] = {}
        self._canvas = canvas(picture, settings.fill, settings.seed)
        self._tests = [Experiment.is_necessary, Experiment.is_sufficient]

    @cached_property
    def heat(self) -> Heat:
        """A first guess at where the predicate's evidence lies."""
        return self._heat_of_gradient() if self.network.patch_size else self._heat_of_map()

    def activation(self, picture: Tensor) -> float:
        self.passes += 1
        with torch.no_grad():
            return float(self.network.activations(picture[None])[0, self.predicate.channel])

    def is_necessary(self, region: Region) -> bool:
        self.when_hidden[region] = self.activation(hidden(self.picture, self._canvas, region))
        return not self.predicate.holds(self.when_hidden[region])

    def is_sufficient(self, region: Region) -> bool:
        self.when_alone[region] = self.activation(alone(self.picture, self._canvas, region))
        return self.predicate.holds(self.when_alone[region])

    def passes_tests(self, region: Region) -> bool:
        """Stop at the first failure. The test that failed last is likeliest to, so it leads."""
        for test in self._tests:
            if not test(self, region):
                self._tests.sort(key=lambda other: other is not test)
                return False
        return True

    def run_both_tests(self, box: Box) -> bool:
        """Like `passes_tests`, but with two forward passes always, as Algorithm 1 is written."""
        return all([self.is_necessary(box), self.is_sufficient(box)])

    def _heat_of_map(self) -> Heat:
        self.passes += 1
        with torch.no_grad():
            channel_map = self.network.spatial_map(self.picture[None])[0, self.predicate.channel]
        return heat_map(self.predicate.sign * channel_map, self.size)

    def _heat_of_gradient(self) -> Heat:
        """A transformer's tokens mix the whole picture, so that its map says little of places."""
        self.passes += 2  # The backward pass counts as one.
        with torch.inference_mode(False), torch.enable_grad():
            picture = self.picture.clone().requires_grad_()
            activation = self.network.activations(picture[None])[0, self.predicate.channel]
            (gradient,) = torch.autograd.grad(activation, picture)
        return heat_map(energy_map(gradient * (self.picture - self._canvas)), self.size)
