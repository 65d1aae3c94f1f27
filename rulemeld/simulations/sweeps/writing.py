"""Write a sweep's CSV files, pictures and page, and put its tables into plain text."""

import re
from base64 import b64encode
from collections import Counter
from pathlib import Path

from rulemeld.progress import log
from rulemeld.runs.report.page import PAGE, environment
from rulemeld.runs.summary import format_table
from rulemeld.simulations.sweeps.plots import plot
from rulemeld.simulations.sweeps.tables import Shown, Tables, is_baseline, title_of
from rulemeld.storage import write_atomically

MOST_LINES = 2000  # on the page; the CSV files have all


def write_outputs(tables: Tables, out: Path) -> Path:
    """Return the path of the page."""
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


def as_text(tables: Tables) -> str:
    sweep, differences = tables.sweep, tables.shown_differences()
    parts = ["# Means over seeds, ± half the 95% interval", _text(tables, tables.shown_means())]
    if differences.lines:
        heading = f"# Each less {sweep.reference}, paired by seed; * where the interval excludes 0"
        parts += ["", heading, _text(tables, differences)]
    return "\n".join(parts)


def _text(tables: Tables, shown: Shown) -> str:
    lines = [
        [*map(str, line.place), line.seeds, *(text + " *" * clear for text, clear in line.figures)]
        for line in shown.lines
    ]
    return format_table([*tables.sweep.axes, "seeds", *shown.titles], lines)


def _write_pictures(tables: Tables, folder: Path) -> dict[str, str]:
    """Return each picture in base64, by its title, so that the page stands alone."""
    folder.mkdir(exist_ok=True)
    for earlier in folder.glob("*.svg"):  # they would contradict the tables
        earlier.unlink()
    pictures = {}
    for figure in tables.figures:
        if not is_baseline(figure):
            svg = plot(tables, figure)
            write_atomically(folder / (re.sub(r"[^\w.]", "_", figure) + ".svg"), svg)
            pictures[title_of(figure)] = b64encode(svg).decode()
    return pictures
