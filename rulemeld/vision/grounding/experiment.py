"""The two causal tests of one predicate on one picture (VisionLogic, Algorithm 1, line 17).

necessary     p(MaskRegion(x, R)) = 0: the predicate goes off when the region is hidden
sufficient    p(CropRegion(x, R)) = 1: it is on for the region alone, enlarged to the input size

A picture is (3, height, width), in [0, 1]. Hidden pixels give way to those of a *canvas*.
"""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from rulemeld.settings.grounding import Fill, GroundingSettings
from rulemeld.vision.backbones import Backbone
from rulemeld.vision.grounding.findings import Box, Region, Size
from rulemeld.vision.predicates import Predicate

BLUR_FRACTION = 1 / 16  # the Gaussian's deviation, as a fraction of the picture's side


def canvas(picture: Tensor, fill: Fill, seed: int) -> Tensor:
    """Return the picture as it looks when all of it is hidden."""
    match fill:
        case "blur":
            _, height, width = picture.shape
            return _blur_matrix(height) @ picture @ _blur_matrix(width).T
        case "noise":
            return torch.from_numpy(np.random.default_rng(seed).random(picture.shape, np.float32))
        case "mean":
            return picture.mean(dim=(1, 2), keepdim=True).expand_as(picture)
        case "white":
            return torch.ones_like(picture)
        case "black":
            return torch.zeros_like(picture)


def hidden(picture: Tensor, canvas: Tensor, region: Region) -> Tensor:
    """MaskRegion: return the picture with the region filled."""
    inside = region.mask((picture.shape[1], picture.shape[2]))
    return torch.where(torch.from_numpy(inside), canvas, picture)


def pasted(picture: Tensor, canvas: Tensor, region: Region) -> Tensor:
    """Return the picture with all but the region filled."""
    return hidden(canvas, picture, region)


def alone(picture: Tensor, canvas: Tensor, region: Region) -> Tensor:
    """CropRegion: the region's box at the picture's size. What a segment omits is filled."""
    rows, columns = region.frame.slices
    crop = pasted(picture, canvas, region)[None, :, rows, columns]
    return interpolate(crop, picture.shape[1:], mode="bilinear")[0]


def to_pixels(picture: Tensor) -> NDArray[np.uint8]:
    """Return a picture as (height, width, 3) bytes."""
    return (picture.permute(1, 2, 0) * 255).round().clamp(0, 255).byte().numpy()


def _blur_matrix(side: int) -> Tensor:
    """Row i weighs the pixels round pixel i. Rows sum to 1, so that edges do not darken."""
    places = torch.arange(side, dtype=torch.float32)
    distances = (places[:, None] - places[None, :]) / (side * BLUR_FRACTION)
    # Far weights would be subnormal numbers, which are slow to multiply.
    weights = torch.exp(-(distances**2) / 2) * (distances.abs() < 4)
    return weights / weights.sum(dim=1, keepdim=True)


Heat = NDArray[np.float64]  # (height, width): where a predicate's evidence may lie

_EFFECT_CELLS = 14  # a side, as many as a usual ViT has patches


def _heat_map(channel_map: Tensor, size: Size) -> Heat:
    """Spread the positive part of a coarse map over the picture's pixels."""
    spread = interpolate(channel_map[None, None].float().cpu(), size, mode="bilinear")
    return spread[0, 0].clamp(min=0).double().numpy()


def _effect_map(effects: Tensor) -> Tensor:
    """Turn each pixel's effect into a coarse map. A few cells are always outliers, and are cut."""
    squares = adaptive_avg_pool2d(effects.square().sum(dim=0, keepdim=True), _EFFECT_CELLS)[0]
    return squares.clamp(max=squares.quantile(0.95))


class Experiment:
    """Shows a network altered copies of a picture, and counts the forward passes.

    `original` is the channel's activation on the untouched picture.
    """

    def __init__(
        self,
        network: Backbone,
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
        channel_map = self.network.channel_map(self.picture, self.predicate.channel)
        if channel_map is None:
            return self._heat_of_gradient()
        self.passes += 1
        return _heat_map(self.predicate.sign * channel_map, self.size)

    def activation(self, picture: Tensor) -> float:
        """Return the predicate's channel on a picture, at the cost of one pass."""
        self.passes += 1
        with torch.no_grad():
            return float(self.network.activations(picture[None])[0, self.predicate.channel])

    def is_necessary(self, region: Region) -> bool:
        """Run the first test, and keep its activation in `when_hidden`."""
        self.when_hidden[region] = self.activation(hidden(self.picture, self._canvas, region))
        return not self.predicate.holds(self.when_hidden[region])

    def is_sufficient(self, region: Region) -> bool:
        """Run the second test, and keep its activation in `when_alone`."""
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

    def _heat_of_gradient(self) -> Heat:
        """A transformer's tokens mix the whole picture, so that its map says little of places."""
        self.passes += 2  # The backward pass counts as one.
        with torch.inference_mode(False), torch.enable_grad():
            picture = self.picture.clone().requires_grad_()
            activation = self.network.activations(picture[None])[0, self.predicate.channel]
            (gradient,) = torch.autograd.grad(activation, picture)
        return _heat_map(_effect_map(gradient * (self.picture - self._canvas)), self.size)
