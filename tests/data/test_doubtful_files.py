"""Files that could be misread get the right result, or a message."""

import pytest

import rulemeld
from rulemeld.data.reading import read_table
from rulemeld.settings.tables import ReadingSettings
from tests.builders import table


@pytest.fixture
def saved(tmp_path):
    def save(*lines, name="table.csv"):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / name

    return save


def read(path):
    return read_table(path, ReadingSettings(), {})


def tree(data, **settings):
    return rulemeld.simulate(data, strategy="ddt", **settings)


def test_stray_quotes_do_not_swallow_rows(saved):
    with pytest.raises(rulemeld.InputError, match="line 3: a quotation mark"):
        read(saved("a,size,y", "1,small,p", '2,"big,q', "3,small,p", '4,12",q', "5,small,p"))
    assert len(read(saved("a,note,y", '1,"one, two', 'three",p', "2,none here,q"))) == 2


def test_grades_and_a_hash_in_a_name_stay_as_they_are(saved):
    found = read(saved("# of children,grade", *["1,2-", "0,2", "2,3-", "1,3"] * 3))
    assert list(found.columns) == ["# of children", "grade"]
    assert found.columns["grade"].cells()[:2] == ["2-", "2"]


def test_a_test_file_is_read_as_the_training_file_was(saved):
    rows = ["1.10,p", "1.20,q"]
    train = saved("code,y", *[*rows, "X,q"] * 20)
    run = tree(train, test_data=saved("code,y", *rows * 5, name="test.csv"), sites=1)
    assert run.metrics["test"]["accuracy"] == 1


def test_predict_names_categories_that_it_does_not_know(caplog):
    run = tree(table(ward=["east", "west"] * 20, y=["p", "q"] * 20), sites=1)
    run.predict(table(ward=["east", "moon"]))
    assert "in 1 row(s), 'ward' has a category that the rules do not know: 'moon'" in caplog.text


def test_a_site_with_spellings_of_its_own_is_named():
    def site(*names):
        return table(sex=list(names) * 20, y=["p", "q"] * 20)

    run = tree({"a": site("Male", "Female"), "b": site("male", "female"), "c": site("M", "F")})
    assert any(
        "'sex' is coded in another way at c" in warning for warning in run.history["warnings"]
    )


def test_consecutive_days_are_no_identifier(saved):
    days = [f"2024-01-{day:02},{'late' if day > 20 else 'early'}" for day in range(1, 32)]
    run = rulemeld.simulate(saved("day,y", *days), sites=1, test_fraction=0, meld={"steps": 3})
    assert run.rules == ["if day > 2024-01-20 then late", "otherwise early"]
