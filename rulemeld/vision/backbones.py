"""One interface to frozen image models, and the loop that runs a net over files.

A *picture* is a float tensor of shape (3, height, width) in [0, 1]: see `preprocessing`.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from rulemeld.errors import InputError
from rulemeld.importing import failure
from rulemeld.vision import fingerprints, tracing
from rulemeld.vision.features import BackboneCard, files_stamp, weights_file
from rulemeld.vision.first_release import Preparation, load_as_first_released
from rulemeld.vision.images import read_image
from rulemeld.vision.own_models import is_own, not_given, own_model
from rulemeld.vision.preprocessing import Preprocessing
from rulemeld.vision.pretrained import Pretrained, load_pretrained

_RESIZE = "If it needs one size, resize in its transform."


def best_device() -> torch.device:
    """Return CUDA, at full float32 precision, if there is one, and else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # TF32 keeps three digits, so that sites with and without a GPU would count differently.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


class Backbone:
    """A frozen net whose logits are `activations @ card.head_weight.T + card.head_bias`.

    That is checked here against the net's own output. Tensors go in on any device, and come back
    on that device. `size` is the width of a picture.
    """

    @torch.inference_mode(False)  # The first caller must not rule out gradients later.
    def __init__(self, name: str, pretrained: Pretrained) -> None:
        self.name, self.file, self.device = name, pretrained.file, best_device()
        self.preprocessing = Preprocessing(name, pretrained.transform)
        self.size = self.preprocessing.probes.shape[-1]
        self._crop_box = cache(self.preprocessing.crop_box)
        self._decode_at = pretrained.decode_at
        self._net = pretrained.net.requires_grad_(False)
        self._net.eval()
        self.patch_size = _patch_size(self._net)
        self._probes = self.preprocessing.inputs(self.preprocessing.probes)
        try:
            self._head = tracing.find_head(self._net, self._probes)
            self._on_probes, output = self._checked_results()
        except InputError as error:
            raise InputError(f"The backbone {name} cannot be explained: {error}.") from None
        except Exception as error:
            action = f"Running {name} on an input of shape {tuple(self._probes.shape)}"
            raise failure(action, error, _RESIZE) from error
        if isinstance(pretrained.transform, Preparation):
            self.hash = _digest(self._net, repr(pretrained.transform))
        else:
            results = (each.numpy() for each in (self._probes, self._on_probes, output))
            self.hash = fingerprints.fingerprint(_digest(self._net), *results)
        weight, bias = self._head.weight.numpy(), self._head.bias.numpy()
        self.card = BackboneCard(
            name, self.hash, weight, bias, pretrained.origin, pretrained.class_names
        )

    def read(self, path: str | Path) -> Tensor:
        """Return a file's picture, exactly as training and prediction see it."""
        return self.preprocessing.picture(read_image(path, at_least=self._decode_at))

    def in_image(self, path: str | Path, box: Sequence[int]) -> list[int] | None:
        """Return where a box (left, top, right, bottom) of a file's picture lies in the file."""
        image = read_image(path)
        if (crop := self._crop_box(size := image.size)) is None:
            return None
        _, height, width = self.preprocessing.picture(image).shape
        start, end = np.reshape(crop, (2, 2))
        corners = start + np.reshape(box, (2, 2)) / (width, height) * (end - start)
        return corners.clip(0, size).round().astype(int).ravel().tolist()

    def activations(self, pictures: Tensor) -> Tensor:
        """Map pictures to (n, channels). Gradients flow if the pictures ask for them."""
        inputs = self._inputs(pictures)
        activations = self._head.activations(self._network, inputs)
        if inputs.requires_grad and not activations.requires_grad:
            raise InputError(
                f"{self.name} stops gradients, which this needs. Take no_grad and detach out of "
                "its forward: the run stays valid."
            )
        return activations.to(pictures.device)

    def activations_of(self, paths: Sequence[str]) -> Iterator[NDArray[np.float32]]:
        """Yield each file's activations. Pictures whose sizes may differ go one at a time."""
        if self.preprocessing.is_fixed:
            yield from extract(self.read, self.activations, paths, self.size)
            return
        for path in paths:
            try:
                yield from extract(self.read, self.activations, [path], self.size)
            except RuntimeError as error:
                raise failure(f"Running {self.name} on {path}", error, _RESIZE) from error

    def channel_map(self, picture: Tensor, channel: int) -> Tensor | None:
        """Return what each place of the last feature map adds to a channel, as (height, width).

        None stands for a transformer, whose tokens mix the whole picture.
        """
        with torch.inference_mode(False), torch.enable_grad():
            if (call := self._map_call) is None:
                return None
            inputs = self._inputs(picture.clone()[None])
            return tracing.contributions(self._network, self._head, call, inputs, channel)

    def _inputs(self, pictures: Tensor) -> Tensor:
        return self.preprocessing.inputs(pictures.to(self.device))

    def _checked_results(self) -> tuple[Tensor, Tensor]:
        """Return the probes' activations and the net's output, which must follow from them."""
        head, output = self._head, tracing.output_of(self._net, self._probes)
        activations = torch.cat([head.activations(self._net, one[None]) for one in self._probes])
        if not (activations.isfinite().all() and output.isfinite().all()):
            raise InputError("its activations are not finite. Replace its weights")
        if not head.calls and output.shape[1] == getattr(self._net, "num_classes", None):
            raise InputError(
                "its scores do not come from a linear layer. Choose a model whose scores do, or "
                "remove its head so that the sites train one"
            )
        scores = head.ending(activations @ head.weight.T + head.bias) if head.calls else activations
        if not tracing.is_close(scores, output):
            raise InputError(
                "its output is random, depends on the batch, or is not that of its last linear "
                "layer on one vector. Give a model that pools, and then ends in nn.Linear"
            )
        return activations, output

    @cached_property
    def _network(self) -> nn.Module:
        with torch.inference_mode(False), torch.no_grad():
            with suppress(Exception):  # Not every net can be rearranged, and none has to be.
                if not self.patch_size:  # A transformer would gain nothing.
                    faster = _faster(self._net, self._probes[:1])
                    found = self._head.activations(faster, self._probes)  # one allows more views
                    if tracing.is_close(found, self._on_probes):
                        self._net = faster
            return self._net.to(self.device)

    @cached_property
    def _map_call(self) -> tracing.Call | None:
        if self.patch_size:
            return None
        return tracing.find_map(self._network, self._head, self._probes[:1].to(self.device))


def load_backbone(name: str, *, first_release: bool = False) -> Backbone:
    """Load a backbone by name. That of a user's own model must have been given with the model."""
    if is_own(name):
        if (model := own_model(name)) is None:
            raise not_given(name)
        return model.backbone
    file = weights_file(name)
    return _load(name, first_release, file and files_stamp(file))


def open_backbone(card: BackboneCard) -> Backbone:
    """Load the very backbone that a card describes."""
    backbone = load_backbone(card.name, first_release=fingerprints.is_first_release(card.hash))
    if fingerprints.difference(backbone.hash, card.hash):
        raise InputError(f"The backbone {card.name} changed during the run. Start the run again.")
    return backbone


@lru_cache(maxsize=2)
def _load(name: str, first_release: bool, _stamp: str | None) -> Backbone:
    with torch.inference_mode(False):
        return Backbone(name, (load_as_first_released if first_release else load_pretrained)(name))


def _digest(net: nn.Module, prefix: str = "") -> str:
    """Hash the weights themselves, so that a file's name and format do not count."""
    digest = hashlib.sha256(prefix.encode())
    for key, tensor in sorted(net.state_dict().items()):
        if isinstance(tensor, Tensor):
            digest.update(f"{key}{tuple(tensor.shape)}".encode())
            digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()


def _patch_size(net: nn.Module) -> int | None:
    size = getattr(getattr(net, "patch_embed", net), "patch_size", None)
    return size[0] if isinstance(size, tuple | list) else size


def _faster(net: nn.Module, probe: Tensor) -> nn.Module:
    """Return a copy with channels last, and batch norms folded into their convolutions."""
    pairs: list[tuple[str, str]] = []
    last: list[tuple[str, Tensor]] = []

    def note(call: tracing.Call, module: nn.Module, given: tuple[Any, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            last[:] = [(call[0], output)]
        elif last and given[0] is last[0][1]:
            pairs.append((last.pop()[0], call[0]))

    kinds = nn.Conv2d, nn.BatchNorm2d, BatchNormAct2d
    with tracing.watching({p: m for p, m in net.named_modules() if type(m) in kinds}, note):
        net(probe)
    copy: Any = deepcopy(net)
    for conv_name, norm_name in pairs:
        conv, norm = copy.get_submodule(conv_name), copy.get_submodule(norm_name)
        copy.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
        copy.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))
    return copy.requires_grad_(False).to(memory_format=torch.channels_last)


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
