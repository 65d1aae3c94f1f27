"""Lay out a line chart. Places are percentages, so that its text keeps its size at any width."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

Point = tuple[float, float]


class Chart(NamedTuple):
    """`mark` is the place of one x value that is picked out."""

    series: dict[str, list[Point]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    mark: float | None


def line_chart(
    series: Mapping[str, Sequence[tuple[int, float | None]]],
    mark: int | None = None,
    *,
    logarithmic: bool = False,
) -> Chart | None:
    """The x values are whole numbers. A chart needs at least two of them."""
    known = {name: [(x, y) for x, y in line if y is not None] for name, line in series.items()}
    xs, ys = ([point[axis] for line in known.values() for point in line] for axis in (0, 1))
    if len(set(xs)) < 2:
        return None
    scale = math.log1p if logarithmic else float
    first, last = min(xs), max(xs)
    step = _round_step(max(max(ys) - min(ys), 0.04))
    low = math.floor(min(ys) / step + 1e-9)
    high = max(math.ceil(max(ys) / step - 1e-9), low + 1)
    if high * step > 1 + 1e-9 >= max(ys):  # no score goes above 1
        low, high = low - 1, high - 1

    def across(x: float) -> float:
        return round(100 * (scale(x) - scale(first)) / (scale(last) - scale(first)), 2)

    def down(y: float) -> float:
        return round(100 * (high - y / step) / (high - low), 2)

    if logarithmic:
        x_ticks = [0, *(digit * 10**power for power in range(7) for digit in (1, 3))]
    else:
        x_ticks = list(range(0, int(last) + 1, max(int(_round_step(last - first)), 1)))
    return Chart(
        {name: [(across(x), down(y)) for x, y in line] for name, line in known.items() if line},
        [(across(x), f"{x:,}") for x in x_ticks if first <= x <= last],
        [(down(n * step), f"{n * step:.2f}") for n in range(low, high + 1)],
        None if mark is None else across(mark),
    )


def _round_step(span: float) -> float:
    """The 1, 2 or 5 times a power of ten that divides a span into at most about six parts."""
    power = 10.0 ** math.floor(math.log10(span / 6))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= span / 6)
