"""Fold batch norms into the convolutions before them, which makes inference faster."""

from copy import deepcopy
from functools import partial

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def fuse_batch_norms(model: nn.Module, probe: Tensor) -> nn.Module:
    """Return a fused copy of the model, or the model itself if fusing changes its answer."""
    if not any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        return model
    with torch.no_grad():
        pairs, expected = _watch(model, probe)
        fused = deepcopy(model)
        for conv_name, norm_name in pairs:
            conv, norm = fused.get_submodule(conv_name), fused.get_submodule(norm_name)
            fused.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var, arg-type]
            fused.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))
        error = (fused(probe) - expected).abs().max()
    return fused.requires_grad_(False) if error <= 1e-3 * expected.abs().max() else model


def _watch(model: nn.Module, probe: Tensor) -> tuple[list[tuple[str, str]], Tensor]:
    """Run the model once, and note each batch norm that is fed straight by a convolution."""
    pairs: list[tuple[str, str]] = []
    last: list[tuple[str, Tensor]] = []

    def note(name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            last[:] = [(name, output)]
        elif last and inputs[0] is last[0][1]:
            pairs.append((last.pop()[0], name))

    hooks = [
        module.register_forward_hook(partial(note, name))
        for name, module in model.named_modules()
        if type(module) in (nn.Conv2d, nn.BatchNorm2d, BatchNormAct2d)
    ]
    output = model(probe)
    for hook in hooks:
        hook.remove()
    return pairs, output
