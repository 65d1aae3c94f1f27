"""Lay out a line chart. Places are percentages, so that its text keeps its size at any width.

How the run went: sizes tried, rounds played, and what each site counted for.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from rulemeld.protocol.training import Round
from rulemeld.runs.record import RunRecord

Point = tuple[float, float]

_LEAST_SPAN = 0.1  # on a finer scale, noise would look like progress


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
    """Points are (whole number, score from 0 to 1). A chart needs two different x values."""
    known = {name: [(x, y) for x, y in line if y is not None] for name, line in series.items()}
    xs, ys = ([point[axis] for line in known.values() for point in line] for axis in (0, 1))
    if len(set(xs)) < 2:
        return None
    scale = math.log1p if logarithmic else float
    first, last = min(xs), max(xs)
    top = max(*ys, _LEAST_SPAN)
    bottom = min(*ys, top - _LEAST_SPAN)
    step = _round_step(top - bottom)
    low, high = math.floor(bottom / step + 1e-9), math.ceil(top / step - 1e-9)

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


_WIDE_RANGE = 40


class SiteWeight(NamedTuple):
    """`weight` is the mean over the rounds, or without rounds the share of the rows that count."""

    name: str
    rows: int
    weight: float
    last_weight: float | None
    failed_gate: int
    is_set_aside: bool


def curve_chart(record: RunRecord) -> Chart | None:
    points, settings = record.curve.points, record.settings
    series = {"on validation rows": [(p.literals, p.validation_score) for p in points]}
    if not settings.costs:
        figure = settings.objective.replace("-", "_")
        series["on the test rows"] = [(p.literals, getattr(p.test, figure)) for p in points]
    is_wide = bool(points) and points[-1].literals > _WIDE_RANGE
    return line_chart(series, record.metrics.literals, logarithmic=is_wide)


def rounds_chart(record: RunRecord) -> Chart | None:
    rounds = record.history.rounds
    return line_chart(
        {
            "the net's accuracy": [(r.number, r.validation_accuracy) for r in rounds],
            "the selected rules' mean score": [(r.number, _mean_score(r)) for r in rounds],
        },
        next((played.number for played in rounds if played.kept), None),
    )


def site_weights(record: RunRecord) -> list[SiteWeight]:
    history, rounds = record.history, record.history.rounds
    counting = {s: rows for s, rows in history.site_rows.items() if s not in history.set_aside}
    total = max(sum(counting.values()), 1)
    lines = []
    for site, rows in history.site_rows.items():
        weights = [played.weights.get(site, 0.0) for played in rounds]
        lines.append(
            SiteWeight(
                site,
                rows,
                fmean(weights) if rounds else counting.get(site, 0) / total,
                weights[-1] if rounds else None,
                sum(site in played.failed_gate for played in rounds),
                site in history.set_aside,
            )
        )
    return lines


def _mean_score(played: Round) -> float | None:
    scores = [choice.score for choice in played.classes.values() if choice.score is not None]
    return fmean(scores) if scores else None
