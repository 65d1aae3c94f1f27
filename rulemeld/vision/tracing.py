"""Find a net's head and its last feature map by watching it run. No architecture is named here.

The *head* is the linear layers from which the output follows linearly: one, or two that are
averaged. Their inputs, side by side, are the *activations*. A net without a head has its output
for activations.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rulemeld.errors import InputError

Call = tuple[str, int]  # a module's path, and which of its calls in one pass
Hook = Callable[[Call, nn.Module, tuple[Any, ...], Any], Tensor | None]

_MOST_LAYERS = 4  # in a head; more are a residual stream
# What may follow the logits and leave their order as it is.
_ENDINGS: tuple[Callable[[Tensor], Tensor], ...] = (
    nn.Identity(),
    nn.Softmax(dim=1),
    nn.LogSoftmax(dim=1),
    nn.Sigmoid(),
)


@dataclass(frozen=True)
class TracedHead:
    """The net's output is `ending(activations @ weight.T + bias)`.

    `calls` are those whose inputs make the activations. Without a head there are no calls, and
    `weight` has no rows.
    """

    calls: tuple[Call, ...]
    weight: Tensor
    bias: Tensor
    ending: Callable[[Tensor], Tensor] = _ENDINGS[0]

    def activations(self, net: nn.Module, inputs: Tensor) -> Tensor:
        """Run the net, and return (n, channels)."""
        seen: dict[Call, Tensor] = {}

        def keep(call: Call, layer: nn.Module, given: tuple[Any, ...], _: Any) -> None:
            seen[call] = _pooled(layer, given[0])

        with watching({path: net.get_submodule(path) for path, _ in self.calls}, keep):
            output = output_of(net, inputs)
        return torch.cat([seen[call] for call in self.calls], dim=1) if self.calls else output


@contextmanager
def watching(modules: Mapping[str, nn.Module], hook: Hook) -> Iterator[None]:
    """Call `hook` with each module's inputs and output. What it returns replaces the output."""
    counts: Counter[str] = Counter()

    def numbered(path: str, module: nn.Module, given: tuple[Any, ...], output: Any) -> Any:
        counts[path] += 1
        return hook((path, counts[path]), module, given, output)

    with ExitStack() as hooks:
        for path, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(numbered, path)))
        yield


def output_of(net: nn.Module, inputs: Tensor) -> Tensor:
    """Run the net, and return (n, outputs). Of several outputs the narrowest is the scores."""
    output = net(inputs)
    output = getattr(output, "logits", output)
    parts = output.values() if isinstance(output, Mapping) else output
    vectors = [
        part.reshape(len(inputs), -1)
        for part in (parts if isinstance(output, Mapping | tuple | list) else [output])
        if isinstance(part, Tensor) and part.is_floating_point()
        if part.numel() in (len(inputs), len(inputs) * max(part.shape[1:] or part.shape or [1]))
    ]
    if not vectors:
        raise InputError("it does not give one vector for each image. Pool its maps or tokens")
    return min(vectors, key=lambda vector: vector.shape[1])


def is_close(found: Tensor, expected: Tensor) -> bool:
    """Whether two results differ by no more than rounding does."""
    return found.shape == expected.shape and bool(
        (found - expected).abs().max() <= 1e-4 * expected.abs().max() + 1e-30
    )


def find_head(net: nn.Module, inputs: Tensor) -> TracedHead:
    """Return the net's head. `inputs` are two or more.

    Every linear layer and convolution is made to give noise. The output's gradient then reaches
    only the last of them, and is the same for all inputs only if nothing but a linear map follows.
    """
    layers = {p: m for p, m in net.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)}
    noises: dict[Call, Tensor] = {}
    fed: dict[Call, Tensor] = {}
    generator = torch.Generator().manual_seed(0)

    def give_noise(call: Call, layer: nn.Module, given: tuple[Any, ...], output: Tensor) -> Tensor:
        shape, axis = [len(output)] + [1] * (output.ndim - 1), _channel_axis(layer)
        shape[axis] = output.shape[axis]
        noises[call] = torch.randn(shape, generator=generator, requires_grad=True)
        fed[call] = given[0]
        return noises[call].expand_as(output).contiguous().clone()

    with torch.enable_grad():
        with watching(layers, give_noise):
            output = output_of(net, inputs)
        headless = TracedHead((), torch.zeros(0, output.shape[1]), torch.zeros(0))
        if not output.requires_grad or _says_headless(net, output.shape[1]):
            return headless
        direction = torch.randn(output.shape[1], generator=generator).expand_as(output)
        slopes = torch.autograd.grad(output, [*noises.values()], direction, True, allow_unused=True)
        last = {call: s for call, s in zip(noises, slopes, strict=True) if s is not None}
        if not 0 < len(last) <= _MOST_LAYERS or not all(
            len(noises[call]) == len(inputs) and _is_linear(layers[call[0]]) for call in last
        ):
            return headless
        weights, biases = zip(*(_affine(layers[path]) for path, _ in last), strict=True)
        given = torch.cat([noises[call].flatten(1) for call in last], dim=1).detach()
        for ending in _ENDINGS:
            if len(last) == 1 and is_close(ending(given), output):
                return TracedHead(tuple(last), weights[0], biases[0], ending)
        if not all(is_close(slope[0], slope[1]) for slope in last.values()):
            return headless
        each, sources = torch.eye(output.shape[1]), [noises[call] for call in last]
        maps = torch.autograd.grad(output[0], sources, each, is_grads_batched=True)
    mixes = [by_output[:, 0].flatten(1) for by_output in maps]
    bias = output[0].detach() + torch.cat(mixes, dim=1) @ (torch.cat(biases) - given[0])
    columns: dict[Call, Tensor] = {}
    for call, mix, weight in zip(last, mixes, weights, strict=True):
        twin = next((other for other in columns if fed[other] is fed[call]), call)
        columns[twin] = columns.get(twin, 0) + mix @ weight  # Layers on one input share channels.
    return TracedHead(tuple(columns), torch.cat([*columns.values()], dim=1), bias)


def _says_headless(net: nn.Module, outputs: int) -> bool:
    """timm's `num_classes` stays 0 when a head is assigned later, but then the width changes."""
    is_features = getattr(net, "head_hidden_size", outputs) == outputs
    return is_features and getattr(net, "num_classes", None) == 0


def _is_linear(layer: nn.Module) -> bool:
    return not isinstance(layer, nn.Conv2d) or (layer.kernel_size, layer.groups) == ((1, 1), 1)


def _affine(layer: Any) -> tuple[Tensor, Tensor]:
    weight = layer.weight.detach().flatten(1)
    return weight, torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()


def _channel_axis(layer: nn.Module) -> int:
    return 1 if isinstance(layer, nn.Conv2d) else -1


def _pooled(layer: nn.Module, given: Tensor) -> Tensor:
    """A linear layer before average pooling does what one after it would do."""
    by_place = given.movedim(_channel_axis(layer), -1)
    return by_place.reshape(len(given), -1, by_place.shape[-1]).mean(dim=1)


def find_map(net: nn.Module, head: TracedHead, inputs: Tensor) -> Call | None:
    """Return the call that gives the last feature map, if the activations depend on nothing else.

    Attention weights and a transformer's stem have four axes too, but much goes round them.
    """
    calls: list[Call] = []

    def note(call: Call, _: nn.Module, __: tuple[Any, ...], output: Any) -> None:
        shape = output.shape if isinstance(output, Tensor) else torch.Size()
        if len(shape) == 4 and shape[0] == len(inputs) and sorted(shape[1:])[1] > 1:
            calls.append(call)

    with watching(dict(net.named_modules()), note), torch.no_grad():
        head.activations(net, inputs)
    if not calls:
        return None
    inputs = inputs.clone().requires_grad_()
    feature_map, activations = _cut_at(calls[-1], net, head, inputs)
    if not activations.requires_grad:
        return None
    through, round_it = torch.autograd.grad(
        activations.sum(), [feature_map, inputs], allow_unused=True
    )
    return calls[-1] if through is not None and round_it is None else None


def contributions(
    net: nn.Module, head: TracedHead, call: Call, inputs: Tensor, channel: int
) -> Tensor:
    """Return what each place of a feature map adds to one activation, as (height, width).

    That is the map times the activation's gradient, summed over the map's channels (HiResCAM).
    Where the activation is the mean of one of those channels, this is that channel's own map.
    """
    feature_map, activations = _cut_at(call, net, head, inputs)
    (gradient,) = torch.autograd.grad(activations[0, channel], feature_map)
    products = (feature_map.detach() * gradient)[0]
    first, middle, last = products.shape
    aspect = inputs.shape[2] / inputs.shape[3]
    is_channels_last = abs(first / middle - aspect) < abs(middle / last - aspect)
    return products.sum(dim=2 if is_channels_last else 0)


def _cut_at(call: Call, net: nn.Module, head: TracedHead, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return a call's output, at which gradients then stop, and the activations."""
    kept: list[Tensor] = []

    def cut(this: Call, _: nn.Module, __: tuple[Any, ...], output: Tensor) -> Tensor | None:
        if this != call:
            return None
        kept.append(output.detach().requires_grad_())
        return kept[0].clone()  # The next layer may work in place.

    with watching({call[0]: net.get_submodule(call[0])}, cut):
        activations = head.activations(net, inputs)
    return kept[0], activations
