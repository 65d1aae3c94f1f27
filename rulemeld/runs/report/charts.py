"""Line charts, laid out in percentages so that their text keeps its size, and SVG pictures."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_SPAN = 0.1  # on a finer scale, noise would look like progress
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name with dollar signs stays text
    "svg.hashsalt": "rulemeld",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#e3e8ee",
}

Point = tuple[float, float]
Ticks = list[tuple[float, str]]


class Chart(NamedTuple):
    """`mark` picks out one x value, and `bars` are intervals: x, and its two ends."""

    series: dict[str, list[Point]]
    x_ticks: Ticks
    y_ticks: Ticks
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
    down, y_ticks = _y_axis(bottom, top, ".2f")

    def across(x: float) -> float:
        return round(100 * (scale(x) - scale(first)) / (scale(last) - scale(first)), 2)

    if logarithmic:
        x_ticks = [0, *(digit * 10**power for power in range(7) for digit in (1, 3))]
    else:
        x_ticks = list(range(0, int(last) + 1, max(int(round_step(last - first)), 1)))
    return Chart(
        {name: [(across(x), down(y)) for x, y in line] for name, line in known.items() if line},
        [(across(x), f"{x:,}") for x in x_ticks if first <= x <= last],
        y_ticks,
        None if mark is None else across(mark),
    )


def _y_axis(bottom: float, top: float, digits: str) -> tuple[Callable[[float], float], Ticks]:
    """How far down a value lies, and the ticks, between round numbers that take in both ends."""
    step = round_step(top - bottom)
    low, high = math.floor(bottom / step + 1e-9), math.ceil(top / step - 1e-9)

    def down(y: float) -> float:
        return round(100 * (high - y / step) / (high - low), 2)

    return down, [(down(n * step), f"{n * step:{digits}}") for n in range(low, high + 1)]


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
    down, y_ticks = _y_axis(bottom, top, "zg")
    return Chart(
        {name: [(round(100 * x, 2), down(y)) for x, y in line] for name, line in series.items()},
        [(20 * n, f"{n / 5:g}") for n in range(6)],
        y_ticks,
        None,
        [(round(100 * x, 2), down(first), down(last)) for x, first, last in bars],
        dotted_series=1,
    )


@contextmanager
def drawing(svg: io.BytesIO, width: float, height: float) -> Iterator["Figure"]:
    """Yield a picture of so many inches to draw on, and then write it to `svg`."""
    import matplotlib  # slow to import
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables show such names whole
        picture = Figure(figsize=(width, height), layout="constrained")
        yield picture
        picture.savefig(svg, format="svg", metadata={"Date": None})
