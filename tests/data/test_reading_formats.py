"""Workbooks, Parquet, DataFrames, archives and the files of statistics packages."""

import bz2
import gzip
import io
import lzma
import tomllib
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from rulemeld.data.reading import files
from rulemeld.errors import InputError
from tests.command_line import command
from tests.data.tables import cells_of, read, read_text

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
    assert cells_of(read(path, decimal=",")) == {"x": ["1.234", "2.5", "1234"]}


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
            "at": [time(8, 30), None, None],
            "stay": [timedelta(days=2, minutes=5), None, None],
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
        "at": ["08:30", None, None],
        "stay": ["2 days 00:05", None, None],
        "nothing": [None] * 3,
    }


def test_a_frame_of_mixed_values_keeps_every_row():
    table = read(pd.DataFrame([[1, np.inf], ["2.5", 2], [None, None], ["n/a", 4]]))
    assert cells_of(table) == {"c1": ["1", "2.5", None, None], "c2": [None, "2", None, "4"]}
    assert table.notes == ("row 1, column 'c2': 'inf' is not a number; read as missing",)


def test_cells_merged_downwards_fill_their_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], [None, "unit", "n"], *([None, unit, n] for n, unit in enumerate("AAABB"))]:
        book.active.append(row)
    book.active.merge_cells("B3:B5")
    book.active.merge_cells("B6:B7")
    book.save(tmp_path / "t.xlsx")
    assert cells_of(read(tmp_path / "t.xlsx"))["unit"] == [*"AAABB"]


def zipped(content, **others):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in {"a/t.csv": content, "__MACOSX/a/._t.csv": b"", **others}.items():
            archive.writestr(name, own)
    return packed.getvalue()


def test_merges_that_cannot_be_read_are_refused(tmp_path):
    sheet = {"mimetype": "", "content.xml": '<table:table-cell table:number-rows-spanned="3"/>'}
    with pytest.raises(InputError, match=r"merged downwards\. Save it as \.xlsx"):
        read_text(tmp_path, zipped(b"", **sheet))


@pytest.mark.parametrize("stray", ["A1048576", "XFD1048576", "XFD2"])
def test_a_stray_cell_far_from_the_table_is_left_out(tmp_path, stray):
    book = openpyxl.Workbook()
    for row in ["x", "y"], [1, "a"], [2, "b"]:
        book.active.append(row)
    book.active[stray] = 7
    book.save(tmp_path / "t.xlsx")
    table = read(tmp_path / "t.xlsx")
    assert cells_of(table) == {"x": ["1", "2"], "y": ["a", "b"]}
    assert stray in table.notes[0]


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_an_archive_is_unpacked_up_to_a_limit(tmp_path, monkeypatch, pack):
    assert cells_of(read_text(tmp_path, pack(b"x,y\n1,a\n"))) == {"x": ["1"], "y": ["a"]}
    monkeypatch.setattr(files, "_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="unpacks to more than the limit of 1 MiB"):
        read_text(tmp_path, pack(b"x" * (2 << 20)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: zipped(b"x\n1\n", other="y\n2\n"), "holds 2 files"),
        (lambda: b"x\n" + b"\n" * 20_000_002, "limit of 20,000,000 rows"),
        (lambda: b"x\n" + b"1" * (6 << 20), "line beyond the limit of 4 MiB"),
    ],
)
def test_text_past_a_limit_is_refused(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, make())


def test_parquet_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_UNPACKED_BYTES", 1 << 20)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(1_000_000, np.int32), ["x" * 100_000])
    for column, message in (
        (repeated, "unpacks to more"),
        (pa.array([[0] * 200_000]), "lists of more"),
    ):
        pq.write_table(pa.table({"x": column}), tmp_path / "t.parquet", store_schema=False)
        with pytest.raises(InputError, match=message):
            read(tmp_path / "t.parquet")


@pytest.mark.parametrize("encoding", [None, "DELTA_BYTE_ARRAY"])
def test_text_in_parquet_is_typed_like_that_of_a_csv(tmp_path, encoding):
    options = {"use_dictionary": False, "column_encoding": encoding} if encoding else {}
    pq.write_table(
        pa.table({"x": ["1,5", None] * 400}), tmp_path / "t", row_group_size=300, **options
    )
    assert cells_of(read(tmp_path / "t")) == {"x": ["1.5", None] * 400}


PEOPLE = pd.DataFrame(
    {"pain": [1.0, 2, 3, 9] * 10, "seen": [date(2024, 1, 31)] * 40, "ill": [0.0, 1] * 20}
)
LABELS = {"pain": {1: "mild", 2: "bad", 3: "worst", 9: "refused"}, "ill": {0: "no", 1: "yes"}}


@pytest.mark.parametrize("write", ["write_dta", "write_sav", "write_xport"])
def test_the_files_of_statistics_packages_give_their_codes(tmp_path, write):
    getattr(pyreadstat, write)(PEOPLE, tmp_path / "t")
    assert cells_of(read(tmp_path / "t")) == cells_of(read(PEOPLE))
    with pytest.raises(InputError, match="cannot be read"):
        read_text(tmp_path, (tmp_path / "t").read_bytes()[:90])


def test_labels_and_declared_missing_values_feed_the_codebook(tmp_path):
    pyreadstat.write_sav(
        PEOPLE, path := tmp_path / "t.sav", column_labels={"pain": "Pain today"},
        variable_value_labels=LABELS, missing_ranges={"pain": [9]},
        variable_measure={"pain": "ordinal"},
    )  # fmt: skip
    assert cells_of(read(path))["pain"][:4] == ["1", "2", "3", None]
    draft = tomllib.loads(command("codebook", path).out)["columns"]
    assert draft["ill"] == {"categories": {"0": "no", "1": "yes"}}
    assert draft["pain"] == {
        "display-name": "Pain today",
        "categories": {"1": "mild", "2": "bad", "3": "worst"},
        "ordered": True,
        "missing": ["9"],
    }


def test_arff(tmp_path):
    text = """% a remark
    @RELATION trial
    @attribute 'dose (mg)' REAL
    @attribute stage{1,2}
    @attribute note string
    @data
    1.5, 2, 'it\\'s, well'
    % another
    ?,1,"plain"
    """
    table = read_text(tmp_path, text)
    assert cells_of(table) == {
        "dose (mg)": ["1.5", None],
        "stage": ["2", "1"],
        "note": ["it's, well", "plain"],
    }
    assert table.columns["stage"].kind == "text"
    with pytest.raises(InputError, match="sparse"):
        read_text(tmp_path, text + "{0 1}")
