"""Write a sweep's CSV files, its page, and a picture of each figure.

A picture has lines along an axis of numbers, or else a dot for each entry.
"""

import io
import re
import textwrap
from base64 import b64encode
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rulemeld.progress import log
from rulemeld.runs.report.charts import drawing
from rulemeld.runs.report.page import PAGE, environment
from rulemeld.simulations.sweeps.plan import Label
from rulemeld.simulations.sweeps.tables import (
    Estimate,
    Estimates,
    Place,
    Tables,
    is_baseline,
    title_of,
)
from rulemeld.storage import has_mark, write_atomically

MOST_LINES = 2000  # on the page; the CSV files have all
MOST_PANELS = 24  # in one picture

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_ROUND = "round"
_MARKERS = "osD^vPX*"

Panel = dict[Label, dict[Label, Estimate]]
"""Estimates by series and by position on the numeric axis."""


def write_outputs(tables: Tables, out: Path) -> Path:
    """Write everything but the cells into `out`, and return the path of the page."""
    for name, text in tables.as_csv().items():
        write_atomically(out / name, text)
    results = [result for *_, result in tables.ended]
    absent = [figure for figure in tables.sweep.figures if figure not in tables.figures]
    if absent and any(result.figures for result in results):
        untested = not any(result.figures.get("test_rows") for result in results)
        hint = "Without test rows, ask for train_accuracy" if untested else "See results.csv"
        log.warning("No cell has the figure %s. %s.", " or ".join(absent), hint)
    view = {
        "sweep": tables.sweep,
        "finished": sum(result.error is None for result in results),
        "failed": [(cell, result.error) for _, cell, result in tables.ended if result.error],
        "warnings": Counter(text for result in results for text in result.warnings).most_common(),
        "releases": sorted({result.release for result in results}),
        "means": tables.shown_means(),
        "differences": tables.shown_differences(),
        "pictures": _write_pictures(tables, out / "plots"),
        "most_lines": MOST_LINES,
    }
    write_atomically(out / PAGE, environment().get_template("sweep.html.md").render(view))
    return out / PAGE


def _write_pictures(tables: Tables, folder: Path) -> dict[str, str]:
    """Return each picture in base64, by its title, so that the page stands alone."""
    folder.mkdir(exist_ok=True)
    for earlier in folder.glob("*.svg"):  # they would contradict the tables
        if has_mark(earlier, _mark(earlier)):
            earlier.unlink()
    axes, pictures = tables.sweep.axes, {}
    series_axis, x_axis = _choose_axes(axes, list(tables.means), tables.sweep.compare)
    # One list for all pictures, so that an entry keeps its colour where another is missing.
    series = [*{own[axes.index(series_axis)] if series_axis else "": None for own in tables.means}]

    def write(name: str, title: str, svg: bytes) -> None:
        path = folder / (re.sub(r"[^\w.]", "_", name) + ".svg")
        if path.exists() and not _is_on_page(path):
            log.warning("%s is not the sweep's, and stays as it is. The page has that plot.", path)
        else:
            write_atomically(path, svg.replace(b"?>", b"?>\n" + _mark(path), 1))
        pictures[title] = b64encode(svg).decode()

    for figure in (figure for figure in tables.figures if not is_baseline(figure)):
        title = title_of(figure)
        write(figure, title, _plot(title, figure, tables.means, axes, series_axis, series, x_axis))
    for figure, means in tables.means_by_round().items():
        title = f"{title_of(figure)}{' on validation rows' * ('accuracy' in figure)}, by round"
        svg = _plot(title, figure, means, (*axes, _ROUND), series_axis, series, _ROUND)
        write(f"{figure}_by_round", title, svg)
    return pictures


def _mark(picture: Path) -> bytes:
    """It holds the file's name, so that a copy under another name is the user's."""
    return f"<!-- rulemeld sweep writes {picture.name!a} -->".encode()


def _is_on_page(picture: Path) -> bool:
    """By this a picture is known that release 0.1.0 stored, without a mark."""
    page = picture.parents[1] / PAGE
    return page.is_file() and b'%s"' % b64encode(picture.read_bytes()) in page.read_bytes()


def _plot(
    heading: str,
    figure: str,
    means: Mapping[Place, Estimates],
    all_axes: Sequence[str],
    series_axis: str | None,
    series: Sequence[Label],
    x_axis: str | None,
) -> bytes:
    """Return an SVG picture with a panel for each combination of the remaining axes."""
    panels: dict[str, Panel] = {}
    for place, estimates in means.items():
        labels: dict[str | None, Label] = dict(zip(all_axes, place, strict=True))
        name, x = labels.pop(series_axis, ""), labels.pop(x_axis, 0)
        title = ", ".join(v if isinstance(v, str) else f"{a} {v}" for a, v in labels.items())
        if figure in estimates:
            panels.setdefault(title, {}).setdefault(name, {})[x] = estimates[figure]
    shown = list(panels.items())[:MOST_PANELS]
    columns = 2 if len(shown) == 4 else min(len(shown), 3)
    rows = ceil(len(shown) / columns)
    height = 2.9 if x_axis else min(0.9 + 0.24 * len(series), 12)
    with drawing(svg := io.BytesIO(), min(3 + 3 * columns, 9), 0.4 + rows * height) as picture:
        more = f" (the first {MOST_PANELS} of {len(panels)})" if len(panels) > MOST_PANELS else ""
        picture.suptitle(heading + more, x=0.01, ha="left", weight="bold")
        for number, (title, panel) in enumerate(shown):
            axes = picture.add_subplot(rows, columns, number + 1)
            axes.set_title(textwrap.fill(textwrap.shorten(title, 120, placeholder="…"), 40))
            if x_axis:
                _draw_lines(axes, panel, series, x_axis)
            else:
                _draw_dots(axes, panel, series, named=number % columns == 0)
        if x_axis and series_axis:
            _add_legend(picture, series, {name for _, panel in shown for name in panel})
    return svg.getvalue()


def _choose_axes(
    axes: Sequence[str], places: Sequence[Place], compare: str | None
) -> tuple[str | None, str | None]:
    """Return the axis whose entries get a colour each, and the axis of numbers, if any."""
    labels = {axis: {place[i] for place in places} for i, axis in enumerate(axes)}
    varied = [axis for axis in axes if len(labels[axis]) > 1 and axis != compare]
    numeric = [axis for axis in varied if not any(isinstance(v, str) for v in labels[axis])]
    x_axis = numeric[-1] if numeric else None
    return compare or next((axis for axis in reversed(varied) if axis != x_axis), None), x_axis


def _look(position: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[position % len(_COLOURS)],
        "marker": _MARKERS[position % len(_MARKERS)],
    }


def _short(name: Label) -> str:
    return text if len(text := str(name)) <= 32 else f"{text[:15]}…{text[-16:]}"


def _draw_lines(axes: Axes, panel: Panel, series: Sequence[Label], x_axis: str) -> None:
    ticks = sorted({float(x) for line in panel.values() for x in line})
    for name, line in panel.items():
        xs = sorted(line, key=float)
        means, margins = [line[x].mean for x in xs], [line[x].margin or 0 for x in xs]
        axes.errorbar(
            xs, means, margins, ms=4, capsize=2, elinewidth=0.7, **_look(series.index(name))
        )
    if ticks[0] > 0 and ticks[-1] / ticks[0] >= 50:
        axes.set_xscale("log")
        axes.minorticks_off()
    shown = ticks[:: ceil(len(ticks) / 7)]
    axes.set_xticks(shown, [f"{tick:g}" for tick in shown])
    axes.set_xlabel(x_axis)
    axes.grid(axis="y")


def _draw_dots(axes: Axes, panel: Panel, series: Sequence[Label], *, named: bool) -> None:
    for name, line in panel.items():
        (estimate,), position = line.values(), series.index(name)
        axes.errorbar(
            estimate.mean, position, xerr=estimate.margin, ms=5, capsize=2, **_look(position)
        )
    axes.set_yticks(range(len(series)), [_short(name) if named else "" for name in series])
    axes.set_ylim(len(series) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="x")


def _add_legend(picture: Figure, series: Sequence[Label], drawn: Collection[Label]) -> None:
    """An entry without a line is left out, or it would seem to lie hidden under another."""
    listed = {position: name for position, name in enumerate(series) if name in drawn}
    handles = [Line2D([], [], markersize=4, **_look(position)) for position in listed]
    names = list(map(_short, listed.values()))
    columns = max(1, min(len(names), 70 // (8 + max(map(len, names)))))
    picture.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)
