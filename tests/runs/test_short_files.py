"""A few new rows may not show how their numbers and dates are written."""

import pytest

import rulemeld
from rulemeld.data.reading import read_table
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.tables import ReadingSettings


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


DAY_FIRST, MONTH_FIRST, ISO = "{d:02}/{m:02}/2024", "{m:02}/{d:02}/2024", "2024-{m:02}-{d:02}"


@pytest.mark.parametrize(
    ("forms", "new", "predictions"),
    [
        ((DAY_FIRST, DAY_FIRST), ["02/11/2024"], ["late"]),
        ((DAY_FIRST, ISO), ["02/11/2024"], ["late"]),
        ((MONTH_FIRST, MONTH_FIRST), ["02/11/2024"], ["early"]),
        ((DAY_FIRST, MONTH_FIRST), ["02/11/2024"], ["early"]),  # as if there were no model
        ((DAY_FIRST, DAY_FIRST), ["02/11/2024", "11/25/2024"], ["early", "late"]),
    ],
)
def test_a_doubtful_date_is_read_in_the_order_of_all_training_files(
    tmp_path, forms, new, predictions
):
    files = [tmp_path / "ash.csv", tmp_path / "elm.csv"]
    for file, form in zip(files, forms, strict=True):
        rows = [
            f"{form.format(d=day, m=month)},{'late' if month > 6 else 'early'}"
            for month in range(1, 13)
            for day in (3, 9, 15, 27)
        ]
        file.write_text("\n".join(["seen,season", *rows]))
    rulemeld.simulate(files, meld={"steps": 2}, out=tmp_path / "run", report=False)
    (tmp_path / "new.csv").write_text("\n".join(["seen", *new]))
    run = rulemeld.load(tmp_path / "run/model.json")
    assert run.predict(tmp_path / "new.csv")["prediction"].tolist() == predictions
