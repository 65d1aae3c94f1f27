"""What the page shows for a review: the views of `runs/views/evidence.py`, and two plots."""

from dataclasses import replace
from typing import Any, NamedTuple

from rulemeld.protocol.figures import MOST_CLASSES_IN_DETAIL, Metrics, Participants
from rulemeld.runs.record import RunRecord
from rulemeld.runs.report.charts import Chart, fraction_chart
from rulemeld.runs.views import evidence
from rulemeld.runs.views.view import Value, View

_WORDS = {
    "auc": "AUC",
    "ppv": "PPV",
    "npv": "NPV",
    "sd": "SD",
    "brier": "Brier score",
    "majority_accuracy": "Majority class",
}
_MOST_ACROSS = 6  # sites; with more, each gets a line


class Figures(NamedTuple):
    """One set of rows. `subject` says which classes `diagnostics` are of."""

    performance: View
    diagnostics: View
    spread: View
    subject: str
    event: str
    calibration: Chart | None
    net_benefit: Chart | None


def page_parts(record: RunRecord) -> dict[str, Any]:
    """What the template `evidence.html.md` reads."""
    metrics = record.metrics
    has_figures = metrics.test.intervals or metrics.site_left_out or record.validations
    shown = [_figures(scope) for scope in evidence.scopes(record)] if has_figures else []
    stages = {"where the rules were learned": metrics.participants}
    for number, own in enumerate(record.validations, start=1):
        stages["external validation" + f" {number}" * (len(record.validations) > 1)] = (
            own.participants
        )
    return {
        "on_test_rows": shown.pop(0) if metrics.test.intervals else None,
        "elsewhere": shown,
        "validations": record.validations,
        "participants": {stage: _participants(record, own) for stage, own in stages.items() if own},
        "flow": metrics.participants and in_words(evidence.flow(record)),
    }


def in_words(view: View) -> View:
    """The view with headings for readers."""
    return replace(view, columns=tuple(map(_worded, view.columns)))


def _worded(key: str) -> str:
    return _WORDS.get(key) or key.replace("_", " ").capitalize().replace("acro f1", "acro-F1")


def _figures(scope: evidence.Scope) -> Figures:
    first, whole = next(iter(scope.groups.values())), scope.groups.get(evidence.ALL)
    event = next((own.event for own in scope.groups.values() if own.event), None)
    by_class = evidence.diagnostics([scope]).without("scored_on", "brier")
    if event is not None:  # the other class's figures are the same, the other way round
        lines = [line for line in by_class.lines if line[0] == event]
        by_class = replace(by_class, lines=lines).without("class", "auc")
    elif len(first.classes) > MOST_CLASSES_IN_DETAIL:
        by_class = by_class.without("calibration_slope")
    tables = [evidence.performance([scope]).without("scored_on"), by_class]
    overall, by_class = (
        own.without("group") if whole and len(scope.groups) == 1 else own for own in tables
    )
    spread = evidence.spread([scope]).without("scored_on")
    return Figures(
        in_words(overall),
        in_words(
            replace(
                by_class, columns=tuple(own.replace("rows", "cases") for own in by_class.columns)
            )
        ),
        in_words(
            replace(spread, lines=[[_worded(str(key)), *rest] for key, *rest in spread.lines])
        ),
        "Each class against the rest" if event is None else f"Finding “{event}”",
        "the class that is given" if event is None else f"“{event}”",
        _calibration(whole) if whole else None,
        _net_benefit(whole) if whole else None,
    )


def _calibration(metrics: Metrics) -> Chart | None:
    if not (points := metrics.calibration):
        return None
    series = {
        "observed": [(own.predicted, own.observed.value) for own in points],
        "ideal": [(0.0, 0.0), (1.0, 1.0)],
    }
    return fraction_chart(
        series, 0, 1, [(own.predicted, own.observed.low, own.observed.high) for own in points]
    )


def _net_benefit(metrics: Metrics) -> Chart | None:
    figures = metrics.classes.get(metrics.event or "")
    if figures is None or len(points := figures.net_benefit) < 2 or not figures.rows:
        return None
    top = figures.rows / metrics.rows
    series = {
        "these rules": [(own.threshold, own.value) for own in points],
        "acting on all": [(own.threshold, own.of_all) for own in points],
    }
    return fraction_chart(series, -top / 4, top)


def _participants(record: RunRecord, whole: Participants) -> View:
    groups = {
        "All": whole,
        **{f"site {s}" if s == "All" else s: own for s, own in whole.sites.items()},
    }
    names = ["rows", *["people"] * (whole.people is not None)]
    known = next(iter(own for own in groups.values() if own.classes or own.missing), whole)
    names += known.classes
    names += (f"{evidence.column_title(record, column)} is missing" for column in known.missing)
    columns: list[list[Value]] = []
    for own in groups.values():
        counts = [*map(own.classes.get, known.classes), *map(own.missing.get, known.missing)]
        shares = (None if n is None else Share(n, n / max(own.rows, 1)) for n in counts)
        columns.append([own.rows, *[own.people] * (whole.people is not None), *shares])  # type: ignore[list-item]
    if len(groups) > 1 + _MOST_ACROSS:
        return View(
            "Participants",
            ("Site", *names),
            [[name, *own] for name, own in zip(groups, columns, strict=True)],
        )
    return View(
        "Participants",
        ("", *groups),
        [[name, *line] for name, *line in zip(names, *columns, strict=True)],
    )


class Share(NamedTuple):
    """A count, and its fraction of the rows."""

    rows: int
    fraction: float
