"""`model.json`: the vocabulary, and the rules with their evidence. It is enough to predict."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, model_validator

from rulemeld.logic.formulas import MAX_CLAUSE_LENGTH, Clause
from rulemeld.logic.rules import MAX_RULES, Rule, RuleList
from rulemeld.logic.table import MAX_CLASSES
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.scoring import Proportion
from rulemeld.runs.performance import event_of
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


class RuleModel(Stored):
    """The first of `rules` that matches a row decides it; if none does, `otherwise`.

    With `class_formulas`, each class's rules joined by OR are its LR-XFL formula, which Eq. 6
    scores. Without, Eq. 6 scores the list's decisions. `details` belongs to the learner.
    Without `allows_for_choice`, as in release 0.1.0, each rule's precision is the observed one.
    `reading`, `missing_codes` and `codebook` keep the settings that change what a cell means.
    """

    format_version: int = MODEL_VERSION
    classes: tuple[str, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    majority: str
    chosen_event: str | None = None
    rules: tuple[StoredRule, ...] = Field(max_length=MAX_RULES)
    otherwise: StoredRule
    class_formulas: bool
    allows_for_choice: bool = False
    learner: str
    details: dict[str, JsonValue]
    reading: ReadingSettings
    missing_codes: dict[str, tuple[str, ...]]
    codebook: dict[str, ColumnSettings] = Field(default_factory=dict)
    vocabulary: Vocabulary

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        classes = set(self.classes)
        if self.classes != self.vocabulary.classes or len(classes) < len(self.classes):
            raise ValueError("the classes repeat, or are not those of the vocabulary")
        if len(self.vocabulary.by_name) < len(self.vocabulary.features):
            raise ValueError("a column is listed twice")
        for rule in self.lines:
            if (
                not {
                    rule.then,
                    self.majority,
                    self.chosen_event or rule.then,
                    *rule.evidence.rivals,
                }
                <= classes
            ):
                raise ValueError("a rule names an unknown class")
        for clause in (self.vocabulary.concepts, *(rule.when for rule in self.lines)):
            if unknown := [c for c in clause if not self.vocabulary.allows(c)]:
                raise ValueError(f"the condition {list(unknown[0])} does not fit the vocabulary")
        if self.otherwise.when:
            raise ValueError("`otherwise` may have no condition")
        return self

    @property
    def lines(self) -> tuple[StoredRule, ...]:
        """The rules, with `otherwise` last."""
        return (*self.rules, self.otherwise)

    @property
    def rule_list(self) -> RuleList:
        """The rules without their evidence, and with classes by position."""
        position = {name: label for label, name in enumerate(self.classes)}
        rules = tuple(Rule(rule.when, position[rule.then]) for rule in self.rules)
        return RuleList(rules, position[self.otherwise.then])

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the rules need."""
        return self.rule_list.columns

    @property
    def event(self) -> int | None:
        """Of two classes, the position of the one that figures speak of first."""
        return event_of(self.classes, self.majority, self.chosen_event)

    def class_probabilities(self) -> NDArray[np.float64]:
        """Return a probability for each of `lines` and each class, `(rules + 1, classes)`."""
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
