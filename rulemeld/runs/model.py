"""`model.json`: the vocabulary, and the rules with their evidence. It is enough to predict."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, model_validator

from rulemeld.logic.formulas import MAX_CLAUSE_LENGTH, Clause
from rulemeld.logic.rules import MAX_RULES, Rule, RuleList
from rulemeld.logic.scorecard import MOST_RULES, Form, Scorecard, scores_of
from rulemeld.logic.spelling import as_labels
from rulemeld.logic.table import MAX_CLASSES, Style
from rulemeld.logic.vocabulary import Feature, Vocabulary, event_of
from rulemeld.protocol.scoring import Point, Proportion
from rulemeld.settings.tables import ColumnSettings, ReadingSettings
from rulemeld.storage import Stored

MODEL_VERSION = 2


class SiteEvidence(Stored):
    """Both are None where the rule decides fewer rows than the run's `min-count`."""

    support: Annotated[int, Field(ge=0)] | None
    precision: Proportion | None


class Evidence(SiteEvidence):
    """What the training rows that a rule decides say about it.

    `precision` and `interval` are what to expect on new rows, and `observed` is the precision on
    the training rows, as each site's is. `probability` is the precision, smoothed by one imaginary
    row. `rivals` says how the rule's errors are shared among the other classes. `support` is also
    None where it would give away another rule's.
    """

    observed: Proportion | None = None
    interval: tuple[Proportion, Proportion] | None
    probability: Proportion
    rivals: dict[str, Proportion]
    sites: dict[str, SiteEvidence]


class StoredRule(Stored):
    """One line of the list: its clause, its class by name, and its evidence."""

    when: Clause = Field(max_length=MAX_CLAUSE_LENGTH)
    then: str
    evidence: Evidence


class CardRule(Stored):
    """One rule of a scorecard."""

    when: Clause = Field(max_length=MAX_CLAUSE_LENGTH)
    points: Point


class Band(Stored):
    """The training rows with these scores, and the share of them that is of the event class."""

    low: int
    high: int
    rows: int
    observed: Proportion


class StoredCard(Stored):
    """From the `cutoff` on, a row gets the class `event`, and else the `other`.

    `risks` give each possible score its probability of the event, on new rows.
    """

    rules: tuple[CardRule, ...] = Field(max_length=MOST_RULES)
    cutoff: int
    event: str
    other: str
    risks: tuple[tuple[int, Proportion], ...]
    bands: tuple[Band, ...]

    @model_validator(mode="after")
    def _check_scores(self) -> Self:
        if [score for score, _ in self.risks] != scores_of([r.points for r in self.rules]).tolist():
            raise ValueError("the risks are not those of the scores that the points can make")
        return self

    @property
    def lines(self) -> Iterator[StoredRule]:
        """Each score's class, with its probability."""
        for score, risk in self.risks:
            then, own = (self.event, risk) if score >= self.cutoff else (self.other, 1 - risk)
            nothing: dict[str, Any] = dict.fromkeys(["support", "precision", "interval"])
            evidence = Evidence(probability=round(own, 4), rivals={}, sites={}, **nothing)
            yield StoredRule(when=(), then=then, evidence=evidence)


class StoredForm(Stored):
    """Either a list, of `rules` and `otherwise`, or a `card`."""

    rules: tuple[StoredRule, ...] = Field(default=(), max_length=MAX_RULES)
    otherwise: StoredRule | None = None
    card: StoredCard | None = None

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if (self.otherwise is None) == (self.card is None) or (self.card and self.rules):
            raise ValueError("it needs either rules with an `otherwise`, or a card")
        if self.otherwise and self.otherwise.when:
            raise ValueError("`otherwise` may have no condition")
        return self

    @property
    def lines(self) -> tuple[StoredRule, ...]:
        """The rules with `otherwise` last, or the scores from the lowest."""
        return tuple(self.card.lines if self.card else filter(None, (*self.rules, self.otherwise)))

    @property
    def stated(self) -> dict[str, Any]:
        """These fields, for another model to take over."""
        return {key: getattr(self, key) for key in StoredForm.model_fields}


class RuleModel(StoredForm):
    """The rules, and all that is needed to apply them.

    With `class_formulas`, each class's rules joined by OR are its LR-XFL formula, which Eq. 6
    scores. Without, Eq. 6 scores the list's decisions. `details` belongs to the learner.
    Without `allows_for_choice`, as in release 0.1.0, each rule's precision is the observed one.
    `reading`, `missing_codes` and `codebook` keep the settings that change what a cell means.
    Of data that was given in Python, `frame_columns` are all columns in their order, and
    `label_type` is that of labels whose names do not show it.
    """

    format_version: int = MODEL_VERSION
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    majority: str
    chosen_event: str | None = None
    class_formulas: bool
    allows_for_choice: bool = False
    learner: str
    details: dict[str, JsonValue]
    reading: ReadingSettings
    missing_codes: dict[str, tuple[str, ...]]
    codebook: dict[str, ColumnSettings] = Field(default_factory=dict)
    frame_columns: tuple[str, ...] = ()
    label_type: Literal["str", "float"] | None = None
    vocabulary: Vocabulary

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        classes = set(self.classes)
        if self.classes != self.vocabulary.classes or len(classes) < len(self.classes):
            raise ValueError("the classes repeat, or are not those of the vocabulary")
        if len(self.vocabulary.by_name) < len(self.vocabulary.features):
            raise ValueError("a column is listed twice")
        if self.chosen_event not in (None, *classes):
            raise ValueError("the event is no class")
        named = [self.majority, *[self.chosen_event] * (self.chosen_event is not None)]
        named += (name for line in self.lines for name in (line.then, *line.evidence.rivals))
        if not {*named} <= classes or (self.card and {self.card.event, self.card.other} != classes):
            raise ValueError("a rule names an unknown class")
        for clause in (self.vocabulary.concepts, *self.form.clauses):
            if unknown := [c for c in clause if not self.vocabulary.allows(c)]:
                raise ValueError(f"the condition {list(unknown[0])} does not fit the vocabulary")
        return self

    @property
    def form(self) -> Form:
        """The list or the card without its evidence, and with classes by position."""
        position = {name: label for label, name in enumerate(self.classes)}
        if card := self.card:
            clauses, points = tuple(r.when for r in card.rules), tuple(r.points for r in card.rules)
            return Scorecard(clauses, points, card.cutoff, position[card.event])
        *rules, last = (Rule(line.when, position[line.then]) for line in self.lines)
        return RuleList(tuple(rules), last.label)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the rules need."""
        return self.form.columns

    @property
    def labels(self) -> NDArray[Any]:
        """The classes as Python users gave them."""
        labels = (
            np.array(self.classes, object) if self.label_type == "str" else as_labels(self.classes)
        )
        return labels.astype(float) if self.label_type and labels.dtype.kind == "i" else labels

    @property
    def features(self) -> list[Feature]:
        """The columns, each in the style that training showed, or that its flags gave."""
        given = self.reading
        return [
            own.styled(
                Style(
                    given.decimal or own.decimal,
                    given.date_order or own.date_order,
                    given.last_year or own.last_year,
                    own.clock,
                )
            )
            for own in self.vocabulary.features
        ]

    @property
    def event(self) -> int | None:
        """Of two classes, the position of the one that figures speak of first."""
        return event_of(
            self.classes, self.majority, self.card.event if self.card else self.chosen_event
        )

    def class_probabilities(self) -> NDArray[np.float64]:
        """Return a probability for each of `lines` and each class, `(lines, classes)`."""
        return class_probabilities(self.lines, self.classes)


def class_probabilities(lines: Sequence[StoredRule], classes: Sequence[str]) -> NDArray[np.float64]:
    """Return each line's probability of each class, `(lines, classes)`."""
    table = np.full((len(lines), len(classes)), 1e-3)
    position = {name: label for label, name in enumerate(classes)}
    for line, rule in zip(table, lines, strict=True):
        for name, share in rule.evidence.rivals.items():
            line[position[name]] += share
        line[own := position[rule.then]] = 0
        line *= (1 - rule.evidence.probability) / line.sum()
        line[own] = rule.evidence.probability
    return table.round(12)  # so that 1 - 0.3 and 0.7 tie
