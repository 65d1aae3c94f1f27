"""3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), after Lavin and Gray (2016).

It needs a quarter of the multiplications. torch's own CPU kernel already runs at the processor's
peak, so doing less arithmetic is the only way to be faster.
"""

import torch
from torch import Tensor, nn

_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_FILTER_24THS = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]

_FEWEST_TILES = 16
_TILES_AT_ONCE = 128  # so that the work stays in the processor's cache
_CHANNELS = range(64, 257)  # fewer gain no time, and more cost much memory


def use_winograd(model: nn.Module) -> None:
    """Replace each of a frozen model's convolutions that would gain."""
    for name, conv in list(model.named_modules()):
        if (
            type(conv) is nn.Conv2d
            and (conv.kernel_size, conv.padding_mode, conv.groups) == ((3, 3), "zeros", 1)
            and conv.stride == conv.padding == conv.dilation == (1, 1)
            and conv.in_channels in _CHANNELS
            and conv.out_channels in _CHANNELS
        ):
            model.set_submodule(name, WinogradConv(conv))


class WinogradConv(nn.Module):
    """Stands in for a frozen convolution, to which it leaves gradients and tiny inputs."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.into, self.back = _both_axes(_INPUT), _both_axes(_OUTPUT)
        taps = conv.weight.permute(2, 3, 1, 0).reshape(9, -1)
        self.filters = (_both_axes(_FILTER_24THS) @ taps / 24**2).view(36, conv.in_channels, -1)

    def forward(self, inputs: Tensor) -> Tensor:
        count, channels, height, width = inputs.shape
        rows, columns = -(-height // 4), -(-width // 4)
        if count * rows * columns < _FEWEST_TILES or inputs.requires_grad:
            return self.conv(inputs)
        outputs = inputs.new_empty(count, rows, 4, columns, 4, self.conv.out_channels)
        step = max(_TILES_AT_ONCE // (rows * columns), 1)
        for start in range(0, count, step):
            padding = 0, 0, 1, 4 * columns - width + 1, 1, 4 * rows - height + 1
            padded = nn.functional.pad(inputs[start : start + step].permute(0, 2, 3, 1), padding)
            tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
            products = (self.into @ tiles).view(36, -1, channels) @ self.filters
            if self.conv.bias is not None:
                products[7] += self.conv.bias  # this product enters every output once
            blocks = (self.back @ products.view(36, -1)).view(4, 4, len(padded), rows, columns, -1)
            outputs[start : start + step] = blocks.permute(2, 3, 0, 4, 1, 5)
        whole = outputs.view(count, 4 * rows, 4 * columns, -1)[:, :height, :width]
        return whole.contiguous().permute(0, 3, 1, 2)


def _both_axes(matrix: list[list[int]]) -> Tensor:
    one = torch.tensor(matrix, dtype=torch.float32)
    return torch.kron(one, one)
