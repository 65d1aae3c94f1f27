"""A sweep's tables: means over seeds, and differences paired by seed, with 95% intervals.

The CSV files have every figure; the terminal and the page show those that the sweep file chose.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import permutations
from statistics import fmean, stdev
from typing import NamedTuple

from scipy import stats

from rulemeld.runs.exports import csv_text
from rulemeld.runs.learning_curves import COLUMNS as CURVES
from rulemeld.runs.learning_curves import curve_lines
from rulemeld.runs.summary import format_table
from rulemeld.simulations.sweeps.plan import SEED, Label, Sweep, SweepCell
from rulemeld.simulations.sweeps.results import FIGURES, Result

Place = tuple[Label, ...]
"""A label on each axis but the seeds'."""

Samples = dict[Place, dict[str, dict[Label, float]]]
"""Values by place, figure and seed."""

_MOST_FULLY_PAIRED = 12  # the number of pairs grows with the square of this
_ESTIMATE = ("figure", "seeds", "mean", "low", "high")
_BY_ROUND = ("model_accuracy", "accuracy", "noisy_weight")
_TITLES = {
    "literals": "conditions",
    "rule_accuracy": "rule accuracy (Eq. 6)",
    "noisy_weight": "the noisy sites' share of the weight",
}


class Estimate(NamedTuple):
    """A mean over seeds. `margin` is half its interval's width, and None for one seed."""

    seeds: int
    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Collection[float]) -> "Estimate":
        """The mean of one value for each seed, with Student's interval."""
        count = len(values)
        if count == 1:
            return cls(count, fmean(values), None)
        return cls(count, fmean(values), _standard_margin(count) * stdev(values) / count**0.5)


Estimates = dict[str, Estimate]
"""By figure."""


class Line(NamedTuple):
    """One line for reading. Each figure's text comes with whether its interval excludes zero."""

    place: Place
    seeds: int
    figures: list[tuple[str, bool]]


class Shown(NamedTuple):
    """A table for reading, with a title for each figure."""

    titles: list[str]
    lines: list[Line]


class Tables:
    """A sweep's estimates. `ended` has each cell that ended, with its key, in the grid's order."""

    def __init__(self, sweep: Sweep, ended: Sequence[tuple[str, SweepCell, Result]]) -> None:
        self.sweep = sweep
        self.ended = ended
        samples: Samples = {}
        for _, cell, result in ended:
            figures = samples.setdefault(tuple(cell.labels[axis] for axis in sweep.axes), {})
            for figure, value in result.figures.items():
                figures.setdefault(figure, {})[cell.labels[SEED]] = value
        self.means = {
            place: {figure: Estimate.of(by_seed.values()) for figure, by_seed in figures.items()}
            for place, figures in samples.items()
        }
        self.differences = _differences(sweep, samples)
        self.figures = [f for f in sweep.figures if any(f in own for own in self.means.values())]

    def as_csv(self) -> dict[str, str]:
        """Return the files' contents by their names."""
        axes = self.sweep.axes
        figures = dict.fromkeys([*FIGURES, *(f for *_, r in self.ended for f in r.figures)])
        results = (
            [*cell.labels.values(), *map(result.figures.get, figures), result.error, key]
            for key, cell, result in self.ended
        )
        means = (
            [*place, *line] for place, own in self.means.items() for line in _estimate_lines(own)
        )
        differences = (
            [*place, other, *line]
            for (place, other), own in self.differences.items()
            for line in _estimate_lines(own)
        )
        return {
            "results.csv": _csv([*axes, SEED, *figures, "error", "cell"], results),
            "means.csv": _csv([*axes, *_ESTIMATE], means),
            "differences.csv": _csv([*axes, "minus", *_ESTIMATE], differences),
        } | {f"{by}.csv": self._curves_csv(by) for by in CURVES if self._has_rounds}

    def means_by_round(self) -> dict[str, dict[Place, Estimates]]:
        """The means of each figure that is plotted by round. A place ends with its round."""
        values: dict[str, dict[Place, list[float]]] = {figure: {} for figure in _BY_ROUND}
        for _, cell, result in self.ended:
            place = tuple(cell.labels[axis] for axis in self.sweep.axes)
            for line in curve_lines("rounds", result.rounds, result.noisy_sites):
                line["noisy_weight"] = line["noisy_weight"] if result.noisy_sites else None
                for figure in (figure for figure in _BY_ROUND if line[figure] is not None):
                    values[figure].setdefault((*place, line["round"]), []).append(line[figure])
        return {
            figure: {place: {figure: Estimate.of(own)} for place, own in by_place.items()}
            for figure, by_place in values.items()
            if by_place
        }

    @property
    def _has_rounds(self) -> bool:
        return any(result.rounds for *_, result in self.ended)

    def _curves_csv(self, by: str) -> str:
        axes = [*self.sweep.axes, SEED]
        lines = (
            [*cell.labels.values(), *line.values()]
            for _, cell, result in self.ended
            for line in curve_lines(by, result.rounds, result.noisy_sites)
        )
        # An axis may be called as a column is, as `sites` often is.
        return _csv([*axes, *(f"{c} (round)" if c in axes else c for c in CURVES[by])], lines)

    def shown_means(self) -> Shown:
        """The chosen figures at each place."""
        return _shown(self.means, self.figures, signed=False)

    def shown_differences(self) -> Shown:
        """Each place less the reference, without the baselines, which would be zero."""
        reference = self.sweep.reference
        own = {place: e for (place, other), e in self.differences.items() if other == reference}
        return _shown(own, [f for f in self.figures if not is_baseline(f)], signed=True)

    def as_text(self) -> str:
        """The means and the differences, for the terminal."""
        parts = ["# Means over seeds, ± half the 95% interval", self._aligned(self.shown_means())]
        if (differences := self.shown_differences()).lines:
            note = "paired by seed; * where the interval excludes 0"
            parts += ["", f"# Each less {self.sweep.reference}, {note}", self._aligned(differences)]
        return "\n".join(parts)

    def _aligned(self, shown: Shown) -> str:
        lines = [
            [*map(str, place), seeds, *(text + " *" if clear else text for text, clear in figures)]
            for place, seeds, figures in shown.lines
        ]
        return format_table([*self.sweep.axes, "seeds", *shown.titles], lines)


def title_of(figure: str) -> str:
    """A figure's name as a heading."""
    own_name = figure.replace("macro_f1", "macro-F1").replace("_", " ").replace(".", ": ")
    return _TITLES.get(figure, own_name)


def is_baseline(figure: str) -> bool:
    """Whether a figure is that of always giving the commonest class."""
    return figure.startswith("majority_")


@cache
def _standard_margin(seeds: int) -> float:
    """In standard errors. A large sweep has too many estimates to ask SciPy for each."""
    return float(stats.t.interval(0.95, seeds - 1)[1])


def _differences(sweep: Sweep, samples: Samples) -> dict[tuple[Place, Label], Estimates]:
    """Return each place less each other entry of the compared axis, on the seeds that both have.

    On a long axis, only the reference is subtracted.
    """
    if sweep.compare is None:
        return {}
    axis = sweep.axes.index(sweep.compare)
    rivals: dict[Place, list[Place]] = {}
    for place in samples:
        rivals.setdefault((*place[:axis], *place[axis + 1 :]), []).append(place)
    found = {}
    for places in rivals.values():
        pairs: Iterable[tuple[Place, ...]] = permutations(places, 2)
        if len(places) > _MOST_FULLY_PAIRED:
            pairs = [(a, b) for b in places if b[axis] == sweep.reference for a in places if a != b]
        for own, other in pairs:
            found[own, other[axis]] = _subtract(samples[own], samples[other], sweep.figures)
    return found


def _subtract(
    own: Mapping[str, Mapping[Label, float]],
    other: Mapping[str, Mapping[Label, float]],
    figures: Sequence[str],
) -> Estimates:
    estimates = {}
    for figure in figures:
        first, second = own.get(figure, {}), other.get(figure, {})
        if gaps := [first[seed] - second[seed] for seed in first if seed in second]:
            estimates[figure] = Estimate.of(gaps)
    return estimates


def _shown(estimates: Mapping[Place, Estimates], figures: Sequence[str], *, signed: bool) -> Shown:
    largest = {
        figure: max(
            (abs(own[figure].mean) for own in estimates.values() if figure in own), default=0
        )
        for figure in figures
    }
    lines = [
        Line(
            place,
            max((estimate.seeds for estimate in own.values()), default=0),
            [_text(own.get(f), 3 if largest[f] <= 1 else 1, signed) for f in figures],
        )
        for place, own in estimates.items()
    ]
    return Shown(list(map(title_of, figures)), lines)


def _text(estimate: Estimate | None, digits: int, signed: bool) -> tuple[str, bool]:
    if estimate is None:
        return "-", False
    text = f"{estimate.mean:+z.{digits}f}" if signed else f"{estimate.mean:z.{digits}f}"
    if estimate.margin is None:
        return text, False
    excludes_zero = abs(estimate.mean) > estimate.margin
    return f"{text} ± {estimate.margin:.{digits}f}", signed and excludes_zero


def _estimate_lines(estimates: Estimates) -> list[list[object]]:
    lines: list[list[object]] = []
    for figure, (seeds, mean, margin) in estimates.items():
        interval = (None, None) if margin is None else (mean - margin, mean + margin)
        lines.append([figure, seeds, mean, *interval])
    return lines


def _csv(headings: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    def rounded(value: object) -> object:
        return float(f"{value:.8g}") if isinstance(value, float) else value

    return csv_text(map(rounded, line) for line in (headings, *lines))
