"""The subgroups of rows that one column makes, for figures of their own."""

from typing import Any, NamedTuple

import numpy as np

from rulemeld.data import features
from rulemeld.errors import InputError
from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.grammar import format_clause
from rulemeld.logic.schema import Heading, names_in
from rulemeld.logic.table import Column
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.settings.tables import ColumnSettings

_MOST_SUBGROUPS = 30


class Subgroups(NamedTuple):
    """A column's subgroups by name."""

    feature: Feature
    clauses: dict[str, Clause]


def subgroups_of(feature: Feature, given: ColumnSettings) -> Subgroups:
    """One for each value. A measurement is cut at the codebook's `cuts`, or else into thirds."""
    name, values = feature.name, list[Any](feature.values)
    cuts = sorted(
        set(
            feature.cuts
            if given.cuts
            else feature.cuts[len(feature.cuts) // 3 :: max(len(feature.cuts) // 3, 1)][:2]
        )
    )
    if values:
        clauses: list[Clause] = [(Condition(name, "=", value),) for value in values]
    else:
        lower = [(), *((Condition(name, ">", cut),) for cut in cuts)]
        upper = [*((Condition(name, "<=", cut),) for cut in cuts), ()]
        clauses = [(*first, *second) for first, second in zip(lower, upper, strict=True) if cuts]
    if not 1 <= len(clauses) <= _MOST_SUBGROUPS:
        raise InputError(
            f"The column {name!r} makes {len(clauses)} subgroups. Choose one that makes up "
            f"to {_MOST_SUBGROUPS}."
        )
    clauses += [(Condition(name, "is missing"),)] * feature.has_missing
    vocabulary = Vocabulary("", (), (feature,), ())
    return Subgroups(feature, {format_clause(clause, vocabulary): clause for clause in clauses})


def feature_of(name: str, column: Column, given: ColumnSettings) -> Feature:
    """What sites would agree on for a column, where all its rows are at hand."""
    if column.kind == "text":
        sketch = features.Sketch(features.count_categories(column))
        return features.category_feature(Heading(name, "text"), sketch, names_in(column), given)
    distinct = np.unique(column.values[~column.missing])
    if not len(distinct):
        raise InputError(f"The column {name!r} is empty, and so makes no subgroups.")
    edges = distinct[:: 1 + len(distinct) // 1000]
    histogram = features.ValueHistogram(edges, features.count_values(column.values, edges))
    heading = Heading(name, "date" if column.kind == "date" else "binary")  # which hides no value
    return features.numeric_feature(heading, histogram, given, 29, is_probability=False)
