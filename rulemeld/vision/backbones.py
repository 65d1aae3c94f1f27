"""One interface to frozen image classifiers: activations, linear head and spatial map.

A *picture* is a float tensor of shape (3, size, size) in [0, 1], not yet normalised.
"""

import hashlib
from functools import cached_property, lru_cache
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from rulemeld.vision.fusion import fuse_batch_norms
from rulemeld.vision.images import centre_box, read_image
from rulemeld.vision.weights import Loaded, head_name, load_model


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # TF32 keeps three digits, so that sites with and without a GPU would count differently.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


class Backbone:
    """A frozen classifier whose scores are `activations @ head_weight.T + head_bias`.

    Tensors go in on any device and come back on that device.
    """

    def __init__(self, name: str, loaded: Loaded) -> None:
        self.name = name
        self.file = loaded.file
        self.preparation = loaded.preparation
        self.size = loaded.preparation.size
        self.hash = _fingerprint(loaded)
        self.device = best_device()
        self._model = loaded.model
        head: Any = self._model.get_submodule(path := head_name(self._model))
        self._model.set_submodule(path, nn.Identity())
        self.head_weight: NDArray[np.float32] = head.weight.numpy()
        self.classes, self.channels = self.head_weight.shape
        self.head_bias: NDArray[np.float32] = (
            np.zeros(self.classes, np.float32) if head.bias is None else head.bias.numpy()
        )
        self.patch_size = _patch_size(self._model)

    def crop_box(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """Return the part (left, top, right, bottom) of an image that its picture shows."""
        return centre_box(size, self.preparation.crop)

    def picture(self, image: Image.Image) -> Tensor:
        """Crop and resize an RGB image as the model was trained to see it."""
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
            grid = network.forward_features(inputs)  # type: ignore[operator]
        else:
            grid = _torchvision_map(network, inputs)
        if grid.ndim == 3:
            side = isqrt(grid.shape[1])
            grid = grid[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        elif grid.shape[2] != grid.shape[3]:
            grid = grid.permute(0, 3, 1, 2)
        return grid.to(pictures.device)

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
            self._model = fuse_batch_norms(self._model, probe)
            self._model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            return self._model


def load_backbone(name: str) -> Backbone:
    """Load a timm or torchvision classifier by name; `NAME@FILE` takes local weights."""
    file = Path(name.rpartition("@")[2]).expanduser()
    return _load(name, file.stat().st_mtime_ns if file.is_file() else None)


@lru_cache(maxsize=2)
def _load(name: str, _changed: int | None) -> Backbone:
    with torch.inference_mode(False):
        return Backbone(name, load_model(name))


def _fingerprint(loaded: Loaded) -> str:
    """Hash what decides the activations, so that a file's name and format do not count."""
    digest = hashlib.sha256(repr(loaded.preparation).encode())
    for key, tensor in sorted(loaded.model.state_dict().items()):
        digest.update(f"{key}{tuple(tensor.shape)}".encode())
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()


def _patch_size(model: nn.Module) -> int | None:
    size = getattr(getattr(model, "patch_embed", model), "patch_size", None)
    return size[0] if isinstance(size, tuple | list) else size


def _torchvision_map(model: nn.Module, inputs: Tensor) -> Tensor:
    seen: list[Tensor] = []
    if isinstance(pool := getattr(model, "avgpool", None), nn.Module):
        hook = pool.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    else:
        children = dict(model.named_children())
        last = children.get("encoder") or children.get("features") or list(children.values())[-2]
        hook = last.register_forward_hook(lambda _, __, output: seen.append(output))
    try:
        model(inputs)
    finally:
        hook.remove()
    return seen[0]
