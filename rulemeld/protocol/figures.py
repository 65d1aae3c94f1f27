"""The figures of one set of rules on one set of rows, and the queries for a site's own."""

from typing import Self

import numpy as np
from pydantic import Field

from rulemeld.logic.estimates import Estimates
from rulemeld.logic.scorecard import Form
from rulemeld.protocol.queries import Part, Payload, Query, RunConfig
from rulemeld.storage import Stored

MOST_CLASSES_IN_DETAIL = 10  # with more there are no curves, and no class figures for a site


class Estimate(Stored):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def each(cls, estimates: Estimates) -> list[Self | None]:
        """One for each entry of the arrays, or None where it is not defined."""
        table = np.column_stack(estimates)
        return [
            cls(value=value, low=min(low, value), high=max(high, value)) if is_defined else None
            for (value, low, high), is_defined in zip(
                table.tolist(), np.isfinite(table).all(axis=1), strict=True
            )
        ]


class NetBenefit(Estimate):
    """That of acting where a class's probability reaches `threshold`, and of acting on all rows."""

    threshold: float
    of_all: float


class CalibrationPoint(Stored):
    """Rows with about the same probability, and how often it came true."""

    rows: int
    predicted: float
    observed: Estimate


class ClassFigures(Stored):
    """One class against all others, on a set of rows of which `rows` are the class's.

    `accuracy` is Eq. 6 and `f1` the F1 of the class's rule. `fidelity` is Eq. 6 against the net,
    which gives `net_rows` the class. The estimates are those of the list's decisions.
    """

    rows: int
    accuracy: float
    f1: float
    net_rows: int | None = None
    fidelity: float | None = None
    sensitivity: Estimate | None = None
    specificity: Estimate | None = None
    ppv: Estimate | None = None
    npv: Estimate | None = None
    auc: Estimate | None = None
    brier: Estimate | None = None
    observed_to_expected: Estimate | None = None
    calibration_slope: Estimate | None = None
    net_benefit: tuple[NetBenefit, ...] = ()


class Spread(Stored):
    """One figure over the sites that show it. `sd` is its standard deviation."""

    sites: int
    mean: float
    sd: float
    lowest: float
    highest: float


class Metrics(Stored):
    """Quality on one set of rows; None where a figure does not apply, or is hidden.

    docs/evidence.md explains each. `confusion` is by (true, predicted) class. `calibration` is that
    of the `event` class of two, or else of the predicted class. Release 0.1.0 stored no `classes`.
    """

    rows: int
    accuracy: float | None = None
    macro_f1: float | None = None
    coverage: float | None = None
    majority: str | None = None
    majority_accuracy: float | None = None
    majority_macro_f1: float | None = None
    model_accuracy: float | None = None
    rule_accuracy: float | None = None
    rule_fidelity: float | None = None
    confusion: tuple[tuple[int, ...], ...] | None = None
    intervals: dict[str, Estimate] = Field(default_factory=dict)
    auc: Estimate | None = None
    brier: Estimate | None = None
    event: str | None = None
    calibration: tuple[CalibrationPoint, ...] = ()
    classes: dict[str, ClassFigures] = Field(default_factory=dict)
    sites: "dict[str, Metrics]" = Field(default_factory=dict)
    spread: dict[str, Spread] = Field(default_factory=dict)
    subgroups: "dict[str, Metrics]" = Field(default_factory=dict)


class Participants(Stored):
    """Labelled rows by class, and their missing cells by column. None is a hidden count."""

    rows: int
    people: int | None = None
    classes: dict[str, int | None] = Field(default_factory=dict)
    missing: dict[str, int | None] = Field(default_factory=dict)
    sites: "dict[str, Participants]" = Field(default_factory=dict)


class SiteFigures(Payload):
    """A site's own figures and participants, and the rules' columns that it doubts."""

    metrics: Metrics
    participants: Participants
    doubted: tuple[str, ...] = ()


class ScoreRules(Query):
    """What are your own figures for these rules, and who are your participants?

    `arrays` holds the lines' `probabilities`. Missing cells are counted in `columns`. If a site is
    named in `at`, the others have nothing to say.
    """

    answer_type = SiteFigures

    rules: Form
    part: Part
    event: int | None
    columns: tuple[str, ...] = ()
    at: str | None = None

    def check(self, answer: SiteFigures, config: RunConfig) -> None:
        metrics, participants = answer.metrics, answer.participants
        if {*metrics.classes, *participants.classes} - {*config.agreed.classes}:
            raise ValueError("it speaks of other classes")
        if {*participants.missing} - {*self.columns} or {*answer.doubted} - {*self.rules.columns}:
            raise ValueError("it speaks of other columns")
        if metrics.sites or metrics.subgroups or participants.sites:
            raise ValueError("it speaks of other rows than its own")
