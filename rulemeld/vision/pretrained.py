"""Turn a backbone's name, or a user's module, into a frozen net with its own transform.

resnet18, convnext_tiny.fb_in1k     a timm name
torchvision/resnet50                a torchvision name
google/vit-base-patch16-224         Google's ViT checkpoints
resnet18@weights.safetensors        any of these, with weights from a local file
folder/resnet18.safetensors         a file named after its architecture, or beside a config.json
"""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from rulemeld.errors import InputError, suggest
from rulemeld.importing import failure
from rulemeld.vision.features import Origin, weights_file
from rulemeld.vision.weights import (
    class_names,
    from_hub,
    from_url,
    load_weights,
    name_head,
    read_beside,
    read_checkpoint,
    weights_in,
)

TORCHVISION = "torchvision/"
GOOGLE_VIT = re.compile(r"google/vit-(base|large)-patch(16|32)-(224|384)")

Transform = Callable[[Image.Image], Tensor]


@dataclass(frozen=True)
class Pretrained:
    """A net, what makes its input from an RGB image, and the names of its outputs if it has any.

    With `decode_at`, a large JPEG is decoded at a reduced scale that keeps so many pixels a side.
    """

    net: nn.Module
    transform: Transform
    origin: Origin
    file: Path | None = None
    class_names: tuple[str, ...] = ()
    decode_at: int | None = None


def load_pretrained(name: str) -> Pretrained:
    """Build the named net. Weights are downloaded once, and only if they are not here."""
    architecture, file = split_name(name)
    if match := GOOGLE_VIT.fullmatch(architecture):
        return google_vit(match, file)
    if architecture.startswith(TORCHVISION):
        return torchvision_net(architecture, file)
    return timm_net(architecture, file, read_beside(file, "config.json"))


def is_net(given: object) -> bool:
    """Whether something callable is a net, and not a function that makes one."""
    return isinstance(given, nn.Module)


def copy_own(name: str, given: Any) -> Pretrained:
    """Copy a user's `(module, transform)`. A timm model may come without a transform."""
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    net, transform = given if is_pair else (given, None)
    while isinstance(net, nn.DataParallel | nn.parallel.DistributedDataParallel):
        net = net.module
    net = getattr(net, "_orig_mod", net)  # from under torch.compile
    if isinstance(net, torch.jit.ScriptModule):
        raise InputError(f"{name} is TorchScript, whose layers cannot be watched. Give the module.")
    config = getattr(net, "pretrained_cfg", {})
    if transform is None and config:
        transform = _timm_transform(net)
    if not is_net(net) or not callable(transform):
        raise InputError(
            f"The backbone {name} gives {type(given).__name__}, and not the pair (model, "
            "transform): an nn.Module, and the function that makes its input from a PIL image."
        )
    try:
        with torch.inference_mode(False):
            net, transform = deepcopy(net).to("cpu", torch.float32), deepcopy(transform)
    except Exception as error:
        raise failure(f"Copying {name}", error, "Give a model that can be deep-copied.") from error
    names = class_names(vars(net), getattr(getattr(net, "config", None), "__dict__", {}), config)
    return Pretrained(net, transform, "code", class_names=names)


def split_name(name: str) -> tuple[str, Path | None]:
    """Return the architecture that a name stands for, and its weights file if it has one."""
    if (file := weights_file(name)) is None:
        return name, None
    if not file.is_file():
        raise InputError(f"The backbone's weights file {file} does not exist. Check the path.")
    if "@" in name:
        return name.partition("@")[0], file
    config = read_beside(file, "config.json")
    if "architecture" in config:
        tag = config.get("pretrained_cfg", {}).get("tag")
        return f"{config['architecture']}.{tag}" if tag else str(config["architecture"]), file
    if timm.is_model(file.stem):
        return file.stem, file
    raise InputError(f"{file} does not say what model it is for. Name both: resnet18@{file}")


def timm_net(name: str, file: Path | None, config: Mapping[str, Any]) -> Pretrained:
    """Build a timm model. `config` is the `config.json` beside `file`, or empty."""
    architecture = name.partition(".")[0]
    if ":" in name or not timm.is_model(name):
        hint = "Name the weights file in it." if Path(name).is_dir() else None
        if re.search(r"\.py(:|$)", name):
            hint = "Name your code as package.module:function, without .py."
        raise InputError(
            f"There is no backbone {name!r}. {hint or suggest(name, timm.list_models())}"
        )
    is_described = config.get("architecture") == architecture
    try:
        stock = timm.models.get_pretrained_cfg(architecture if is_described else name)
    except RuntimeError:
        known = timm.list_pretrained(f"{architecture}.*")
        raise InputError(f"There are no weights {name!r}. {suggest(name, known)}") from None
    stock = stock or timm.models.PretrainedCfg()
    if file is None:
        file = from_hub(name, stock.hf_hub_id, stock.hf_hub_filename or "model.safetensors")
        source = {"file": str(file), "custom_load": False}
        net = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source)
        return Pretrained(net, _timm_transform(net), "library", file)

    checkpoint = read_checkpoint(file)
    heads = stock.classifier or "head"
    head = heads if isinstance(heads, str) else heads[0]
    state = name_head(weights_in(checkpoint), head)
    classes = len(state.get(f"{head}.weight", ()))
    try:
        described = f"local-dir:{file.parent}" if is_described else name
        net = timm.create_model(described, num_classes=classes)
    except Exception as error:
        raise failure(f"Building {name} for {file}", error, "Check its config.json.") from error
    load_weights(net, state, name, file)
    names = class_names(config if is_described or "architecture" not in config else {}, checkpoint)
    return Pretrained(net, _timm_transform(net), "file", file, names)


def _timm_transform(net: nn.Module) -> Transform:
    config = timm.data.resolve_model_data_config(net)
    transform = timm.data.create_transform(**config)
    is_grey = config["input_size"][0] == 1
    return transforms.Compose([transforms.Grayscale(), transform]) if is_grey else transform


def torchvision_weights(name: str) -> tuple[str, Any]:
    """Return the architecture and the weights of `torchvision/ARCHITECTURE[.WEIGHTS]`."""
    architecture, _, tag = name.removeprefix(TORCHVISION).partition(".")
    known = torchvision.models.list_models(torchvision.models)
    if architecture not in known:
        raise InputError(f"torchvision has no {architecture!r}. {suggest(architecture, known)}")
    offered = torchvision.models.get_model_weights(architecture).__members__
    if tag and tag not in offered:
        raise InputError(f"There are no weights {name!r}. {suggest(tag, offered)}")
    return architecture, offered[tag or "DEFAULT"]


def torchvision_net(name: str, file: Path | None) -> Pretrained:
    """Build a torchvision model as the library builds it for its own pretrained weights."""
    architecture, weights = torchvision_weights(name)
    transform = weights.transforms()
    if file is None:
        file = from_url(name, weights.url)
        net = torchvision.models.get_model(architecture, weights=weights)
        return Pretrained(net, transform, "library", file)

    # The library does the following only for weights that it downloads.
    checkpoint, options = read_checkpoint(file), dict[str, Any]()
    state = {
        re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)", r"\1\2", key): tensor
        for key, tensor in weights_in(checkpoint).items()
    }
    if architecture in ("googlenet", "inception_v3"):
        has_aux = any(key.lower().startswith("aux") for key in state)
        options = {"transform_input": True, "aux_logits": has_aux, "init_weights": False}
    if architecture.startswith("vit_"):
        options = {"image_size": transform.crop_size[0]}
    net = torchvision.models.get_model(architecture, **options)
    *_, head = (path for path, m in net.named_modules() if isinstance(m, nn.Linear | nn.Conv2d))
    state = name_head(state, head)
    if f"{head}.weight" not in state:
        net.set_submodule(head, nn.Identity())
    load_weights(net, state, name, file)
    vars(net)["num_classes"] = len(state.get(f"{head}.weight", ()))  # as timm's models tell it
    names = class_names(read_beside(file, "config.json"), checkpoint)
    return Pretrained(net, transform, "file", file, names)


def google_vit(match: re.Match[str], file: Path | None) -> Pretrained:
    """Build a `transformers` ViT in timm, with the steps of its `ViTImageProcessor`."""
    origin: Origin = "file" if file else "library"
    file = file or from_hub(match[0], match[0], "model.safetensors")
    state = _rename_vit(weights_in(read_checkpoint(file)))
    net = timm.create_model(
        "vit_{}_patch{}_{}".format(*match.groups()),
        num_classes=len(state.get("head.weight", ())),
        norm_layer=lambda width, **_: nn.LayerNorm(width, 1e-12),
    )
    load_weights(net, state, match[0], file)
    steps = read_beside(file, "preprocessor_config.json")
    resize = transforms.Resize((int(match[3]),) * 2, steps.get("resample", Image.BILINEAR))  # type: ignore[attr-defined]
    normalise = transforms.Normalize(steps.get("image_mean", 0.5), steps.get("image_std", 0.5))
    transform = transforms.Compose([resize, transforms.ToTensor(), normalise])
    names = class_names(read_beside(file, "config.json")) if origin == "file" else ()
    return Pretrained(net, transform, origin, file, names)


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
