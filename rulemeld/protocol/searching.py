"""The sum queries of meld's search. They count training rows, as (own class, other classes)."""

from typing import NamedTuple

from pydantic import Field, field_validator

from rulemeld.logic.bins import bins_of
from rulemeld.logic.formulas import Clause, Dnf
from rulemeld.logic.rules import Rule
from rulemeld.logic.sampling import BUCKETS, FOLDS, Draw
from rulemeld.protocol.queries import RunConfig, SumQuery

MAX_PATTERN_CLAUSES = 16


class Group(NamedTuple):
    """Clauses for one class, on the rows that `covered` leaves, outside the fold `left_out`."""

    label: int
    left_out: int | None
    covered: Dnf
    clauses: tuple[Clause, ...] = ()


class SearchQuery(SumQuery):
    """Rows that a `pinned` rule decides are no longer open to other clauses."""

    groups: tuple[Group, ...]
    pinned: tuple[Rule, ...] = ()
    draw: Draw = Draw()


class CountBins(SearchQuery):
    """For each clause, the histogram of the rows that match it: `(clauses, 2, bins)`.

    It gives the counts of the clause with any one condition added.
    """

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return sum(len(group.clauses) for group in self.groups), 2, bins_of(config.agreed).size


class CountPatterns(SearchQuery):
    """For each group, the open rows by which of its clauses match, in 2 ** clauses lines.

    Two more lines count the rows that the class has already, and those pinned to other classes.
    """

    @field_validator("groups")
    @classmethod
    def _check_size(cls, groups: tuple[Group, ...]) -> tuple[Group, ...]:
        if any(len(group.clauses) > MAX_PATTERN_CLAUSES for group in groups):
            raise ValueError("a group has too many clauses")
        return groups

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return sum(2 ** len(group.clauses) + 2 for group in self.groups), 2


class CountBuckets(SumQuery):
    """Rows by class and hash bucket, for planning folds and samples: `(classes, buckets)`."""

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(config.agreed.classes), BUCKETS


class CountHeldOut(SumQuery):
    """The rows of one fold by (first clause that matches, class), counted in fifths.

    Much repeated rows belong to every fold, with one fifth each.
    """

    ordered: tuple[Clause, ...]
    fold: int = Field(ge=0, lt=FOLDS)
    draw: Draw = Draw()

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(self.ordered) + 1, len(config.agreed.classes)
