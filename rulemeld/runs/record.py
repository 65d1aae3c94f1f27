"""Everything that a finished run consists of."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import Any, Literal

from pydantic import Field, JsonValue, ValidationError

from rulemeld.errors import InputError
from rulemeld.progress import Private
from rulemeld.protocol.figures import Metrics, Participants, Spread
from rulemeld.protocol.training import Round
from rulemeld.runs.model import RuleModel, StoredForm
from rulemeld.settings.run import Settings
from rulemeld.storage import Stored

METRICS_VERSION = 2
HISTORY_VERSION = 2
CURVE_VERSION = 2


class SiteMetrics(Stored):
    """The rules on one site's test rows."""

    rows: int
    accuracy: float | None
    macro_f1: float | None


class LeftOut(Stored):
    """For each site, rules learned at the others and scored on all its rows, and their size.

    The accuracies are means in which each site counts the same.
    """

    accuracy: float
    majority_accuracy: float | None
    sites: dict[str, Metrics]
    spread: dict[str, Spread]
    literals: dict[str, int]


class Validation(Stored):
    """The run's rules of this size, on all rows of sites that took no part.

    `doubted` are each site's columns that were unlike the training rows, and were used regardless.
    """

    date: str
    sites: tuple[str, ...]
    simulated: bool
    literals: int
    unlabelled_rows: int
    doubted: dict[str, tuple[str, ...]]
    metrics: Metrics
    participants: Participants


class Privacy(Stored):
    """The bound of a run with an epsilon, if so many sites added their share of the noise."""

    epsilon: float
    delta: float
    honest_sites: int


class RunMetrics(Stored):
    """`metrics.json`. `learner` holds those that only some learners have.

    `server_rows` are those of a simulated server's validation table.
    """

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
    server_rows: int = 0
    privacy: Privacy | None = None
    participants: Participants | None = None
    site_left_out: LeftOut | None = None
    validations: tuple[Validation, ...] = ()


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
    part: Literal["test", "training", "mixed"]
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


class OwnRows(Stored):
    """A site's own rules and the shared ones, on that site's test rows."""

    site: str
    rows: int
    alone: SiteMetrics
    shared: SiteMetrics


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

    Under an epsilon no site tells its number of rows, and `site_rows` are 0.
    `unused_columns` are those that sites have and the vocabulary does not.
    `checksums` are those of simulated sites' rows, and empty for real sites. `edits` are the
    expert's standing edits, written out in full. `balanced` says that
    the search weighted the sites to one class mix. `compare` fills `comparison` and `own_rows`.
    `private_warnings` are those that name a file or quote a cell; release 0.1.0 marked none.
    `noisy_sites` are those that a simulation gave noise. `local_rules` are those of the
    `deciding_round`, by site and class; release 0.1.0 stored None. That release chose test rows
    by their position, which no later one can do again: `split` says which way it was.
    """

    format_version: int = HISTORY_VERSION
    site_rows: dict[str, int]
    rounds: tuple[Round, ...]
    set_aside: tuple[str, ...] = ()
    unused_columns: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    checksums: dict[str, str] = Field(default_factory=dict)
    edits: tuple[str, ...] = ()
    reviews: tuple[Review, ...] = ()
    comparison: tuple[Entry, ...] = ()
    balanced: bool = False
    own_rows: tuple[OwnRows, ...] = ()
    private_warnings: tuple[str, ...] | None = None
    noisy_sites: tuple[str, ...] = ()
    local_rules: dict[str, dict[str, LocalRule]] | None = None
    split: Literal["position", "content"] = "position"

    @property
    def version(self) -> int:
        """1 for a run, and one more for each review."""
        return len(self.reviews) + 1


class CurvePoint(StoredForm):
    """The best rules of one size. `validation_score` is the objective on training rows held out."""

    literals: int
    validation_score: float | None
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
        if point.literals == self.metrics.literals:
            return self
        try:
            model = RuleModel.model_validate(dict(self.model) | point.stated)
        except ValidationError as error:
            raise InputError(f"curve.json is damaged: {error.errors()[0]['msg']}.") from None
        metrics = {key: getattr(point, key) for key in ("literals", "test", "train", "site_tests")}
        metrics["site_left_out"] = None  # it is of the size that each search chose
        return replace(self, model=model, metrics=self.metrics.model_copy(update=metrics))

    @property
    def validations(self) -> list[Validation]:
        """Those of the rules of this size."""
        return [own for own in self.metrics.validations if own.literals == self.metrics.literals]

    def with_validation(self, new: Validation) -> "RunRecord":
        """Add one, in place of any of the same rules at the same sites."""
        kept = [
            own
            for own in self.metrics.validations
            if (own.sites, own.literals) != (new.sites, new.literals)
        ]
        return replace(self, metrics=self.metrics.model_copy(update={"validations": (*kept, new)}))

    def with_warnings(self, warnings: Sequence[str]) -> "RunRecord":
        """Return the run with these warnings, of which the private ones are marked."""
        known = self.history.private_warnings or ()
        private = [own for own in warnings if isinstance(own, Private) or own in known]
        return self.with_history(
            warnings=tuple(map(str, warnings)), private_warnings=tuple(map(str, private))
        )

    def with_history(self, **update: object) -> "RunRecord":
        """Return the run with some keys of its history replaced."""
        return replace(self, history=self.history.model_copy(update=update))

    def _lack_of_size(self, max_literals: int) -> str:
        if self.curve.points:
            smallest = self.curve.points[0].literals
            return f"This run's smallest rules have {smallest} conditions, not {max_literals}."
        if self.metrics.privacy:
            return "A run with an epsilon keeps no other sizes. Give max-literals to a new run."
        if self.history.reviews:
            return "A reviewed version has no score-against-size curve. Use the first version."
        return "This run has no score-against-size curve: only `meld` and `scorecard` keep one."
