"""The ResNet-10 that turns an image into concepts, in LR-XFL's image path.

It has group norms in place of batch norms, whose statistics do not average over unlike sites.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock

from rulemeld.logic.fixed_point import Weights
from rulemeld.vision.backbones import best_device, extract, picture_batches
from rulemeld.vision.images import read_image

_BATCH = 32
_MIN_STEPS = 20  # a round in which small sites take fewer steps barely moves the average


def initial_weights(concepts: int, width: int, side: int, seed: int) -> Weights:
    """Draw a new net for pictures of `side` pixels, with `width` channels in its first stage."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return _weights_of(_resnet10(concepts, width, side))


def train(
    weights: Weights,
    side: int,
    paths: Sequence[str],
    truth: NDArray[np.floating],
    epochs: int,
    rate: float,
    rng: np.random.Generator,
) -> tuple[Weights, float]:
    """Return new weights and the mean loss. `truth` is (images, concepts), NaN if unknown."""
    network, device = _load(weights, side), best_device()
    optimiser = torch.optim.AdamW(network.parameters(), rate, betas=(0.9, 0.99), fused=True)
    size = min(_BATCH, len(paths))
    steps = max(ceil(epochs * len(paths) / size), _MIN_STEPS)
    passes = [rng.permutation(len(paths)) for _ in range(ceil(steps * size / len(paths)))]
    order = np.concatenate(passes)[: steps * size]
    batches = picture_batches(partial(_picture, side), [paths[row] for row in order], size)
    mean_loss = 0.0
    for step, (rows, pictures) in enumerate(zip(order.reshape(steps, size), batches, strict=True)):
        # Adam starts afresh each round, and its first steps are wild without a warm-up.
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 5, 1)
        wanted = torch.tensor(truth[rows], dtype=torch.float32, device=device)
        loss = nn.functional.binary_cross_entropy_with_logits(
            network(_inputs(pictures)), wanted.nan_to_num(), weight=(~wanted.isnan()).float()
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        mean_loss += loss.item() / steps
    return _weights_of(network), mean_loss


def probabilities(
    weights: Weights, side: int, paths: Sequence[str]
) -> Iterator[NDArray[np.float32]]:
    """Yield each image's probability of each concept."""
    network = _load(weights, side)
    return extract(
        partial(_picture, side), lambda batch: network(_inputs(batch)).sigmoid().cpu(), paths, side
    )


def _resnet10(concepts: int, width: int, side: int) -> nn.Sequential:
    """A stem and four stages of one block each. Small pictures skip the stem's shrinking."""
    norm = partial(nn.GroupNorm, 4)
    kernel, stride = (5, 2) if side > 16 else (3, 1)
    if side > 64:
        kernel = 7
    layers: list[nn.Module] = [
        nn.Conv2d(3, width, kernel, stride, kernel // 2, bias=False),
        norm(width),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1) if side > 64 else nn.Identity(),
        BasicBlock(width, width, norm_layer=norm),
    ]
    for given in (width, 2 * width, 4 * width):
        # The pool does the striding: torch's strided 1 x 1 gradient crashes on few channels.
        shortcut = nn.Sequential(
            nn.AvgPool2d(1, 2), nn.Conv2d(given, 2 * given, 1, bias=False), norm(2 * given)
        )
        layers.append(BasicBlock(given, 2 * given, 2, shortcut, norm_layer=norm))
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, concepts)
    )


def _load(weights: Weights, side: int) -> nn.Module:
    network = _resnet10(len(weights["10.bias"]), len(weights["0.weight"]), side)
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return network.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def _weights_of(network: nn.Module) -> Weights:
    return {name: value.cpu().contiguous().numpy() for name, value in network.state_dict().items()}


def _picture(side: int, path: str) -> Tensor:
    """The whole image is kept, for a concept may lie at its edge."""
    image = read_image(path, at_least=2 * side).resize((side, side), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(image))


def _inputs(pictures: Tensor) -> Tensor:
    return pictures.to(best_device()).permute(0, 3, 1, 2) / 127.5 - 1
