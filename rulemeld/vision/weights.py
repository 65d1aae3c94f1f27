"""Files of weights: fetch them, read them with their classes' names, and put them into a net."""

import json
import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor, nn

from rulemeld.errors import InputError

State = dict[str, Tensor]

# As timm, transformers, torchvision's ImageFolder and training scripts call them.
_CLASS_KEYS = ("label_names", "id2label", "class_to_idx", "classes", "class_names")


def read_checkpoint(file: Path) -> dict[str, Any]:
    """Read safetensors or a torch file, without running any code that it holds."""
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        return dict(torch.load(file, map_location="cpu", weights_only=True))
    except Exception as error:
        raise InputError(
            f"{file} is not a file of weights ({type(error).__name__}). "
            "Save the model's state_dict with safetensors."
        ) from None


def weights_in(checkpoint: Mapping[str, Any]) -> State:
    """Return a checkpoint's state dict, without the prefixes of DataParallel and torch.compile."""
    inner = (checkpoint.get(key) for key in ("state_dict", "model", "model_state_dict"))
    state = next((found for found in inner if isinstance(found, Mapping)), checkpoint)
    return {
        re.sub(r"^(module\.|_orig_mod\.)+", "", str(key)): value
        for key, value in state.items()
        if isinstance(value, Tensor)
    }


def read_beside(file: Path | None, name: str) -> dict[str, Any]:
    """Return the JSON file of this name in a file's folder, or nothing if there is none."""
    if file is None or not (beside := file.with_name(name)).is_file():
        return {}
    try:
        return dict(json.loads(beside.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{beside} cannot be read ({error}). Repair or remove it.") from None


def class_names(*configs: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the name of each output, from the first config that lists them."""
    for key, listed in ((key, config.get(key)) for config in configs for key in _CLASS_KEYS):
        if isinstance(listed, Mapping) and listed:
            pairs = [(i, n) for n, i in listed.items()] if key == "class_to_idx" else listed.items()
            by_row = {str(row): name for row, name in pairs}
            rows = max((int(row) + 1 for row in by_row if row.isdecimal()), default=0)
            listed = [by_row.get(str(row), "") for row in range(rows)]  # timm allows gaps
        # transformers makes up LABEL_0, LABEL_1, ... where it was given no names.
        if isinstance(listed, list | tuple) and listed and listed[0] != "LABEL_0":
            return tuple(map(str, listed))
    return ()


def name_head(state: State, head: str) -> State:
    """Move a linear layer in or out of a `Sequential(Dropout, Linear)`, to the net's own `head`."""
    stem = re.escape(re.sub(r"\.\d+$", "", head))
    found = [key for key in state if re.fullmatch(rf"{stem}(\.\d+)?\.weight", key)]
    if f"{head}.weight" in state or len(found) != 1 or state[found[0]].ndim != 2:
        return state
    own = found[0].removesuffix("weight")
    renamed = {own + part: f"{head}.{part}" for part in ("weight", "bias")}
    return {renamed.get(key, key): tensor for key, tensor in state.items()}


def load_weights(net: nn.Module, state: State, name: str, file: Path) -> None:
    """Load every tensor, after giving the head's layers the file's number of outputs and bias."""
    for path, layer in net.named_modules():
        rows = state.get(f"{path}.weight")
        is_head = path.lower().startswith(("fc", "head", "classif", "aux"))
        if is_head and rows is not None and isinstance(layer, nn.Linear | nn.Conv2d):
            layer.weight = nn.Parameter(torch.empty(len(rows), *layer.weight.shape[1:]))
            layer.bias = nn.Parameter(torch.empty(len(rows))) if f"{path}.bias" in state else None
    versioned = OrderedDict(state)  # MNASNet insists on a version, which safetensors do not keep.
    vars(versioned)["_metadata"] = {"": {"version": net._version}}
    try:
        net.load_state_dict(versioned)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:120]
        raise InputError(
            f"{file} does not hold weights for {name} ({detail}). Name its own architecture, "
            "or build the model in a function and give --backbone MODULE:FUNCTION."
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
