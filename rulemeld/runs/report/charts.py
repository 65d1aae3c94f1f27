"""Line charts, laid out in percentages so that their text keeps its size."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_LEAST_SPAN = 0.1  # on a finer scale, noise would look like progress

Point = tuple[float, float]


class Chart(NamedTuple):
    """`mark` picks out one x value, and `bars` are intervals: x, and its two ends."""

    series: dict[str, list[Point]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    mark: float | None
    bars: Sequence[tuple[float, float, float]] = ()
    dotted_series: float = math.inf


def line_chart(
    series: Mapping[str, Sequence[tuple[int, float | None]]],
    mark: int | None = None,
    *,
    logarithmic: bool = False,
) -> Chart | None:
    """Points are (whole number, score from 0 to 1). A chart needs two different x values."""
    known = {name: [(x, y) for x, y in line if y is not None] for name, line in series.items()}
    xs, ys = ([point[axis] for line in known.values() for point in line] for axis in (0, 1))
    if len(set(xs)) < 2:
        return None
    scale = math.log1p if logarithmic else float
    first, last = min(xs), max(xs)
    top = max(*ys, _LEAST_SPAN)
    bottom = min(*ys, top - _LEAST_SPAN)
    step = round_step(top - bottom)
    low, high = math.floor(bottom / step + 1e-9), math.ceil(top / step - 1e-9)

    def across(x: float) -> float:
        return round(100 * (scale(x) - scale(first)) / (scale(last) - scale(first)), 2)

    def down(y: float) -> float:
        return round(100 * (high - y / step) / (high - low), 2)

    if logarithmic:
        x_ticks = [0, *(digit * 10**power for power in range(7) for digit in (1, 3))]
    else:
        x_ticks = list(range(0, int(last) + 1, max(int(round_step(last - first)), 1)))
    return Chart(
        {name: [(across(x), down(y)) for x, y in line] for name, line in known.items() if line},
        [(across(x), f"{x:,}") for x in x_ticks if first <= x <= last],
        [(down(n * step), f"{n * step:.2f}") for n in range(low, high + 1)],
        None if mark is None else across(mark),
    )


def round_step(span: float, parts: int = 6) -> float:
    """The 1, 2 or 5 times a power of ten that divides a span into at most about so many parts."""
    power = 10.0 ** math.floor(math.log10(span / parts))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= span / parts)


def fraction_chart(
    series: Mapping[str, Sequence[Point]],
    bottom: float,
    top: float,
    bars: Sequence[tuple[float, float, float]] = (),
) -> Chart:
    """Points have an x from 0 to 1, and are cut off below. Only the first series has dots."""
    step = round_step(top - bottom)
    low, high = math.floor(bottom / step + 1e-9), math.ceil(top / step - 1e-9)

    def down(y: float) -> float:
        return round(100 * (high - y / step) / (high - low), 2)

    return Chart(
        {name: [(round(100 * x, 2), down(y)) for x, y in line] for name, line in series.items()},
        [(20 * n, f"{n / 5:g}") for n in range(6)],
        [(down(n * step), f"{n * step:zg}") for n in range(low, high + 1)],
        None,
        [(round(100 * x, 2), down(first), down(last)) for x, first, last in bars],
        dotted_series=1,
    )
