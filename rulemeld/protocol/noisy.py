"""The one query of a run with an epsilon."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rulemeld.logic.accounting import Noise
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rows import Rows
from rulemeld.protocol.queries import Part, RunConfig, SumQuery
from rulemeld.protocol.searching import Axis, count_cells

Axes = tuple[Axis, ...]

_MOST_COUNTS = 2**20  # a minute of drawing noise


class CountNoisily(SumQuery):
    """Joint tables of `(cells, classes)`, one after the other, with noise that costs `rho`.

    With one class, all count together. So many `sharers` each add a part of the noise. The queries
    of one `account` share a run's budget.
    """

    signed = True

    tables: tuple[Axes, ...] = Field(min_length=1)
    classes: int = Field(ge=1)
    part: Part
    rho: float = Field(ge=1e-15, le=1e4)
    sharers: int = Field(ge=1, le=10_000)
    account: str

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(self.sizes) > _MOST_COUNTS:
            raise ValueError("its tables have too many cells")
        if self.without:
            raise ValueError("a site that is left out would add no noise")
        return self

    @property
    def sizes(self) -> list[int]:
        """How many counts each table has."""
        return [count_cells(axes) * self.classes for axes in self.tables]

    @property
    def sensitivity(self) -> float:
        """In the L2 norm. A row adds one to a single count of each table."""
        return len(self.tables) ** 0.5

    @property
    def noise(self) -> Noise:
        """What each site adds."""
        return Noise.calibrated(self.sensitivity, self.rho, self.sharers)

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (sum(self.sizes),)

    def count(self, rows: Rows) -> Counts:
        """The exact counts, which never leave."""
        labels = rows.labels % self.classes
        return np.concatenate(
            [
                np.bincount(cells_of(rows, axes) * self.classes + labels, minlength=size)
                for axes, size in zip(self.tables, self.sizes, strict=True)
            ]
        )


def cells_of(rows: Rows, axes: Sequence[Axis]) -> NDArray[np.intp]:
    """Each row's cell, `(rows,)`. The last axis varies fastest."""
    cells = np.zeros(rows.size, np.intp)
    for axis in axes:
        # New `Rows`, because the old would keep the set of every edge of every histogram.
        cells = cells * (len(axis) + 1) + Rows(rows.table, rows.labels).first_match(axis)
    return cells
