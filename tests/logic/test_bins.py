import numpy as np

from rulemeld.logic.bins import Bins
from rulemeld.logic.formulas import Condition
from rulemeld.logic.rows import Rows
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature, Vocabulary


def test_one_histogram_gives_the_count_of_every_condition():
    rng = np.random.default_rng(0)
    features = (
        Feature("x", "number", cuts=(1.0, 2.5), has_missing=True),
        Feature("code", "number", (1.0, 2.0, 3.0, 7.0), (1.0, 2.0, 3.0)),
        Feature("flag", "number", (0.0, 1.0), (0.0,)),
        Feature("ward", "category", ("a", "b"), has_missing=True, has_others=True),
    )
    predicates = (Condition("x", ">=", 2.0), Condition("x", "<=", 0.0))
    columns = {
        "x": Column.of_numbers(rng.choice([np.nan, -1, 0, 1, 2, 2.5, 3], 200)),
        "code": Column.of_numbers(rng.choice([1, 2, 3, 7], 200)),
        "flag": Column.of_numbers(rng.integers(0, 2, 200)),
        "ward": Column("text", rng.integers(-1, 3, 200), ("a", "b", "other")),
    }
    rows, bins = Rows(Table("", columns)), Bins(Vocabulary("y", ("n", "y"), features, predicates))
    histogram = np.bincount(bins.locate(rows.table).ravel(), minlength=bins.size)
    assert bins.counts(histogram).tolist() == [rows.where(c).bit_count() for c in bins.conditions]
    assert bins.rows_in(histogram) == 200
    assert {*predicates, Condition("code", ">", 2.0), Condition("ward", "!=", "b")} <= {
        *bins.conditions
    }
