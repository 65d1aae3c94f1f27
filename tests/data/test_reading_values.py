"""Numbers, dates, categories and missing values."""

import contextlib
import csv
import io
import random
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.logic.spelling import key_for
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.run import Settings
from tests.data.tables import cells_of, read_text


def as_csv(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def read_column(folder, cells, separator=",", column=None, **reading):
    text = as_csv([("id", "x"), *enumerate(cells)], separator)
    table = read_text(folder, text, columns={"X": column or {}, "absent": {}}, **reading)
    return table.columns["x"].kind, table.columns["x"].cells(), " | ".join(table.notes)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "1.0", ".5", "-2e3", "+4."], [1, 1, 0.5, -2000, 4]),
        (["1,5", "1.234,5", "1.200"], [1.5, 1234.5, 1200]),
        (["1,234.5", "1,200", "12,34,567"], [1234.5, 1200, 1234567]),
        (["1 234,5", "1\u202f200", "0,125"], [1234.5, 1200, 0.125]),
        (["1'234.5", "1\u2019200"], [1234.5, 1200]),
        (["\u22123", "(4.5)", "6-", "\uff11\uff12"], [-3, -4.5, -6, 12]),
        (["$1,200.50", "-£3", "4 €"], [1200.5, -3, 4]),
        (["7%", "12.5 %"], [0.07, 0.125]),
        (["1", "", "NA", "?", "-", ".", "none", "#DIV/0!", "Unknown"], [1] + [None] * 8),
        (["1.5", "2.5", "3,5"], [1.5, 2.5, 3.5]),
        (["1", "0", "Yes", "FALSE"], [1, 0, 1, 0]),
        (["", "NA"], [None, None]),
        (["<=5", "41", ">= 84", "90+", "≤0.5"], [5, 41, 84, 90, 0.5]),
        (["1e-120", "3e40", "1700000000000001"], [1e-120, 3e40, 1700000000000001]),
        (
            ["0.699999988079071", "1.2000000477", "2.29999995", "1.2000001"],
            [0.7, 1.2, 2.3, 1.2000001],
        ),
        (["1.5"] * 20 + ["1.50", "2.5"], [1.5] * 21 + [2.5]),
    ],
)
def test_numbers(tmp_path, cells, values):
    kind, found, _ = read_column(tmp_path, cells)
    assert (kind, [cell and float(cell) for cell in found]) == ("number", values)


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1,250", "3,500"], ",", ["1250", "3500"]),
        (["1,250", "3,500"], ";", ["1.25", "3.5"]),
    ],
)
def test_an_ambiguous_mark_is_never_guessed_silently(tmp_path, cells, separator, values):
    _, found, notes = read_column(tmp_path, cells, separator)
    assert found == values
    assert "set --decimal" in notes


def test_cells_that_contradict_a_flag_are_named(tmp_path):
    for cells, flag in (
        (["1.5", "2.5", "3,5"], {"decimal": "."}),
        (["24-01-15", "24-02-15", "1/2/2024"], {"date_order": "ymd"}),
    ):
        _, found, notes = read_column(tmp_path, cells, **flag)
        assert (found[2], "line 4" in notes) == (None, True)


def test_the_decimal_mark_comes_from_settings_or_other_columns(tmp_path):
    assert read_column(tmp_path, ["1,250", "3,500"], decimal=",")[1] == ["1.25", "3.5"]
    assert cells_of(read_text(tmp_path, "a;b\n1.250;0,5\n3.500;2\n"))["a"] == ["1250", "3500"]


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "20500"],
        ["12345678901234567891", "12345678901234567892"],
        ["2", "3", "more", "4", "more"],
        ["4", "5", ">5"],
        ["<5", ">=5"],
        ["2", "2+", "3"],
        ["18-24", "25-64", "65+"],
        ["4.1", "4.10", "4.2"],
        ["250.0", "250.00"],
        ["1,4", "2", "1,2,3"],
        ["1:10", "1:20", "1:40"],
        ["59:30", "1:02:10", "45:10"],
        ["2010-11", "2011-12", "2012-13"],
        ["2008-09", "2009-10", "2010-11"],
        ["None", "Mild", "Null"],
        ["Yes", "None", "No"],
        ["NA", "EU", "AS"],
        ["cc", "Cc", "CC"],
        ["none", "mild", "unknown", "-"],
        ["1.2.3", "1.2.10"],
        ["10²", "10³"],
    ],
)
def test_codes_and_categories_keep_their_spelling(tmp_path, cells):
    assert read_column(tmp_path, cells)[:2] == ("text", cells)


@pytest.mark.parametrize("stray", ["about 3", "inf", "1e999"])
def test_a_stray_word_does_not_turn_numbers_into_text(tmp_path, stray):
    kind, found, notes = read_column(tmp_path, ["1", "2", stray, "4"])
    assert (kind, found) == ("number", ["1", "2", None, "4"])
    assert f"line 4, column 'x': '{stray}' is not a number" in notes


def test_numbers_that_become_categories_are_noted(tmp_path):
    assert "read numbers as categories" in read_column(tmp_path, ["2", "3", "x", "4", "x"])[2]


def test_many_codes_are_told_from_measurements_of_varying_precision(tmp_path):
    codes = [f"{major}.{minor}" for major in range(1, 6) for minor in range(1, 13)] * 5
    assert read_column(tmp_path, codes)[0] == "text"
    draw = random.Random(0)
    for share, rows in (0.5, 100), (0.5, 5000), (0.02, 5000):
        kilos = [
            f"{round(draw.gauss(70, 9), 1):.{1 + (draw.random() < share)}f}" for _ in range(rows)
        ]
        assert read_column(tmp_path, kilos)[0] == "number"


def test_which_words_are_missing_among_categories(tmp_path):
    _, found, notes = read_column(tmp_path, ["None", "NA", "east", "", "?"])
    assert (found, "set --missing" in notes) == (["None", None, "east", None, None], True)
    assert read_column(tmp_path, ["True", "None", "False"])[1] == ["True", None, "False"]
    assert read_column(tmp_path, ["NA", "east", "?"], missing=["?"])[1:] == (
        ["NA", "east", None],
        "",
    )
    declared = {"categories": ["NA", "null"]}
    assert read_column(tmp_path, ["NA", "null", "None"], column=declared)[1] == ["NA", "null", None]


def test_a_rare_slip_of_case_is_mended_but_a_rare_genotype_is_not(tmp_path):
    assert set(read_column(tmp_path, ["M", "F"] * 9 + ["m"])[1]) == {"M", "F"}
    assert set(read_column(tmp_path, ["AA"] * 99 + ["Aa"])[1]) == {"AA", "Aa"}


def test_a_column_has_its_own_missing_codes(tmp_path):
    cells, codes = ["5", "-999.0", "Refused", "NA"], {"missing": [-999, "refused"]}
    assert read_column(tmp_path, cells, column=codes) == ("number", ["5", None, None, None], "")


def test_settings_fix_the_type(tmp_path):
    def read_as(kind, cells):
        return read_column(tmp_path, cells, column={"type": kind})[:2]

    assert read_as("category", ["1.10", "2"]) == ("text", ["1.10", "2"])
    assert read_as("number", ["007", "12"]) == ("number", ["7", "12"])
    assert read_as("date", ["45306", "20240115"]) == ("date", ["2024-01-15"] * 2)
    for kind, bad in (("number", "x"), ("date", "2024-02-30"), ("probability", "1.5")):
        with pytest.raises(InputError, match=f"line 3, column 'x': '{bad}' is not a {kind}"):
            read_as(kind, ["", bad])


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-03"],
        ["2024/1/31", "2024/2/3"],
        ["31/01/2024", "03/02/2024"],
        ["1/31/24", "2/3/24"],
        ["31.01.2024", "3.2.2024"],
        ["31 Jan 2024", "03-FEB-24"],
        ["January 31, 2024", "Feb 3rd 2024"],
        ["2024-01-31T02:00:00+02:00", "Feb 3, 2024 12:00 AM"],
        ["31JAN2024:00:00:00", "2024-02-02 19:00 -05"],
    ],
)
def test_dates(tmp_path, cells):
    assert read_column(tmp_path, cells)[:2] == ("date", ["2024-01-31", "2024-02-03"])


def test_a_few_new_rows_are_read_as_the_model_knows_their_columns(tmp_path):
    features = [
        Feature("doors", "category", ("2", "4", "5+", "None")),
        Feature("hour", "number"),
        Feature("dose", "number"),
        Feature("seen", "date"),
    ]
    text = "Doors,hour,dose,seen\n2,07,-,45306\n4,12,-,\n5+,x,-,\nNone,9,-,\n"
    table = read_text(tmp_path, text, features=features)
    assert table.notes[0].startswith("column 'dose': no values here")
    assert cells_of(table) == {
        "Doors": ["2", "4", "5+", "None"],
        "hour": ["7", "12", None, "9"],
        "dose": [None] * 4,
        "seen": ["2024-01-15", None, None, None],
    }


@pytest.mark.parametrize(
    "cells",
    [
        ["1999-12", "2021-03"],
        ["12/1999", "3/2021"],
        ["Dec 1999", "March 2021"],
        ["Dec-99", "Mar-21"],
    ],
)
def test_a_month_is_its_first_day(tmp_path, cells):
    assert read_column(tmp_path, cells)[:2] == ("date", ["1999-12-01", "2021-03-01"])


@pytest.mark.parametrize(
    ("cells", "minutes"),
    [
        (["8:30", "23:59:30", "12:15 am", "1:05 PM"], [510, 1439.5, 15, 785]),
        (["26:00", "1 day, 2:00:00", "3 days 00:30:00"], [1560, 1560, 4350]),
        (["45 min", "1h 30m", "2 days", "PT1H5M"], [45, 90, 2880, 65]),
    ],
)
def test_times_and_durations_are_minutes(tmp_path, cells, minutes):
    column = read_text(tmp_path, as_csv([("id", "x"), *enumerate(cells)])).columns["x"]
    assert (column.values.tolist(), column.style.clock) == (minutes, True)


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [("born", -101, -28), ("x", -101, -28), ("dob", -96, 0), ("dob", -98, -92), ("due", -2, 9)],
)
def test_two_digit_years_stay_together_and_nobody_is_born_in_the_future(
    tmp_path, name, first, last
):
    years = [date.today().year + offset for offset in range(first, last + 1)]
    text = "\n".join([f"{name},n", *(f"15-Mar-{year % 100:02},1" for year in years)])
    assert read_text(tmp_path, text).columns[name].cells() == [f"{year}-03-15" for year in years]
    assert max(read_text(tmp_path, text, last_year=1899).columns[name].cells()) < "1900"


@pytest.mark.parametrize(
    ("cells", "column", "separator", "flag", "given", "value"),
    [
        (["01/02/2024"], {}, ",", "date_order", "mdy", "2024-01-02"),
        (["01/02/2024", "25/02/2024", "02/25/2024"], {}, ",", "date_order", "dmy", "2024-02-01"),
        (["24-01-15", "23-12-25", "24-03-02"], {}, ",", "date_order", "ymd", "2024-01-15"),
        (["1,250", "3,500"], {}, "\t", "decimal", ",", "1.25"),
        (["1.250", "950"], {}, ";", "decimal", ",", "1250"),
        # With a type, the other rows have no say in a cell's value.
        (["01/02/2024", "25/02/2024"], {"type": "date"}, ",", "date_order", "dmy", "2024-02-01"),
        (["1.250", "2,5"], {"type": "number"}, ",", "decimal", ",", "1250"),
    ],
)
def test_cells_with_two_readings_stop_training_until_a_flag_decides(
    tmp_path, cells, column, separator, flag, given, value
):
    (path := tmp_path / "t.csv").write_text(as_csv([("id", "x"), *enumerate(cells)], separator))
    with pytest.raises(InputError, match=f"line.* 2.*'x'.* may be .* --{flag.replace('_', '-')}"):
        load_table(path, Settings(columns={"x": column}))
    assert len(load_table(path, Settings(columns={"x": column}, drop=["x"]))) == len(cells)
    assert read_column(tmp_path, cells, separator, column, **{flag: given})[1][0] == value


MIXED = ["1.250", "1,250", "2,5", "2.5", "0", "1", "yes", "1.10", "1.1", ">5", "5", "None", "NA"]
MIXED += ["M", "m", "01/02/24", "25/02/2024", "02/25/2024", "3-Mar-27", "3-Mar-55", "8:30", "007"]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(MIXED), min_size=2, max_size=9),
    st.sampled_from(["number", "date", "time", "category"]),
)
def test_with_a_declared_type_a_value_hangs_on_its_cell_alone(tmp_path_factory, cells, kind):
    def values(cells):
        return read_column(
            tmp_path_factory.getbasetemp(), cells, column={"type": kind}, header=True
        )[1]

    alone = {}
    for cell in set(cells):
        with contextlib.suppress(InputError):
            (alone[cell],) = values([cell])
    if cells := [cell for cell in cells if cell in alone]:
        assert values(cells) == list(map(alone.get, cells))


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,"])
def test_a_long_column_of_distinct_values_with_odd_cells(tmp_path, separator, mark):
    cells = [f"{row}{mark}25" for row in range(3000)]
    cells[2500:2509] = ["", "NA", " 3 ", "inf", "(2)", "oops", "1 200", "+7", "1e3"]
    _, found, notes = read_column(tmp_path, cells, separator)
    assert found[2499:2510] == [
        "2499.25",
        None,
        None,
        "3",
        None,
        "-2",
        None,
        "1200",
        "7",
        "1000",
        "2509.25",
    ]
    assert "lines 2505, 2507, column 'x': 'inf'" in notes


@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text('ab,;"\t|\né ', max_size=6).map("x{}x".format),
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_reads_back(tmp_path_factory, rows, separator):
    text = as_csv([("n", "t"), *rows], separator)
    table = read_text(tmp_path_factory.getbasetemp(), text, separator=separator, decimal=".")
    assert list(zip(table.columns["n"].values, table.columns["t"].cells(), strict=True)) == rows


PIECES = [b",", b";", b"\n", b"\r", b'"', b" ", b"\t", b"1", b"2.5", b"a", b"\xe9", b"\0", b"-"]
PIECES += [b"NA", b"1/2/2024", b"Total", b"\xff\xfe", b"c1", b"#", b"(", b"%", b"\n1,a,2\n"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join))
def test_any_bytes_give_a_table_or_one_message(tmp_path_factory, content):
    with contextlib.suppress(InputError):
        table = read_text(tmp_path_factory.getbasetemp(), content)
        assert {len(column.cells()) for column in table.columns.values()} == {len(table)}


def test_a_full_stop_tells_short_codes_apart():
    key = key_for(["B", "B.", ">50K", ">50K."])
    assert key("B") != key("B.") and key(">50K") == key(">50K.")


@pytest.mark.parametrize(
    ("ending", "rows"),
    [("Mary Jo Smith", 3), ("not yet known,,", 3), ("\nMade from our records", 2), ("Note: x", 2)],
)
def test_a_last_row_to_predict_is_no_footnote(tmp_path, ending, rows):
    (file := tmp_path / "new.csv").write_text(f"id,age,dose\nann,50,1\nbob,60,0\n{ending}\n")
    assert len(load_table(file, Settings(), keys=[])) == rows
