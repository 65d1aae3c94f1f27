import numpy as np
import pytest

from rulemeld.logic.formulas import Condition
from tests.builders import labelled


@pytest.mark.parametrize("classes", [2, 30], ids=["counted from sets", "counted from positions"])
def test_a_row_counts_for_its_first_match_alone(classes):
    rows = labelled({"x": [1, 2, 3, 4, None]}, [0, 0, 1, 0, 1], classes)
    counts = rows.count_matches([(Condition("x", ">", 2),), (Condition("x", ">", 1),)])
    assert counts[:, :2].tolist() == [[1, 1], [1, 0], [1, 1]]
    assert (counts.shape, counts.sum()) == ((3, classes), 5)


def test_truths_leave_the_right_sets_for_where():
    rows = labelled({"x": [*range(9), None]}, [0] * 10)
    high, low = Condition("x", ">", 6), Condition("x", "<=", 1)
    assert [np.flatnonzero(line).tolist() for line in rows.truths([high, low])] == [[7, 8], [0, 1]]
    assert (rows.where(high), rows.where(low)) == (0b110000000, 0b11)
