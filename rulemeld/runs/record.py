"""Everything that a finished run consists of."""

from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field, JsonValue

from rulemeld.errors import InputError
from rulemeld.logic.dnf import Connector
from rulemeld.runs.model import FORMAT_VERSION, Model, Stored, StoredRule
from rulemeld.settings.run import Settings


class Figures(Stored):
    """Quality on one set of rows; None where a figure does not apply.

    `accuracy` and `macro_f1` are those of the rules as a classifier, and `coverage` is the share
    of rows that a rule other than `otherwise` decides. `confusion` is by (true, predicted) class.
    """

    rows: int
    accuracy: float | None = None
    macro_f1: float | None = None
    coverage: float | None = None
    majority_accuracy: float | None = None
    majority_macro_f1: float | None = None
    model_accuracy: float | None = None
    rule_accuracy: float | None = None
    rule_fidelity: float | None = None
    confusion: tuple[tuple[int, ...], ...] | None = None


class SiteFigures(Stored):
    """The rules on one site's test rows."""

    rows: int
    accuracy: float | None
    macro_f1: float | None


class Metrics(Stored):
    """`metrics.json`. `learner` holds figures that only some learners have."""

    format_version: int = FORMAT_VERSION
    strategy: str
    sites: int
    exchanges: int
    literals: int
    unlabelled_rows: int
    test: Figures
    train: Figures
    site_tests: dict[str, SiteFigures]
    learner: dict[str, JsonValue] = Field(default_factory=dict)


class ClassChoice(Stored):
    """What one round decided for one class. Each selected rule is listed with its proposers."""

    votes: dict[Connector, int]
    connector: Connector
    selected: dict[str, tuple[str, ...]]
    score: float | None = None


class Round(Stored):
    """`by_row_count` marks a round in which no rule was selected, so that Eq. 5 had no answer."""

    number: int
    weights: dict[str, float]
    by_row_count: bool = False
    failed_gate: tuple[str, ...] = ()
    classes: dict[str, ClassChoice] = Field(default_factory=dict)
    validation_accuracy: float | None = None


class History(Stored):
    """`history.json`. `set_aside` names the sites whose labels disagreed with the others'."""

    format_version: int = FORMAT_VERSION
    site_rows: dict[str, int]
    rounds: tuple[Round, ...]
    set_aside: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class CurvePoint(Stored):
    """The best rules of one size. `held_out_score` is the objective on training rows held out."""

    literals: int
    held_out_score: float | None
    rules: tuple[StoredRule, ...]
    otherwise: StoredRule
    test: Figures
    train: Figures
    site_tests: dict[str, SiteFigures]


class Curve(Stored):
    """`curve.json`: score against size, from the smallest rules to the largest."""

    format_version: int = FORMAT_VERSION
    points: tuple[CurvePoint, ...] = ()


@dataclass(frozen=True)
class RunRecord:
    """`weights` are the net's; `arrays` are those that the learner shared with the sites."""

    model: Model
    metrics: Metrics
    history: History
    curve: Curve
    settings: Settings
    weights: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)

    def at_size(self, max_literals: int) -> "RunRecord":
        """Return the run with the largest rules on its curve that have at most this size."""
        fitting = [point for point in self.curve.points if point.literals <= max_literals]
        if not fitting:
            raise InputError("This run has no score-against-size curve: only `meld` keeps one.")
        point = fitting[-1]
        model = self.model.model_copy(update={"rules": point.rules, "otherwise": point.otherwise})
        figures = {key: getattr(point, key) for key in ("literals", "test", "train", "site_tests")}
        return replace(self, model=model, metrics=self.metrics.model_copy(update=figures))
