"""Turn a backbone's name into a net with its pretrained weights.

resnet18, convnext_tiny.fb_in1k     a timm name
torchvision/resnet50                a torchvision name
google/vit-base-patch16-224         Google's ViT checkpoints
resnet18@weights.safetensors        any of the first two, with weights from a local file
folder/resnet18.safetensors         a file named after its architecture, or beside a config.json
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor, nn

from rulemeld.errors import InputError, suggest

_TORCHVISION = "torchvision/"
_GOOGLE_VIT = re.compile(r"google/vit-(base|large)-patch(16|32)-(224|384)")
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


@dataclass(frozen=True)
class Preparation:
    """How a net wants its input: a central crop, resized and normalised.

    Its repr, with the class's name, enters the backbone's hash, which runs store.
    """

    size: int
    crop: float
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Pretrained:
    """A frozen net, how it wants its input, and the file that its weights came from."""

    net: nn.Module
    preparation: Preparation
    file: Path


def load_pretrained(name: str) -> Pretrained:
    """Build the named net. Weights are downloaded once, and only if they are not here."""
    architecture, file = _split(name)
    if match := _GOOGLE_VIT.fullmatch(architecture):
        return _google_vit(match, file)
    if architecture.startswith(_TORCHVISION):
        return _torchvision_net(architecture, file)
    return _timm_net(architecture, file)


def head_name(net: nn.Module) -> str:
    """Return the path of the net's last linear layer, which must give the class scores."""
    layers = [(n, m) for n, m in net.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    name, layer = layers[-1]
    if not isinstance(layer, nn.Linear):
        raise InputError(
            f"The backbone {type(net).__name__} does not end in a linear layer. "
            "Choose one that does, such as a ResNet, ConvNeXt, ViT or Swin."
        )
    return name


def _split(name: str) -> tuple[str, Path | None]:
    architecture, at, path = name.partition("@")
    if not at and not name.endswith(_SUFFIXES):
        return name, None
    file = Path(path if at else name).expanduser()
    if not file.is_file():
        raise InputError(f"The backbone's weights file {file} does not exist. Check the path.")
    return architecture if at else _architecture_of(file), file


def _architecture_of(file: Path) -> str:
    try:
        config = json.loads(file.with_name("config.json").read_text(encoding="utf-8"))
        tag = config.get("pretrained_cfg", {}).get("tag")
        return f"{config['architecture']}.{tag}" if tag else str(config["architecture"])
    except (OSError, ValueError, KeyError, AttributeError):
        if timm.is_model(file.stem):
            return file.stem
    raise InputError(f"{file} does not say what model it is for. Name both: resnet18@{file}")


def _timm_net(name: str, file: Path | None) -> Pretrained:
    if ":" in name or not timm.is_model(name):
        raise InputError(f"There is no backbone {name!r}. {suggest(name, timm.list_models())}")
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        known = timm.list_pretrained(f"{name.split('.')[0]}.*")
        raise InputError(f"There are no weights {name!r}. {suggest(name, known)}") from None
    assert config is not None
    file = file or from_hub(name, config.hf_hub_id, config.hf_hub_filename or "model.safetensors")
    net = _build(lambda: timm.create_model(name), read_weights(file), name, file)
    data = timm.data.resolve_model_data_config(net)
    size, crop, interpolation = data["input_size"][-1], data["crop_pct"], data["interpolation"]
    return Pretrained(net, Preparation(size, crop, interpolation, data["mean"], data["std"]), file)


def _torchvision_net(name: str, file: Path | None) -> Pretrained:
    architecture = name.removeprefix(_TORCHVISION)
    known = torchvision.models.list_models(torchvision.models)
    if architecture not in known:
        raise InputError(f"torchvision has no {architecture!r}. {suggest(architecture, known)}")
    weights = torchvision.models.get_model_weights(architecture).DEFAULT
    file = file or from_url(name, weights.url)
    net = _build(lambda: torchvision.models.get_model(architecture), read_weights(file), name, file)
    steps = weights.transforms()
    size, resized = steps.crop_size[0], steps.resize_size[0]
    mean, std = tuple(steps.mean), tuple(steps.std)
    return Pretrained(
        net, Preparation(size, size / resized, steps.interpolation.value, mean, std), file
    )


def _google_vit(match: re.Match[str], file: Path | None) -> Pretrained:
    file = file or from_hub(match[0], match[0], "model.safetensors")
    architecture = "vit_{}_patch{}_{}".format(*match.groups())
    net = _build(
        lambda: timm.create_model(architecture, norm_layer=lambda n, **_: nn.LayerNorm(n, 1e-12)),
        _rename_vit(read_weights(file)),
        match[0],
        file,
    )
    return Pretrained(net, Preparation(int(match[3]), 1, "bilinear", (0.5,) * 3, (0.5,) * 3), file)


_VIT_NAMES = {
    "vit.embeddings.cls_token": "cls_token",
    "vit.embeddings.position_embeddings": "pos_embed",
    "vit.embeddings.patch_embeddings.projection": "patch_embed.proj",
    "vit.encoder.layer": "blocks",
    "vit.layernorm": "norm",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "attention.attention": "attn",
    "classifier": "head",
}


def _rename_vit(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give a `transformers` ViT timm's names, and join its query, key and value."""
    renamed = {}
    for key, tensor in state.items():
        for old, new in _VIT_NAMES.items():
            key = key.replace(old, new)
        renamed[key] = tensor
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    return renamed


def _build(
    create: Callable[[], nn.Module], state: dict[str, Tensor], name: str, file: Path
) -> nn.Module:
    net = create()
    head = head_name(net)
    if (rows := state.get(f"{head}.weight")) is not None:  # A fine-tuned file has its own classes.
        width = net.get_submodule(head).in_features
        net.set_submodule(head, nn.Linear(width, len(rows), f"{head}.bias" in state))  # type: ignore[arg-type]
    try:
        net.load_state_dict(state)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:120]
        raise InputError(
            f"{file} does not hold weights for {name} ({detail}). Name its own architecture."
        ) from None
    return net.eval().requires_grad_(False)


def read_weights(file: Path) -> dict[str, Tensor]:
    """Read safetensors or a torch state dict, without running any code that it holds."""
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        state: Any = torch.load(file, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state.get("model", state))
        return {key.removeprefix("module."): tensor for key, tensor in state.items()}
    except Exception as error:
        raise InputError(
            f"{file} is not a file of weights ({type(error).__name__}). "
            "Save the model's state_dict with safetensors."
        ) from None


def from_hub(name: str, repository: str | None, filename: str, flag: str = "--backbone") -> Path:
    """Return a file from Hugging Face's cache, downloading it if need be."""
    if not repository:
        raise InputError(f"timm has no pretrained weights for {name}. Give a file: {name}@FILE")
    if isinstance(cached := try_to_load_from_cache(repository, filename), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, filename))
    except Exception as error:
        raise _not_downloaded(
            name, f"{filename} of Hugging Face's {repository}", error, flag
        ) from None


def from_url(name: str, url: str, flag: str = "--backbone") -> Path:
    """Return a file from torch's cache, downloading it if need be."""
    file = Path(torch.hub.get_dir(), "checkpoints", url.rsplit("/", 1)[-1])
    if not file.exists():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(file), file.stem.rsplit("-")[-1], False)
        except Exception as error:
            raise _not_downloaded(name, url, error, flag) from None
    return file


def _not_downloaded(name: str, place: str, error: Exception, flag: str) -> InputError:
    return InputError(
        f"The weights of {name} are not on this machine, and the download failed "
        f"({type(error).__name__}). Fetch {place} where there is a network, "
        f"and use {flag} {name}@FILE."
    )
