"""VisionLogic's learned thresholds: each predicate's, and their distribution (Figures 5 to 8)."""

import io
import math
import textwrap
from typing import Any

import numpy as np

from rulemeld.errors import InputError
from rulemeld.logic.formulas import Condition
from rulemeld.logic.grammar import format_condition
from rulemeld.runs.record import RunRecord
from rulemeld.runs.report.charts import drawing, round_step
from rulemeld.runs.summary import counted
from rulemeld.runs.views.view import View

_BRANCHES = {">=": "at_least", "<=": "at_most"}
_HISTOGRAM = ("from", "to", *_BRANCHES.values())
_VALID = "A predicate is valid if it is true of some test images and false of others."
_FEWEST_BINS, _MOST_BINS = 15, 60


def _validity(record: RunRecord) -> tuple[dict[Condition, bool | None], list[str]]:
    """Return whether each predicate is valid, and why that is not known, if it is not."""
    model = record.model
    if model.learner != "visionlogic":
        raise InputError(
            f"Only --learner visionlogic learns predicates and their thresholds, and this run's "
            f"learner is {model.learner}. Try --view classes."
        )
    concepts = model.vocabulary.concepts
    if "valid" in record.arrays:
        if record.arrays["valid"].shape != (len(concepts),):
            raise InputError("weights.safetensors and model.json are of different runs.")
        return dict(zip(concepts, record.arrays["valid"].tolist(), strict=True)), []
    score = record.metrics.learner.get("rank_score")
    if not record.metrics.test.rows:
        cause = "it has no test images"
    elif isinstance(score, dict) and score.get("valid_predicates") is None:
        cause = "a site with one test image held its counts back"
    else:
        cause = "release 0.1.0 did not store that"
    lack = f"This run does not say which predicates are valid, because {cause}. All are shown."
    return dict.fromkeys(concepts), [lack]


def _backbone(record: RunRecord) -> str:
    """Its name, without the path of its weights."""
    return str(record.model.details.get("backbone")).partition("@")[0]


def predicates(record: RunRecord) -> View:
    """A line for each predicate of the rank score."""
    (validity, lacks), model = _validity(record), record.model
    lines = [
        (format_condition(own, model.vocabulary), own.column, _BRANCHES[own.op], own.value, valid)
        for own, valid in validity.items()
    ]
    title = f"{_backbone(record)}: {counted(len(lines), 'predicate')}"
    columns = "predicate", "channel", "branch", "threshold", "valid"
    return View(title, columns, lines, [_VALID], lacks, digits="g")


def histogram(record: RunRecord) -> View:
    """Count the valid predicates' thresholds by branch, in round bins whose range takes in zero."""
    validity, lacks = _validity(record)
    shown = [own for own, valid in validity.items() if valid is not False]
    by_branch = [np.array([own.value for own in shown if own.op == op], float) for op in _BRANCHES]
    every = np.concatenate([*by_branch, [0.0]])
    bins = int(np.clip(3 * math.sqrt(len(shown)), _FEWEST_BINS, _MOST_BINS))
    step = round_step(float(np.ptp(every)) or 1.0, bins)
    first, last = (math.floor(round(end / step, 9)) for end in (every.min(), every.max()))
    # Thresholds are round too, so one often lies exactly on an edge.
    edges = [float(f"{number * step:.9g}") for number in range(first, last + 2)]
    counts = [np.histogram(own, edges)[0].tolist() for own in by_branch]
    notes = ["A bin takes in `from`, but not `to`. " + _VALID]
    for op, own in zip(_BRANCHES, by_branch, strict=True):
        if own.size:
            low, median, high = np.quantile(own, [0, 0.5, 1])
            notes.append(
                f"activation {op} threshold: {counted(own.size, 'predicate')}, "
                f"from {low:g} to {high:g}, with median {median:g}."
            )
    which = "all" if lacks else f"the {len(shown):,} valid of"
    title = f"{_backbone(record)}: thresholds of {which} {counted(len(validity), 'predicate')}"
    lines = list(zip(edges[:-1], edges[1:], *counts, strict=True))
    return View(title, _HISTOGRAM, lines, notes, lacks, digits="g")


def draw(view: View) -> str:
    """Return `histogram` as an SVG picture, with the two branches stacked."""
    if view.columns != _HISTOGRAM:
        raise InputError("Only --view thresholds has a picture. Use --to text, csv or latex.")
    from matplotlib.ticker import MaxNLocator  # slow to import

    left, right, at_least, at_most = np.array(view.lines, float).T
    bars: dict[str, Any] = {"width": right - left, "align": "edge", "edgecolor": "white"}
    with drawing(svg := io.BytesIO(), 5.5, 3.4) as picture:
        axes = picture.add_subplot(xlabel="threshold", ylabel="predicates")
        axes.set_title(textwrap.fill(view.title, 70))
        axes.bar(left, at_least, color="#0072b2", label="activation ≥ threshold", **bars)
        if at_most.any():
            label = "activation ≤ threshold"
            axes.bar(left, at_most, bottom=at_least, color="#d55e00", label=label, **bars)
            picture.legend(loc="outside lower center", ncols=2, frameon=False, reverse=True)
        axes.axvline(0, color="grey", linewidth=0.8, linestyle=":")
        axes.set_ylim(0, 1.05 * max((at_least + at_most).max(), 1))
        axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return svg.getvalue().decode()
