"""What all sites have agreed that rules may speak of."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rulemeld.logic.formulas import LOWER_BOUNDS, Complements, Condition, Op
from rulemeld.logic.spelling import format_clock, format_date, format_number, is_yes_no, yes_no_key
from rulemeld.logic.table import Column, DateOrder, Style

FeatureKind = Literal["number", "date", "category", "probability"]


@dataclass(frozen=True)
class Feature:
    """One column.

    `values` lists the categories, or the values of a number that takes only a few; `has_others`
    says that some were too rare to list. `cuts` are the cut points that a search may try. A
    probability enters the net as it is. `decimal`, `date_order`, `last_year` and `clock` are
    the `Style` in which the training files were read, and in which new rows are.

    From the codebook come the `unit` and the `labels` of the values. Ordered categories are
    numbers: the positions of their `codes`. `range` and `quartiles` say coarsely what the training
    values were like. At the sites in `blanked_at`, the column counts as missing.
    """

    name: str
    kind: FeatureKind
    values: tuple[float, ...] | tuple[str, ...] = ()
    cuts: tuple[float, ...] = ()
    has_missing: bool = False
    has_others: bool = False
    display_name: str | None = None
    date_order: DateOrder | None = None
    unit: str | None = None
    labels: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    quartiles: tuple[float, float, float] | None = None
    blanked_at: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    last_year: int | None = None
    clock: bool = False

    def __post_init__(self) -> None:
        if {len(self.labels), len(self.codes)} - {0, len(self.values)}:
            raise ValueError("the labels or codes do not match the values")

    @property
    def style(self) -> Style:
        """How the column was read in training."""
        return Style(self.decimal, self.date_order, self.last_year, self.clock)

    def styled(self, style: Style) -> "Feature":
        """The same, read in this style."""
        return replace(self, **{key: value for key, value in vars(style).items() if key != "order"})

    @property
    def tests_missing(self) -> bool:
        """Whether a search may use `is missing`. Where sites are blanked, it would mark them."""
        return self.has_missing and not self.blanked_at

    @property
    def is_flag(self) -> bool:
        """Whether the column holds just 0 and 1, for which a new file may have words."""
        return bool(self.values) and set(self.values) <= {0.0, 1.0}

    @property
    def is_binary(self) -> bool:
        """Whether the column has just two values, so that one is the negation of the other."""
        return len(self.values) == 2 and not self.has_others

    def fits(self, condition: Condition) -> bool:
        """Whether the condition's operator and value make sense for this column."""
        if condition.op in ("is missing", "is present"):
            return condition.value is None
        if self.kind == "category":
            return not condition.is_bound and condition.value in self.values
        if self.codes and condition.op in ("=", "!="):
            return condition.value in self.values
        return isinstance(condition.value, float | int)

    def spell(self, condition: Condition) -> tuple[Op, str | None]:
        """A condition's operator and value as people read them, without the unit."""
        _, op, value = condition
        values: tuple[Any, ...] = self.values
        if self.labels and op in ("=", "!="):
            return op, self.labels[values.index(value)]
        if value is None or isinstance(value, str):
            return op, value
        if self.clock:
            return op, format_clock(value)
        if not self.labels:
            return op, (format_date if self.kind == "date" else format_number)(value)
        held = np.flatnonzero(condition.holds(Column.of_numbers(values)))
        if op in LOWER_BOUNDS:
            return (">=", self.labels[held[0]]) if len(held) else (">", self.labels[-1])
        return ("<=", self.labels[held[-1]]) if len(held) else ("<", self.labels[0])


@dataclass(frozen=True)
class Vocabulary:
    """The label's classes, the columns, and the concepts that form the net's input."""

    label: str
    classes: tuple[str, ...]
    features: tuple[Feature, ...]
    concepts: tuple[Condition, ...]

    @cached_property
    def by_name(self) -> dict[str, Feature]:
        """The features by their columns' names, not their display names."""
        return {feature.name: feature for feature in self.features}

    @cached_property
    def has_words(self) -> bool:
        """Whether a codebook has given labels or units, so that rules are printed as prose."""
        return any(feature.labels or feature.unit for feature in self.features)

    def negate(self, condition: Condition) -> Condition:
        """Negate a condition, preferring `sex = 0` to `sex != 1` where there are two values."""
        feature = self.by_name[condition.column]
        if condition.op == "=" and feature.is_binary and condition.value in feature.values:
            first, second = feature.values
            return Condition(feature.name, "=", first if condition.value == second else second)
        return condition.negated()

    @cached_property
    def negations(self) -> tuple[Condition, ...]:
        """Each concept's negation, in the concepts' order."""
        return tuple(map(self.negate, self.concepts))

    @cached_property
    def literals(self) -> frozenset[Condition]:
        """The concepts and their negations."""
        return frozenset(self.concepts + self.negations)

    @cached_property
    def complements(self) -> Complements:
        """Concepts and negations, both ways round, where no missing cell fails both."""
        pairs = {
            concept: negation
            for concept, negation in zip(self.concepts, self.negations, strict=True)
            if concept.op == "is missing" or not self.by_name[concept.column].has_missing
        }
        return pairs | {negation: concept for concept, negation in pairs.items()}

    def allows(self, condition: Condition) -> bool:
        """Whether a condition can be evaluated, which goes beyond the listed concepts."""
        feature = self.by_name.get(condition.column)
        return feature is not None and feature.fits(condition)

    def blanked_sites(self, columns: Collection[str]) -> tuple[str, ...]:
        """The sites at which any of these columns is blanked, so that rules on them say nothing."""
        return tuple(sorted({site for name in columns for site in self.by_name[name].blanked_at}))

    def only(self, columns: Collection[str]) -> "Vocabulary":
        """Keep the features and concepts of these columns."""
        features = tuple(feature for feature in self.features if feature.name in columns)
        concepts = tuple(concept for concept in self.concepts if concept.column in columns)
        return Vocabulary(self.label, self.classes, features, concepts)


def event_of(classes: Sequence[str], majority: str, chosen: str | None = None) -> int | None:
    """Of two classes, the one to speak of: the chosen one, yes, or else the rarer in training."""
    if len(classes) != 2:
        return None
    if chosen is not None:
        return classes.index(chosen)
    if is_yes_no(classes):
        return int(yes_no_key(classes[1]) == "yes")
    return int(classes[0] == majority)
