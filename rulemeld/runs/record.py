"""Everything that a finished run consists of."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import Any, Literal

from pydantic import Field, JsonValue, ValidationError

from rulemeld.errors import InputError
from rulemeld.protocol.training import Round
from rulemeld.runs.model import RuleModel, StoredRule
from rulemeld.settings.run import Settings
from rulemeld.storage import Stored

METRICS_VERSION = 1
HISTORY_VERSION = 2
CURVE_VERSION = 1


class ClassFigures(Stored):
    """One class's rule against all other classes, on a set of rows of which `rows` are the class's.

    `accuracy` is Eq. 6. `fidelity` is the same against the net, which gives `net_rows` the class.
    """

    rows: int
    accuracy: float
    f1: float
    net_rows: int | None = None
    fidelity: float | None = None


class Metrics(Stored):
    """Quality on one set of rows; None where one does not apply.

    `accuracy` and `macro_f1` are those of the rules as a classifier, and `coverage` is the share
    of rows that a rule other than `otherwise` decides. `confusion` is by (true, predicted) class.
    `classes` are by name; release 0.1.0 stored none.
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
    classes: dict[str, ClassFigures] = Field(default_factory=dict)


class SiteMetrics(Stored):
    """The rules on one site's test rows."""

    rows: int
    accuracy: float | None
    macro_f1: float | None


class RunMetrics(Stored):
    """`metrics.json`. `learner` holds those that only some learners have."""

    format_version: int = METRICS_VERSION
    strategy: str
    sites: int
    exchanges: int
    literals: int
    unlabelled_rows: int
    test: Metrics
    train: Metrics
    site_tests: dict[str, SiteMetrics]
    learner: dict[str, JsonValue] = Field(default_factory=dict)


class Score(Stored):
    """One rule list on the rows that a review scored, in all and by site."""

    literals: int
    overall: SiteMetrics
    sites: dict[str, SiteMetrics]

    @classmethod
    def of(cls, literals: int, metrics: Metrics, sites: dict[str, SiteMetrics]) -> "Score":
        """Keep those of the overall metrics that sites report too."""
        overall = SiteMetrics(**metrics.model_dump(include=set(SiteMetrics.model_fields)))
        return cls(literals=literals, overall=overall, sites=sites)


class Review(Stored):
    """One step from a version to the next. `edits` are the lines as the expert wrote them.

    `advice` lists those of the version's warnings that the next review works out afresh.
    """

    date: str
    edits: tuple[str, ...]
    rules_before: tuple[str, ...]
    rules_after: tuple[str, ...]
    part: Literal["test", "training"]
    before: Score
    after: Score
    advice: tuple[str, ...] = ()

    @property
    def changes(self) -> list[tuple[str, str]]:
        """The lines that went (`-`) and came (`+`). A rule that moved does both."""
        old, new = self.rules_before, self.rules_after
        steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        return [
            change
            for kind, i, j, k, m in steps
            if kind != "equal"
            for change in (*(("-", line) for line in old[i:j]), *(("+", n) for n in new[k:m]))
        ]


class Entry(Stored):
    """One line of a comparison."""

    name: str
    accuracy: float | None
    macro_f1: float | None
    literals: int | None = None
    model_accuracy: float | None = None
    rule_accuracy: float | None = None
    rule_fidelity: float | None = None
    exchanges: int | None = None


class LocalRule(Stored):
    """A site's own rule for a class, with Eq. 6 and F1 on the test rows of all sites."""

    rule: str
    selected: bool
    accuracy: float | None = None
    f1: float | None = None


def deciding_round(rounds: Sequence[Round]) -> Round | None:
    """Return the round whose rules were kept, or else the last one, if there is any."""
    return next((played for played in rounds if played.kept), rounds[-1] if rounds else None)


class History(Stored):
    """`history.json`. `set_aside` names the sites whose labels disagreed with the others'.

    `checksums` are those of simulated sites' rows, and empty for real sites. `edits` are the
    expert's standing edits, written out in full. `comparison` is filled by `compare`.
    `noisy_sites` are those that a simulation gave noise. `local_rules` are those of the
    `deciding_round`, by site and class; release 0.1.0 stored None. That release chose test rows
    by their position, which no later one can do again: `split` says which way it was.
    """

    format_version: int = HISTORY_VERSION
    site_rows: dict[str, int]
    rounds: tuple[Round, ...]
    set_aside: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    checksums: dict[str, str] = Field(default_factory=dict)
    edits: tuple[str, ...] = ()
    reviews: tuple[Review, ...] = ()
    comparison: tuple[Entry, ...] = ()
    noisy_sites: tuple[str, ...] = ()
    local_rules: dict[str, dict[str, LocalRule]] | None = None
    split: Literal["position", "content"] = "position"

    @property
    def version(self) -> int:
        """1 for a run, and one more for each review."""
        return len(self.reviews) + 1


class CurvePoint(Stored):
    """The best rules of one size. `validation_score` is the objective on training rows held out."""

    literals: int
    validation_score: float | None
    rules: tuple[StoredRule, ...]
    otherwise: StoredRule
    test: Metrics
    train: Metrics
    site_tests: dict[str, SiteMetrics]


class Curve(Stored):
    """`curve.json`: score against size, from the smallest rules to the largest."""

    format_version: int = CURVE_VERSION
    points: tuple[CurvePoint, ...] = ()


@dataclass(frozen=True)
class RunRecord:
    """`weights` are the net's; `arrays` are those that the learner shared with the sites."""

    model: RuleModel
    metrics: RunMetrics
    history: History
    curve: Curve
    settings: Settings
    weights: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)

    def at_size(self, max_literals: int) -> "RunRecord":
        """Return the run with the largest rules on its curve that have at most this size."""
        fitting = [point for point in self.curve.points if point.literals <= max_literals]
        if not fitting:
            raise InputError(self._lack_of_size(max_literals))
        point = fitting[-1]
        try:
            lines = {"rules": point.rules, "otherwise": point.otherwise}
            model = RuleModel.model_validate(dict(self.model) | lines)
        except ValidationError as error:
            raise InputError(f"curve.json is damaged: {error.errors()[0]['msg']}.") from None
        metrics = {key: getattr(point, key) for key in ("literals", "test", "train", "site_tests")}
        return replace(self, model=model, metrics=self.metrics.model_copy(update=metrics))

    def with_history(self, **update: object) -> "RunRecord":
        """Return the run with some keys of its history replaced."""
        return replace(self, history=self.history.model_copy(update=update))

    def _lack_of_size(self, max_literals: int) -> str:
        if self.curve.points:
            smallest = self.curve.points[0].literals
            return f"This run's smallest rules have {smallest} conditions, not {max_literals}."
        if self.history.reviews:
            return "A reviewed version has no score-against-size curve. Use the first version."
        return "This run has no score-against-size curve: only `meld` keeps one."
