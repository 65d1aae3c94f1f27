"""Workbooks, Parquet and DataFrames."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from rulemeld.errors import InputError
from tests.data.tables import cells_of, read

CELLS = {
    "dose": ["0.1", None, "2"],
    "ill": ["true", "false", None],
    "seen": ["2024-01-31", None, "2024-02-03T12:30:00"],
    "zip": ["01234", "20500", None],
}


def save_workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_title_an_offset_and_a_sheet_of_notes(tmp_path):
    rows = [
        [],
        [None, "Trial 7"],
        [None, *CELLS],
        [None, 0.1, True, date(2024, 1, 31), "01234"],
        [None, "pending", False, None, 20500],
        [None, "2", None, datetime(2024, 2, 3, 12, 30), None],
    ]
    path = save_workbook(tmp_path / "t.xlsx", {"Notes": [["note"], ["Read me"]], "Data": rows})
    table = read(path)
    assert cells_of(table) == CELLS
    assert "read the sheet 'Data'" in table.notes[0]
    assert "row 5, column 'dose': 'pending'" in table.notes[-1]
    for sheet in ("notes", "1"):
        assert cells_of(read(path, sheet=sheet)) == {"note": ["Read me"]}
    assert list(read(path, expected=["note"]).columns) == ["note"]
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read(path, sheet="Dta")


def test_stored_numbers_ignore_the_decimal_mark(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", {"a": [["x"], [1.234], ["2,5"], ["1.234"]]})
    assert cells_of(read(path)) == {"x": ["1.234", "2.5", "1234"]}


@pytest.mark.parametrize("through_parquet", [False, True])
def test_frames(tmp_path, through_parquet):
    source = pd.DataFrame(
        {
            "dose": np.array([0.1, np.nan, 2], dtype=np.float32),
            "ill": pd.array([True, False, None]),
            "seen": pd.to_datetime(["2024-01-31 00:00", None, "2024-02-03 12:30"], utc=True),
            " zip ": pd.Categorical([" 01234", "20500", None]),
            "count": pd.array([1, None, 3], dtype="Int64"),
            "price": [Decimal("1.10"), None, Decimal("3")],
            "day": [date(1969, 12, 31), None, None],
            "nothing": None,
        },
        index=[7, 3, 5],
    )
    if through_parquet:
        source.to_parquet(tmp_path / "t.parquet")
        source = tmp_path / "t.parquet"
    assert cells_of(read(source)) == CELLS | {
        "count": ["1", None, "3"],
        "price": ["1.1", None, "3"],
        "day": ["1969-12-31", None, None],
        "nothing": [None] * 3,
    }


def test_a_frame_of_mixed_values_keeps_every_row():
    table = read(pd.DataFrame([[1, np.inf], ["2.5", 2], [None, None], ["n/a", 4]]))
    assert cells_of(table) == {"c1": ["1", "2.5", None, None], "c2": [None, "2", None, "4"]}
    assert table.notes == ("row 1, column 'c2': 'inf' is not a number; read as missing",)
