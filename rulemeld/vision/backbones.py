"""One interface to frozen image classifiers, and the loop that runs a net over files.

A *picture* is a float tensor of shape (3, size, size) in [0, 1], not yet normalised.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cached_property, lru_cache, partial
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from rulemeld.vision.images import centre_box, read_image
from rulemeld.vision.pretrained import Pretrained, head_name, load_pretrained


def best_device() -> torch.device:
    """Return CUDA, at full float32 precision, if there is one, and else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # TF32 keeps three digits, so that sites with and without a GPU would count differently.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


class Backbone:
    """A frozen classifier whose scores are `activations @ head_weight.T + head_bias`.

    Tensors go in on any device and come back on that device.
    """

    def __init__(self, name: str, pretrained: Pretrained) -> None:
        self.name = name
        self.file = pretrained.file
        self.preparation = pretrained.preparation
        self.size = pretrained.preparation.size
        self.hash = _fingerprint(pretrained)
        self.device = best_device()
        self._net = pretrained.net
        head: Any = self._net.get_submodule(path := head_name(self._net))
        self._net.set_submodule(path, nn.Identity())
        self.head_weight: NDArray[np.float32] = head.weight.numpy()
        self.classes, self.channels = self.head_weight.shape
        self.head_bias: NDArray[np.float32] = (
            np.zeros(self.classes, np.float32) if head.bias is None else head.bias.numpy()
        )
        self.patch_size = _patch_size(self._net)

    def crop_box(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """Return the part (left, top, right, bottom) of an image that its picture shows."""
        return centre_box(size, self.preparation.crop)

    def picture(self, image: Image.Image) -> Tensor:
        """Crop and resize an RGB image as the net was trained to see it."""
        resample = Image.Resampling[self.preparation.interpolation.upper()]
        resized = image.resize((self.size, self.size), resample, self.crop_box(image.size))
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1) / 255

    def read(self, path: str | Path) -> Tensor:
        """Return a file's picture, exactly as training and prediction see it."""
        return self.picture(read_image(path, at_least=2 * self.size))

    def activations(self, pictures: Tensor) -> Tensor:
        """Map (n, 3, size, size) to (n, channels). Gradients flow if the pictures ask for them."""
        return self._network(self._normalise(pictures)).to(pictures.device)

    def spatial_map(self, pictures: Tensor) -> Tensor:
        """Return the last layer before pooling, as (n, channels, height, width).

        For a ViT these are the patch tokens, while its activations come from the class token.
        """
        inputs, network = self._normalise(pictures), self._network
        if hasattr(network, "forward_features"):
            maps = network.forward_features(inputs)  # type: ignore[operator]
        else:
            maps = _torchvision_map(network, inputs)
        if maps.ndim == 3:
            side = isqrt(maps.shape[1])
            maps = maps[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        elif maps.shape[2] != maps.shape[3]:
            maps = maps.permute(0, 3, 1, 2)
        return maps.to(pictures.device)

    def _normalise(self, pictures: Tensor) -> Tensor:
        mean, std = (
            torch.tensor(values, device=self.device).view(3, 1, 1)
            for values in (self.preparation.mean, self.preparation.std)
        )
        normalised = (pictures.to(self.device) - mean) / std
        return normalised.contiguous(memory_format=torch.channels_last)

    @cached_property
    def _network(self) -> nn.Module:
        with torch.inference_mode(False):  # The first caller must not rule out gradients later.
            generator = torch.Generator().manual_seed(0)
            probe = torch.randn(1, 3, self.size, self.size, generator=generator)
            self._net = _fuse_batch_norms(self._net, probe)
            self._net.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            return self._net


def load_backbone(name: str) -> Backbone:
    """Load a timm or torchvision classifier by name; `NAME@FILE` takes local weights."""
    file = Path(name.rpartition("@")[2]).expanduser()
    return _load(name, file.stat().st_mtime_ns if file.is_file() else None)


@lru_cache(maxsize=2)
def _load(name: str, _changed: int | None) -> Backbone:
    with torch.inference_mode(False):
        return Backbone(name, load_pretrained(name))


def _fingerprint(pretrained: Pretrained) -> str:
    """Hash what decides the activations, so that a file's name and format do not count."""
    digest = hashlib.sha256(repr(pretrained.preparation).encode())
    for key, tensor in sorted(pretrained.net.state_dict().items()):
        digest.update(f"{key}{tuple(tensor.shape)}".encode())
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()


def _patch_size(net: nn.Module) -> int | None:
    size = getattr(getattr(net, "patch_embed", net), "patch_size", None)
    return size[0] if isinstance(size, tuple | list) else size


def _torchvision_map(net: nn.Module, inputs: Tensor) -> Tensor:
    seen: list[Tensor] = []
    if isinstance(pool := getattr(net, "avgpool", None), nn.Module):
        hook = pool.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    else:
        children = dict(net.named_children())
        last = children.get("encoder") or children.get("features") or list(children.values())[-2]
        hook = last.register_forward_hook(lambda _, __, output: seen.append(output))
    try:
        net(inputs)
    finally:
        hook.remove()
    return seen[0]


def _fuse_batch_norms(net: nn.Module, probe: Tensor) -> nn.Module:
    """Fold batch norms into the convolutions before them, which makes inference faster.

    Returns a copy, or the net itself if fusing changes its answer to `probe`.
    """
    if not any(isinstance(module, nn.BatchNorm2d) for module in net.modules()):
        return net
    with torch.no_grad():
        pairs, expected = _watch(net, probe)
        fused = deepcopy(net)
        for conv_name, norm_name in pairs:
            conv, norm = fused.get_submodule(conv_name), fused.get_submodule(norm_name)
            fused.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var, arg-type]
            fused.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))
        error = (fused(probe) - expected).abs().max()
    return fused.requires_grad_(False) if error <= 1e-3 * expected.abs().max() else net


def _watch(net: nn.Module, probe: Tensor) -> tuple[list[tuple[str, str]], Tensor]:
    """Run the net once, and note each batch norm that is fed straight by a convolution."""
    pairs: list[tuple[str, str]] = []
    last: list[tuple[str, Tensor]] = []

    def note(name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            last[:] = [(name, output)]
        elif last and inputs[0] is last[0][1]:
            pairs.append((last.pop()[0], name))

    hooks = [
        module.register_forward_hook(partial(note, name))
        for name, module in net.named_modules()
        if type(module) in (nn.Conv2d, nn.BatchNorm2d, BatchNormAct2d)
    ]
    output = net(probe)
    for hook in hooks:
        hook.remove()
    return pairs, output


# Eight usual pictures. Larger batches are no faster on a CPU: they spill out of its cache.
_CPU_PIXELS = 8 * 224**2


def picture_batches(
    read: Callable[[str], Tensor], paths: Sequence[str], size: int
) -> Iterator[Tensor]:
    """Yield pictures in order, `size` at a time, decoding the next batch meanwhile."""
    decoders = 8 if torch.cuda.is_available() else 1

    def decode(files: Sequence[str]) -> list[Tensor]:
        return [read(file) for file in files]

    with ThreadPoolExecutor(decoders) as pool:  # At most two batches are in memory.

        def begin(start: int) -> Iterator[list[Tensor]]:
            files, each = paths[start : start + size], -(-size // decoders)
            return pool.map(decode, [files[i : i + each] for i in range(0, len(files), each)])

        coming = begin(0)
        for start in range(0, len(paths), size):
            pictures = torch.stack([picture for part in coming for picture in part])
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
