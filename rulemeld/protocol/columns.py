"""The queries by which sites agree on a vocabulary."""

from typing import Literal

from pydantic import Field

from rulemeld.logic.schema import Schema
from rulemeld.logic.table import MAX_CATEGORIES
from rulemeld.protocol.queries import Part, Payload, Query, RunConfig, SumQuery

Habit = Literal["missing", "recorded", "constant", "scale", "coding", "missing code"]
Sort = Literal["number", "date", "flag", "text"]


class Description(Payload):
    """A site's schema, how many of its rows have no label, and whether they are images.

    `intensity_range` is what the tags of its deep images give, unless the settings give one.
    `fingerprint` changes whenever its data does, so that a resumed run can tell. `group` is the
    column by which it keeps a person's rows together, and `copies` says that whole rows repeat.
    """

    table: Schema
    unlabelled: int = Field(ge=0)
    images: bool = False
    intensity_range: tuple[float, float] | None = None
    fingerprint: str = Field(default="", max_length=64)
    group: str | None = None
    copies: bool = False


class Describe(Query):
    """Which columns and classes do your training rows have, and how many rows are there?"""

    answer_type = Description

    def check(self, answer: Description, config: RunConfig) -> None:
        if answer.table.rows < 1 or not answer.table.classes:
            raise ValueError("it has no labelled rows")
        if answer.intensity_range and answer.intensity_range[0] >= answer.intensity_range[1]:
            raise ValueError("its intensity range is empty")


class CountValues(SumQuery):
    """Histograms of numeric columns, one after the other.

    `arrays` holds the edges under each column's position; the rest use the public grid.
    """

    columns: tuple[str, ...]
    lengths: tuple[int, ...]

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (sum(self.lengths),)


class CountCategories(SumQuery):
    """Rows counted by hashes of their category: `(columns, length)`."""

    columns: tuple[str, ...]
    length: int

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(self.columns), self.length


class CategoryNames(Payload):
    """For each column, the spellings that the site uses."""

    names: dict[str, tuple[str, ...]]


class NameCategories(Query):
    """How do you spell the categories in these hash buckets?"""

    answer_type = CategoryNames

    buckets: dict[str, tuple[int, ...]]

    def check(self, answer: CategoryNames, config: RunConfig) -> None:
        if answer.names.keys() != self.buckets.keys():
            raise ValueError("it names the categories of other columns")
        if any(len(names) > 10 * MAX_CATEGORIES for names in answer.names.values()):
            raise ValueError("it names too many categories")


class CountMissing(SumQuery):
    """For each class, its rows and then each column's missing cells: `(classes, 1 + columns)`."""

    classes: tuple[str, ...]
    columns: tuple[str, ...]
    part: Part = "train"

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return len(self.classes), 1 + len(self.columns)


class Habits(Payload):
    """The columns in which a site plainly differs from the others, and how."""

    habits: dict[str, Habit]


class CompareColumns(Query):
    """Is any of these columns recorded in another way at your site than at the others?

    `arrays` holds the sum of `CountMissing` as `missing`, and each column's pooled `points`. Those
    of text are positions in its `categories`.
    """

    answer_type = Habits

    classes: tuple[str, ...]
    columns: tuple[str, ...]
    sorts: tuple[Sort, ...]
    categories: dict[str, tuple[str, ...]]

    def check(self, answer: Habits, config: RunConfig) -> None:
        if not answer.habits.keys() <= set(self.columns):
            raise ValueError("it speaks of other columns")
