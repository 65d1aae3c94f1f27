"""A sweep's results as tables: whole in CSV files, and the chosen figures for reading."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rulemeld.runs.spreadsheet import csv_text
from rulemeld.simulations.sweeps import statistics
from rulemeld.simulations.sweeps.axes import SEED
from rulemeld.simulations.sweeps.grid import Cell, Sweep
from rulemeld.simulations.sweeps.results import FIGURES, Result
from rulemeld.simulations.sweeps.statistics import Estimate, Estimates, Place

_ESTIMATE = ("figure", "seeds", "mean", "low", "high")
_TITLES = {
    "literals": "conditions",
    "rule_accuracy": "rule accuracy (Eq. 6)",
}


class Line(NamedTuple):
    """One line for reading. Each figure's text comes with whether its interval excludes zero."""

    place: Place
    seeds: int
    figures: list[tuple[str, bool]]


class Shown(NamedTuple):
    titles: list[str]
    lines: list[Line]


class Tables:
    """`ended` holds each cell that has ended, with its key, in the grid's order."""

    def __init__(self, sweep: Sweep, ended: Sequence[tuple[str, Cell, Result]]) -> None:
        self.sweep = sweep
        self.ended = ended
        samples = statistics.gather(sweep, ((cell, result) for _, cell, result in ended))
        self.means = statistics.means(samples)
        self.differences = statistics.differences(sweep, samples)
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
        }

    def shown_means(self) -> Shown:
        return _shown(self.means, self.figures, signed=False)

    def shown_differences(self) -> Shown:
        reference = self.sweep.reference
        own = {place: e for (place, other), e in self.differences.items() if other == reference}
        return _shown(own, [f for f in self.figures if not is_baseline(f)], signed=True)


def title_of(figure: str) -> str:
    own_name = figure.replace("macro_f1", "macro-F1").replace("_", " ").replace(".", ": ")
    return _TITLES.get(figure, own_name)


def is_baseline(figure: str) -> bool:
    return figure.startswith("majority_")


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
    text = f"{estimate.mean:{'+' * signed}z.{digits}f}"
    margin = "" if estimate.margin is None else f" ± {estimate.margin:.{digits}f}"
    return text + margin, signed and estimate.excludes_zero


def _estimate_lines(estimates: Estimates) -> list[list[object]]:
    return [
        [figure, estimate.seeds, estimate.mean, *(estimate.interval or (None, None))]
        for figure, estimate in estimates.items()
    ]


def _csv(headings: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    def rounded(value: object) -> object:
        return float(f"{value:.8g}") if isinstance(value, float) else value

    return csv_text(map(rounded, line) for line in (headings, *lines))
