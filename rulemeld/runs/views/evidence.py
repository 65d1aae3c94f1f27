"""The tables of a results section: participants, their flow, and performance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rulemeld.data.codebook import entry_for
from rulemeld.errors import InputError
from rulemeld.protocol.figures import (
    MOST_CLASSES_IN_DETAIL,
    Estimate,
    Metrics,
    Participants,
    Spread,
)
from rulemeld.runs.performance import DIAGNOSTICS
from rulemeld.runs.record import RunRecord
from rulemeld.runs.summary import list_metrics
from rulemeld.runs.views.view import Value, View

ALL = "all"
_INTERVALS = (
    "Brackets hold 95% intervals. A dash is a figure that is not defined, or would show a few rows."
)
_OF_A_CLASS = (*DIAGNOSTICS, "auc", "brier", "observed_to_expected", "calibration_slope")


class Scope(NamedTuple):
    """A set of rows that rules were scored on, with the figures of each group in it."""

    name: str
    groups: dict[str, Metrics]
    spread: dict[str, Spread]

    @classmethod
    def of(cls, name: str, metrics: Metrics) -> "Scope":
        """All rows first, then the sites, and then the subgroups."""
        sites = {
            f"site {site}" if site == ALL else site: own for site, own in metrics.sites.items()
        }
        return cls(name, {ALL: metrics, **sites, **metrics.subgroups}, metrics.spread)


def scopes(record: RunRecord) -> list[Scope]:
    """The test rows, the sites left out in turn, and each validation: whichever the run has."""
    metrics = record.metrics
    found = [Scope.of("test rows", metrics.test)] * bool(metrics.test.intervals)
    if left_out := metrics.site_left_out:
        found.append(Scope("site left out", dict(left_out.sites), left_out.spread))
    for number, own in enumerate(record.validations, start=1):
        found.append(Scope.of(f"validation {number}", own.metrics))
    if not found:
        raise InputError(
            "This run has no such figures: it has too few test rows, or was made by release 0.1.0. "
            "`rulemeld validate` adds them for other data."
        )
    return found


def _groups(scored: Sequence[Scope]) -> Iterator[tuple[tuple[str, str], Metrics]]:
    return (
        ((scope.name, group), own)
        for scope in scored
        for group, own in scope.groups.items()
        if own.rows
    )


def performance(scored: Sequence[Scope]) -> View:
    """The figures of the whole list."""
    lines: list[list[Value]] = [
        [
            *place,
            own.rows,
            own.intervals.get("accuracy", own.accuracy),
            own.majority_accuracy,
            own.intervals.get("macro_f1"),
            own.auc,
            own.brier,
        ]
        for place, own in _groups(scored)
    ]
    columns = (
        "scored_on",
        "group",
        "rows",
        "accuracy",
        "majority_accuracy",
        "macro_f1",
        "auc",
        "brier",
    )
    notes = [
        _INTERVALS,
        "The majority's accuracy is that of always giving the group's own commonest class.",
    ]
    return View("Performance", columns, lines, notes)


def diagnostics(scored: Sequence[Scope]) -> View:
    """Each class against the rest."""
    lines: list[list[Value]] = [
        [name, *place, figures.rows, *(getattr(figures, key) for key in _OF_A_CLASS)]
        for place, own in _groups(scored)
        for name, figures in own.classes.items()
    ]
    notes = [
        _INTERVALS,
        "Observed to expected and the calibration slope are 1 if probabilities are true.",
    ]
    return View(
        "Each class against the rest",
        ("class", "scored_on", "group", "rows", *_OF_A_CLASS),
        lines,
        notes,
    )


def spread(scored: Sequence[Scope]) -> View:
    """How far the sites' figures differ."""
    lines: list[list[Value]] = [
        [scope.name, key, own.sites, own.mean, own.sd, own.lowest, own.highest]
        for scope in scored
        for key, own in scope.spread.items()
    ]
    notes = ["The standard deviation includes each site's sampling error."]
    return View(
        "Spread between sites",
        ("scored_on", "figure", "sites", "mean", "sd", "lowest", "highest"),
        lines,
        notes,
    )


def calibration(scored: Sequence[Scope]) -> View:
    """Predicted against observed."""
    lines: list[list[Value]] = [
        [*place, own.event or "the predicted class", point.rows, point.predicted, point.observed]
        for place, own in _groups(scored)
        for point in own.calibration
    ]
    return View(
        "Calibration",
        ("scored_on", "group", "of", "rows", "predicted", "observed"),
        lines,
        [_INTERVALS],
    )


def net_benefit(scored: Sequence[Scope]) -> View:
    """The decision curves."""
    lines: list[list[Value]] = [
        [
            name,
            *place,
            point.threshold,
            Estimate(value=point.value, low=point.low, high=point.high),
            point.of_all,
        ]
        for place, own in _groups(scored)
        for name, figures in own.classes.items()
        for point in figures.net_benefit
    ]
    columns = ("class", "scored_on", "group", "threshold", "net_benefit", "acting_on_all")
    return View(
        "Net benefit", columns, lines, [_INTERVALS, "Acting on nobody has a net benefit of 0."]
    )


def participants(record: RunRecord) -> View:
    """Rows, classes and missing values by site, in development and in validation."""
    found = {"development": record.metrics.participants}
    found |= {
        f"validation {n}": own.participants for n, own in enumerate(record.validations, start=1)
    }
    lines = [
        line for stage, own in found.items() if own for line in _characteristics(record, stage, own)
    ]
    if not lines:
        raise InputError(
            "A run with an epsilon, or of release 0.1.0, does not count its participants."
        )
    notes = ["Labelled rows, for training and testing together. A dash is a count that is hidden."]
    return View(
        "Participants", ("stage", "site", "characteristic", "count", "fraction"), lines, notes
    )


def column_title(record: RunRecord, name: str) -> str:
    """A column in the codebook's words, as `blood urea (mmol/L)`."""
    entry = entry_for(name, record.settings.columns)
    return (entry.display_name or name) + (f" ({entry.unit})" if entry.unit else "")


def _characteristics(record: RunRecord, stage: str, whole: Participants) -> Iterator[list[Value]]:
    for site, own in [(ALL, whole), *whole.sites.items()]:
        yield [stage, site, "rows", own.rows, None]
        if own.people is not None:
            yield [stage, site, "people", own.people, None]
        counts = [(f"class {name}", count) for name, count in own.classes.items()]
        counts += [(f"missing {column_title(record, c)}", n) for c, n in own.missing.items()]
        for name, count in counts:
            yield [stage, site, name, count, None if count is None else count / max(own.rows, 1)]


def flow(record: RunRecord) -> View:
    """From the rows that were read to those that the rules were learned from."""
    metrics = record.metrics
    if metrics.participants is None:
        raise InputError(
            "A run with an epsilon, or of release 0.1.0, does not count its participants."
        )
    at_sites, training = metrics.participants.rows, sum(record.history.site_rows.values())
    tested = metrics.test.rows
    labelled = (
        at_sites + metrics.server_rows + tested * (at_sites <= training)
    )  # from a file of their own
    steps = {
        "without a label": metrics.unlabelled_rows,
        "at sites that were set aside or lack a usable column": max(
            labelled - metrics.server_rows - tested - metrics.train.rows, 0
        ),
        "at the server, to choose among rules": metrics.server_rows,
        "kept for testing": tested,
    }
    lines = [
        ("read", labelled + metrics.unlabelled_rows),
        *((step, rows) for step, rows in steps.items() if rows or step == "without a label"),
        ("learned from", metrics.train.rows),
    ]
    return View("Flow of rows", ("step", "rows"), lines)


def comparison(record: RunRecord) -> View:
    """What joining gives a site: its own rules and the shared ones, on its own test rows."""
    if not (gains := record.history.own_rows):
        raise InputError("This run has no comparison. `rulemeld compare --out DIR` makes one.")
    lines: list[list[Value]] = [
        [
            own.site,
            own.rows,
            own.alone.accuracy,
            own.shared.accuracy,
            own.alone.macro_f1,
            own.shared.macro_f1,
        ]
        for own in gains
    ]
    columns = (
        "site",
        "test_rows",
        "accuracy_alone",
        "accuracy_shared",
        "macro_f1_alone",
        "macro_f1_shared",
    )
    return View(
        "Each site on its own test rows",
        columns,
        lines,
        ["Alone, a site learns from its own rows only."],
    )


def list_figures(metrics: Metrics, kind: str) -> str:
    """One set of rows as text: the summary, then each group and each class."""
    scope = Scope.of(kind, metrics)
    tables = [performance([scope]).without("scored_on")] * (len(scope.groups) > 1)
    if 0 < len(metrics.classes) <= MOST_CLASSES_IN_DETAIL:
        unwanted = ("scored_on", "group") if len(scope.groups) == 1 else ("scored_on",)
        tables.append(diagnostics([scope]).without(*unwanted, *_OF_A_CLASS[len(DIAGNOSTICS) :]))
    texts = (replace(own, notes=own.notes[:1]).text().rstrip() for own in tables)
    return "\n\n".join([list_metrics(metrics, kind), *texts])
