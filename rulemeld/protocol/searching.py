"""The queries of meld's search. They count training rows."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rulemeld.logic.association import STRENGTHS
from rulemeld.logic.bins import bins_of
from rulemeld.logic.formulas import Clause, Dnf
from rulemeld.logic.rules import RuleList
from rulemeld.logic.sampling import BUCKETS, Draw
from rulemeld.logic.scorecard import count_lines
from rulemeld.protocol.queries import Payload, Query, RunConfig, SumQuery
from rulemeld.protocol.scoring import CardPoints

MAX_CELLS = 2**22  # of all tables in one query: far above what a search asks
RESIDUAL_UNIT = 128

Axis = tuple[Clause, ...]
"""A row's level on an axis is the first of these clauses that it matches. The last is for none."""


def count_cells(axes: Sequence[Axis]) -> int:
    """How many cells a joint table has."""
    return prod(len(axis) + 1 for axis in axes)


class Block(NamedTuple):
    """The classes at positions `start` up to `stop` of an order of all classes.

    Unless those are all, the other classes count as one, the rest, on a last line. A block that
    `leans` leaves the earlier classes' rows to the earlier rules, and does not count them.
    """

    start: int
    stop: int
    leans: bool = False

    def lines(self, classes: int) -> int:
        """How many counts a set of rows has."""
        return min(self.stop - self.start + 1, classes)

    def line_of(self, positions: NDArray[np.intp]) -> NDArray[np.intp]:
        """The line of the class at each position. What is not counted, or is -1, gets -1."""
        is_own = (positions >= self.start) & (positions < self.stop)
        rest = np.where(positions < self.start * self.leans, -1, self.stop - self.start)
        return np.where(is_own, positions - self.start, rest)


class Regions(NamedTuple):
    """For each of `clauses`, the rows that match it and no clause of `outside`."""

    block: Block
    outside: Dnf
    clauses: tuple[Clause, ...]


class Layout(NamedTuple):
    """A joint table, with a cell for each combination of levels. The last axis varies fastest."""

    block: Block
    axes: tuple[Axis, ...]

    @property
    def cells(self) -> int:
        """How many cells it has."""
        return count_cells(self.axes)


class Logit(NamedTuple):
    """A logistic model of the second class in the order."""

    clauses: tuple[Clause, ...]
    weights: tuple[float, ...]
    intercept: float


class SearchQuery(SumQuery):
    """It counts the rows that `draw` shows. `order` is that of the classes, which blocks cut up."""

    order: tuple[int, ...]
    draw: Draw = Draw()


class CountBins(SearchQuery):
    """A histogram for each region and line, `(regions x lines, bins)`.

    It gives the counts of the region's clause with any one condition added. With `residuals`, a row
    counts for the size of its residual under that model, in `RESIDUAL_UNIT`s.
    """

    regions: tuple[Regions, ...]
    residuals: Logit | None = None

    @property
    def signed(self) -> bool:  # type: ignore[override]
        """Weighted residuals can total more than 31 bits."""
        return self.residuals is not None

    @classmethod
    def of_all(cls, classes: int, draw: Draw) -> Self:
        """One histogram for each class."""
        everything = Regions(Block(0, classes), (), ((),))
        return cls(order=tuple(range(classes)), draw=draw, regions=(everything,))

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        lines = sum(len(r.clauses) * r.block.lines(len(self.order)) for r in self.regions)
        return lines, bins_of(config.agreed).size


class CountCells(SearchQuery):
    """Joint tables of `(cells, lines)`, one after the other."""

    tables: tuple[Layout, ...]

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if sum(table.cells for table in self.tables) > MAX_CELLS:
            raise ValueError("its tables have too many cells")
        return self

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (sum(table.cells * table.block.lines(len(self.order)) for table in self.tables),)


class CountBuckets(SumQuery):
    """Rows by class and hash bucket, for planning the draw: `(classes, buckets)`."""

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(config.agreed.classes), BUCKETS


class CountSquares(SumQuery):
    """What adds up to the variance between sites, in `WEIGHT_UNIT`s: `(classes, conditions + 3)`.

    For each class: the square of the rows that meet each condition, over the class's rows; the
    square of those, over the site's; its part of the sites' mean mix; and 1 if it has any rows.
    """

    draw: Draw = Draw()

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(config.agreed.classes), len(bins_of(config.agreed).conditions) + 3


class CountRepeats(SumQuery):
    """Sums of c x c, c x n and n x n, `(classes, 3)`, over people with c of n rows in the class."""

    signed = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(config.agreed.classes), 3


class CountHeldOut(SumQuery):
    """The validation rows by line and class, as in `CountMatches`, counted in fifths.

    Much repeated rows are never hidden, and count here with one fifth each.
    """

    ordered: tuple[Clause, ...]
    points: CardPoints = None
    draw: Draw = Draw()

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return count_lines(self.ordered, self.points), len(config.agreed.classes)


class LabelFit(Payload):
    """A site's log-likelihood at each of `logic.association.STRENGTHS`, less that at zero.

    `distance` is how far its rows' spread over the rules is from the others', beyond chance.
    """

    log_likelihoods: tuple[float, ...]
    distance: float = Field(ge=0, le=1)


class CheckLabels(Query):
    """How well do your labels go with these rules, as they do at the sites that count?

    `arrays` holds those sites' rough `shares` of rows by (deciding rule, class).
    """

    answer_type = LabelFit

    rules: RuleList

    def check(self, answer: LabelFit, config: RunConfig) -> None:
        if len(answer.log_likelihoods) not in (0, len(STRENGTHS)):
            raise ValueError("its likelihoods are for other strengths")
