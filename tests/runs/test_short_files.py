"""A few new rows may not show how their numbers and dates are written."""

import pytest

from rulemeld.data.reading import read_table
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.reading import ReadingSettings


@pytest.mark.parametrize(
    ("text", "cuts", "given", "value"),
    [
        ('dose,ward\n"1,250",a', (0.5, 2.0), None, 1.25),
        ('dose,ward\n"1,250",a', (500.0, 2000.0), None, 1250),
        ("dose;ward\n1.250;a", (500.0, 2000.0), None, 1250),
        ("dose;ward\n1.250;a", (0.5, 2.0), None, 1.25),
        ('dose,ward\n"1,250",a', (0.5, 2000.0), None, 1250),  # both fit
        ("dose,ward\n1.250,a", (500.0, 2000.0), None, 1.25),  # a plain number is never in doubt
        ('dose,ward\n"1,250",a\n"2,5",b', (500.0, 2000.0), None, 1.25),  # the file shows its mark
        ('dose,ward\n"1,250",a', (0.5, 2.0), ".", 1250),
    ],
)
def test_a_doubtful_number_is_read_at_the_size_that_the_model_knows(
    tmp_path, text, cuts, given, value
):
    (tmp_path / "new.csv").write_text(text)
    features = [Feature("dose", "number", cuts=cuts)]
    table = read_table(tmp_path / "new.csv", ReadingSettings(decimal=given), {}, features=features)
    assert table.columns["dose"].values[0] == value
