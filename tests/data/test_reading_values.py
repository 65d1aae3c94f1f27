"""Numbers, dates, categories and missing values."""

import contextlib
import csv
import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rulemeld.errors import InputError
from rulemeld.logic.vocabulary import Feature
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
        (["1.250", "950"], ";", ["1250", "950"]),
    ],
)
def test_an_ambiguous_mark_is_never_guessed_silently(tmp_path, cells, separator, values):
    _, found, notes = read_column(tmp_path, cells, separator)
    assert found == values
    assert "set --decimal" in notes


def test_the_decimal_mark_comes_from_settings_or_other_columns(tmp_path):
    assert read_column(tmp_path, ["1,250", "3,500"], decimal=",")[1] == ["1.25", "3.5"]
    assert cells_of(read_text(tmp_path, "a;b\n1.250;0,5\n3.500;2\n"))["a"] == ["1250", "3500"]


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "20500"],
        ["12345678901234567891", "12345678901234567892"],
        ["2", "3", "5+", "4", "5+"],
        ["none", "mild", "unknown", "-"],
        ["1.2.3", "1.2.10"],
        ["10²", "10³"],
    ],
)
def test_codes_and_categories_keep_their_spelling(tmp_path, cells):
    assert read_column(tmp_path, cells)[:2] == ("text", cells)


@pytest.mark.parametrize("stray", ["about 3", "<0.1", "inf", "1e999"])
def test_a_stray_word_does_not_turn_numbers_into_text(tmp_path, stray):
    kind, found, notes = read_column(tmp_path, ["1", "2", stray, "4"])
    assert (kind, found) == ("number", ["1", "2", None, "4"])
    assert f"line 4, column 'x': '{stray}' is not a number" in notes


def test_numbers_that_become_categories_are_noted(tmp_path):
    assert "because of cells such as '5+'" in read_column(tmp_path, ["2", "3", "5+", "4", "5+"])[2]


def test_none_and_na_can_be_categories(tmp_path):
    cells = ["None", "NA", "EU", "", "?"]
    _, found, notes = read_column(tmp_path, cells)
    assert found == [None, None, "EU", None, None]
    assert "set --missing" in notes
    assert read_column(tmp_path, cells, missing=["?"])[1:] == (["None", "NA", "EU", None, None], "")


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
        ["2024-01-31T02:00:00+02:00", "2/3/2024 12:00 AM"],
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


def test_an_ambiguous_date_is_never_guessed_silently(tmp_path):
    assert "month first; set --date-order" in read_column(tmp_path, ["01/02/2024"])[2]
    assert read_column(tmp_path, ["01/02/2024"], date_order="dmy") == ("date", ["2024-02-01"], "")


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("flaw", ["none", "ragged", "line break"])
def test_large_and_small_files_are_read_alike(tmp_path, monkeypatch, separator, flaw):
    draw = random.Random(0)
    mark = "." if separator == "," else ","
    header = ["real", "whole", "code", "word", "day"]
    rows = [
        [f"{draw.gauss(0, 9):.4f}".replace(".", mark), draw.randrange(9999), i + 100, "ab"[i % 2]]
        for i in range(600)
    ]
    rows = [[*row, f"2024-01-{1 + i % 28}"] for i, row in enumerate(rows)]
    for i, odd in enumerate(["", "NA", " 3 ", "inf", "nan", "(2)", "oops", "1 200", "+7", "1e3"]):
        rows[300 + i][0] = rows[320 + i][1] = odd
    rows[400][2], rows[450], rows[451] = "007", header, []
    if flaw != "none":
        rows[500][3:4] = ["a", "b"] if flaw == "ragged" else ["a\nb"]
    rows[550][0] = "late"
    text = "Title\n" + as_csv([header, *rows], separator)
    small = read_text(tmp_path, text)
    monkeypatch.setattr(delimited, "LARGE_BYTES", 0)
    large = read_text(tmp_path, text)
    assert [column.kind for column in large.columns.values()][:3] == ["number", "number", "text"]
    assert large.notes == small.notes
    assert cells_of(large) == cells_of(small)
    codes = read_text(tmp_path, text, columns={"real": {"type": "category"}}).columns["real"]
    assert codes.names[:100] == tuple(row[0] for row in rows[:100])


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


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join))
def test_any_bytes_give_a_table_or_one_message(tmp_path_factory, content):
    with contextlib.suppress(InputError):
        table = read_text(tmp_path_factory.getbasetemp(), content)
        assert {len(column.cells()) for column in table.columns.values()} == {len(table)}
