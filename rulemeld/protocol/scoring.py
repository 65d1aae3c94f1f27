"""The queries by which rules and models are scored.

The sum queries do their own counting, so that the sites and the server's validation table answer
them alike.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rulemeld.logic.estimates import MOST_PAIRED_CELLS
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Clause, Connector, Dnf, Join
from rulemeld.logic.metrics import Counts, cross_count
from rulemeld.logic.rows import Rows, pack, split
from rulemeld.logic.scorecard import (
    MOST_POINTS,
    MOST_RULES,
    Form,
    count_lines,
    count_rows,
    lines_of,
)
from rulemeld.logic.vocabulary import Feature
from rulemeld.protocol.queries import Part, Payload, Query, RunConfig, SumQuery

_PEOPLE_AT_ONCE = 16_384

Proportion = Annotated[float, Field(ge=0, le=1)]
Point = Annotated[int, Field(ge=-MOST_POINTS, le=MOST_POINTS)]
CardPoints = Annotated[tuple[Point, ...], Field(max_length=MOST_RULES)] | None
Classify = Callable[[Rows, Weights], NDArray[np.intp]]


class ScoringQuery(SumQuery):
    """A sum over the training rows, the test rows, or all that are the site's own."""

    part: Part = "train"

    def count(self, rows: Rows, classify: Classify) -> Counts:
        """Answer for these rows. `classify` gives a model's class for each, `(rows,)`."""
        raise NotImplementedError


class Within(NamedTuple):
    """A subgroup of rows. Its column need not be in the vocabulary."""

    feature: Feature
    clause: Clause


class CountMatches(ScoringQuery):
    """Rows by line and class: by their first clause that matches, or with `points` by score."""

    ordered: tuple[Clause, ...] = ()
    points: CardPoints = None
    within: Within | None = None

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return count_lines(self.ordered, self.points), len(config.agreed.classes)

    def count(self, rows: Rows, classify: Classify) -> Counts:
        return count_rows(rows, self.ordered, self.points)


class CountPairs(CountMatches):
    """Pairs of one person's rows, by their cells in `CountMatches`: `(cells, cells)`.

    With too many cells they are all counted in one.
    """

    signed = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (self._cells(len(config.agreed.classes)),) * 2

    def count(self, rows: Rows, classify: Classify) -> Counts:
        cells, pairs = self._cells(rows.classes), 0
        places = (lines_of(rows, self.ordered, self.points) * rows.classes + rows.labels) % cells
        people = np.arange(rows.size) if rows.people is None else rows.people
        batches, people = np.divmod(people, _PEOPLE_AT_ONCE)
        for batch in range(batches.max(initial=0) + 1):
            chosen = batches == batch
            shape = people.max(initial=0) + 1, cells
            counts = cross_count(people[chosen], places[chosen], shape).astype(float)
            pairs += counts.T @ counts
        return np.asarray(pairs).astype(np.int64)

    def _cells(self, classes: int) -> int:
        cells = count_lines(self.ordered, self.points) * classes
        return cells if cells <= MOST_PAIRED_CELLS else 1


class CountJoins(ScoringQuery):
    """The rows that each join of `formulas` covers in its class and in the others: `(joins, 2)`."""

    formulas: tuple[Dnf, ...]
    joins: tuple[tuple[int, Connector, tuple[int, ...]], ...]

    @classmethod
    def of(cls, joins: Sequence[Join], part: Part = "train") -> "CountJoins":
        """List each formula once, and the joins by their formulas' positions."""
        # Joins share their formulas, and hashing each again would cost more than counting rows.
        given = {id(formula): formula for join in joins for formula in join.formulas}
        positions: dict[Dnf, int] = {}
        places = {key: positions.setdefault(f, len(positions)) for key, f in given.items()}
        compact = tuple(
            (label, connector, tuple([places[id(formula)] for formula in formulas]))
            for label, connector, formulas in joins
        )
        # Left to its default, `arrays` would cost pydantic more than all the above.
        return cls.model_construct(formulas=tuple(positions), joins=compact, part=part, arrays={})

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(self.joins), 2

    def count(self, rows: Rows, classify: Classify) -> Counts:
        matching = [rows.matching_any(formula) for formula in self.formulas]
        counts: list[int] = []
        for label, connector, members in self.joins:
            combine = operator.and_ if connector == "and" else operator.or_
            covered = reduce(combine, map(matching.__getitem__, members))
            counts += split(covered, rows.of_class[label])
        return np.array(counts, np.int64).reshape(-1, 2)


class CountModel(ScoringQuery):
    """How the model with the weights in `arrays` does: `(classes, 4)`.

    The columns count the rows that it puts in the class, those of them that it has right, and
    the rows on which the class's formula fires where the model agrees and where it does not.
    Without `formulas`, the decisions of `rules` stand in for them.
    """

    formulas: tuple[Dnf, ...] | None = None
    rules: Form | None = None

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(config.agreed.classes), 4

    def count(self, rows: Rows, classify: Classify) -> Counts:
        counts = np.zeros((rows.classes, 4), np.int64)
        if not rows.size:
            return counts
        predicted, fired = classify(rows, self.arrays), [0] * rows.classes
        if self.formulas is not None:
            fired = [rows.matching_any(formula) for formula in self.formulas]
        elif self.rules is not None:
            decided = self.rules.predict(rows)
            fired = [pack(decided == label) for label in range(rows.classes)]
        for label, (members, firing) in enumerate(zip(rows.of_class, fired, strict=True)):
            chosen = pack(predicted == label)
            right = chosen & members
            counts[label] = chosen.bit_count(), right.bit_count(), *split(firing, chosen)
        return counts


class Agreement(Payload):
    """How far a site's labels follow some classes beyond chance, if it has rows enough to say."""

    informedness: float | None = Field(ge=-1, le=1)
    informedness_error: float | None = Field(gt=0)


class CrossCheck(Query):
    """How far do your labels follow from your learner's `cross_check`?"""

    answer_type = Agreement


class SiteResult(Payload):
    """How one rule list does at one site. What rests on too few rows is None.

    `support` and `precision` have one entry per rule, and a last one for `otherwise`.
    """

    rows: int = Field(ge=0)
    accuracy: Proportion | None
    macro_f1: Proportion | None
    support: tuple[Annotated[int, Field(ge=0)] | None, ...]
    precision: tuple[Proportion | None, ...]


class SiteResults(Payload):
    """One result for each rule list that was tried."""

    results: tuple[SiteResult, ...]


class TryRules(Query):
    """How do these rule lists do on your own rows? This is answered site by site, and coarsely."""

    answer_type = SiteResults

    lists: tuple[Form, ...]
    part: Part = "train"

    def check(self, answer: SiteResults, config: RunConfig) -> None:
        wanted = [(len(rules.outcomes),) * 2 for rules in self.lists]
        if [(len(r.support), len(r.precision)) for r in answer.results] != wanted:
            raise ValueError("its results are for other rules")
