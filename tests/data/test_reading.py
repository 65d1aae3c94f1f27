"""Delimited text: its layout, its encoding and the rows that are not data."""

import gzip

import pytest

from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.settings.run import Settings
from tests.data.tables import cells_of, read, read_text

PLAIN = "age,city,ill\n63,Bern,yes\n41,Oslo,no\n55,Bern,no\n29,Oslo,yes\n"
CELLS = {
    "age": ["63", "41", "55", "29"],
    "city": ["Bern", "Oslo", "Bern", "Oslo"],
    "ill": ["yes", "no", "no", "yes"],
}
HEADER, BODY = PLAIN.split("\n", 1)
SAVED_AS = {
    "windows": PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "dos end mark": PLAIN + "\x1a",
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", " | "),
    "aligned with spaces": PLAIN.replace(",", "   "),
    "padded": PLAIN.replace(",", " ,\u00a0"),
    "quoted": '"' + PLAIN.rstrip().replace(",", '" , "').replace("\n", '"\n"') + '"',
    "declared separator": "sep=:\n" + PLAIN.replace(",", ":"),
    "title": "Patients, 2024\n\n" + PLAIN,
    "title from a spreadsheet": "Patients,,\n,,\n" + PLAIN,
    "export details": "Exported by,Ann\nRows,4\n" + PLAIN,
    "wide export details": "Exported,by,Ann\n\n" + PLAIN,
    "comments": "# made by a script, version 2, on Monday, at noon\n" + PLAIN,
    "groups above the names": "person,person,outcome\n" + PLAIN,
    "units": f"{HEADER}\n[years],,\n{BODY}",
    "empty rows": PLAIN.replace("\n41", "\n\n,,\n  \n41") + ",,\n\n",
    "empty columns": "," + PLAIN.replace("\n", ",,\n,"),
    "separator ends each row": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "two files joined": PLAIN.replace("\n55", f"\nSecond ward,,\n\ufeff{HEADER.upper()}\n55"),
    "footnote": PLAIN + "\nSource: the ward's records\n",
    "totals": PLAIN + "Total,,\n",
    "each line one cell": '"' + PLAIN.rstrip().replace("\n", '"\n"') + '"',
    "markdown": f"{HEADER}\n---,---,:-:\n{BODY}".replace(",", "|"),
    "double spacing": PLAIN.replace("\n", "\r\r\n"),
    "questions": f"{HEADER}\nHow old?,Where do you live,Were you ill?\n{BODY}",
    "numpy": "# " + PLAIN,
    "heading between rows": PLAIN.replace("\n55", "\nSecond ward\n55"),
    "code fence": f"```csv\n{PLAIN}```\n",
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("expected", [(), ("ill",)])
def test_the_way_of_saving_does_not_change_the_table(tmp_path, text, expected):
    assert cells_of(read_text(tmp_path, text, expected=expected)) == CELLS


def test_a_clean_file_has_no_notes(tmp_path):
    assert read_text(tmp_path, PLAIN).notes == ()


def test_rows_that_are_left_out_are_named_by_line(tmp_path):
    notes = " | ".join(read_text(tmp_path, "Ward 1\n" + SAVED_AS["two files joined"]).notes)
    assert "line 1 above the table" in notes
    assert "line 5 (a title" in notes
    assert "line 6 (the header again)" in notes


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8-sig", ["Zürich", "東京"]),
        ("utf-16", ["Zürich", "東京"]),
        ("utf-16-le", ["Zürich", "東京"]),
        ("utf-16-be", ["Zürich", "東京"]),
        ("utf-32", ["Zürich", "東京"]),
        ("cp1252", ["Zürich", "Málaga"]),
        ("cp1252", ["größe", "5 €"]),
        ("cp1250", ["Łódź", "Wrocław"]),
        ("mac_roman", ["Zürich", "Málaga"]),
        ("cp850", ["Zürich", "Köln"]),
        ("cp1251", ["Москва", "Новосибирск"]),
        ("cp932", ["東京都のデータ", "おおさか"]),
        ("gb18030", ["北京市的医院", "上海中心"]),
        ("cp949", ["서울특별시", "부산광역시"]),
    ],
)
def test_encodings(tmp_path, encoding, words):
    text = PLAIN.replace("Bern", words[0]).replace("Oslo", words[1])
    assert cells_of(read_text(tmp_path, text.encode(encoding))) == CELLS | {"city": words * 2}


def test_a_guessed_code_page_is_noted_and_can_be_overridden(tmp_path):
    saved = PLAIN.replace("Oslo", "Plzeň").encode("cp1250")
    assert "set --encoding" in read_text(tmp_path, saved).notes[0]
    assert read_text(tmp_path, saved, encoding="cp1250").columns["city"].names == ("Bern", "Plzeň")
    with pytest.raises(InputError, match="line 3: this is not utf-8"):
        read_text(tmp_path, saved, encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        (BODY, ["c1", "c2", "c3"], 4),
        ("junk\n" + BODY, ["c1", "c2", "c3"], 4),
        (",,yes\n" + BODY, ["c1", "c2", "c3"], 5),
        ("x,o,win\no,x,loss\nx,x,win\no,o,loss\n", ["c1", "c2", "c3"], 4),
        ("a,b,end\nx,o,win\no,x,loss\nx,x,win\no,o,loss\n", ["a", "b", "end"], 4),
        ("0,1,2\n5,1,7\n3,0,2\n", ["0", "1", "2"], 2),
        ("land,2019,2020\nPeru,5,7\nChad,3,2\n", ["land", "2019", "2020"], 2),
        (",x,y\n0,5,a\n1,3,b\n", ["c1", "x", "y"], 2),
        ('"x" "y"\n"r1" 5 "a"\n"r2" 3 "b"\n', ["c1", "x", "y"], 2),
        ("x,x,y\n1,5,a\n2,3,b\n", ["x", "x_2", "y"], 2),
        ("body,,,ill\nage,kg,cm,\n5,20,99,no\n6,22,98,no\n", ["age", "kg", "cm", "ill"], 2),
        ("name,a,b\nAnn,<1,<2\nBo,2,3\nCy,4,4\n", ["name", "a", "b"], 3),
        ("name,a,b\nAnn,-,-\nBo,2,3\nCy,4,4\n", ["name", "a", "b"], 3),
        ("63,Bern,yes\n", ["c1", "c2", "c3"], 1),
        ("age,city\n63,Bern\n", ["age", "city"], 1),
        ("state\nnot fire\nfire\nfire\n", ["state"], 3),
        ('"age\n(years)",note\n63,"a,\nb"\n41,c\n', ["age (years)", "note"], 2),
        ("1,5;2,5\n3,5;4,25\n", ["c1", "c2"], 2),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", ["id", "tags"], 2),
        ("name,age\nAnn,5\nBob,6\nCy,\n", ["name", "age"], 3),
        ("a,b,c,d\n1,,,\n,2,,\n,,3,\n,,,4\n", ["a", "b", "c", "d"], 4),
    ],
)
def test_finding_the_header(tmp_path, text, names, rows):
    table = read_text(tmp_path, text)
    assert (list(table.columns), len(table)) == (names, rows)


def test_expected_names_settle_what_the_cells_cannot(tmp_path):
    assert cells_of(read_text(tmp_path, "x,o\n", expected=["c2"])) == {"c1": ["x"], "c2": ["o"]}
    assert list(read_text(tmp_path, "7,3,y\n1,2,0\n", expected=["Y"]).columns) == ["7", "3", "y"]
    assert list(read_text(tmp_path, "1,,\n", expected=["c1", "c3"]).columns) == ["c1", "c3"]


def test_settings_override_the_layout(tmp_path):
    assert len(read_text(tmp_path, PLAIN, header=False)) == 5
    assert list(read_text(tmp_path, BODY, header=True).columns) == ["63", "Bern", "yes"]
    assert cells_of(read_text(tmp_path, "a,b,c\n1,2,3\n" + PLAIN, skip_lines=2)) == CELLS
    assert cells_of(read_text(tmp_path, PLAIN.replace(",", "~"), separator="~")) == CELLS


@pytest.mark.parametrize(
    "row",
    ["41,Oslo,Norway,5,no", "41 5,Oslo,no,", "41,Oslo,no", "41,Oslo,no,"],
    ids=["extra cell", "fused cells", "lost cell", "lost cell, padded"],
)
def test_a_shifted_row_is_named_and_keeps_its_place(tmp_path, row):
    text = f'age,city,days,ill\n63,"Bern\nCH",2,yes\n{row}\n55,Bern,3,no\n29,Oslo,9,yes\n'
    table = read_text(tmp_path, text)
    assert cells_of(table)["age"] == ["63", None, "55", "29"]
    assert table.columns["ill"].names == ("yes", "no")
    assert table.notes[0].startswith("line 4: ")
    with pytest.raises(InputError, match="line 4: "):
        read_text(tmp_path, text, malformed="error")


def test_unquoted_decimal_commas_are_refused(tmp_path):
    with pytest.raises(InputError, match="lines 2, 3, 4: more cells"):
        read_text(tmp_path, "kg,ill\n1,5,no\n1,25,yes\n2,5,no\n", expected=["ill"])


def test_a_short_row_is_filled_and_named(tmp_path):
    table = read_text(tmp_path, PLAIN.replace("Oslo,no", "Oslo"))
    assert cells_of(table) == CELLS | {"ill": ["yes", None, "no", "yes"]}
    assert "line 3: fewer cells" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows of data"),
        (HEADER, "no rows of data"),
        (PLAIN.replace("Oslo", '"Oslo'), "line 3: a quotation mark"),
        (PLAIN.replace("29,", '29,"'), "line 5: a quotation mark"),
        (PLAIN + "x" * 200_000, "line 6: a cell is longer"),
        (bytes(range(256)) * 4, "is not utf-8 text"),
        (b"PK\x03\x04 cut short", "cannot be read: File is not a zip"),
        (b"PAR1\0 cut short", "cannot be read: Parquet"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], "cannot be read"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:12] + b"\xff" * 40, "cannot be read"),
        ("<html><table></table></html>", "holds HTML"),
        ("1," * 10_001 + "1\n", "limit of 10,000 columns"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_unreadable_files_get_one_message(tmp_path, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read_text(tmp_path, content)


def test_a_wrong_path_gets_the_nearest_file(tmp_path):
    read_text(tmp_path, PLAIN)
    with pytest.raises(InputError, match=r"Did you mean 'table\.csv'"):
        load_table(tmp_path / "tabel.csv", Settings())


@pytest.mark.parametrize(
    ("path", "rows", "columns", "texts"),
    [
        ("heart/switzerland.csv", 123, 14, 1),
        ("heart/processed.va.data", 200, 14, 0),
        ("mimic/full_cohort_data.csv", 1776, 46, 2),
        ("mimic/mimic_paper90.csv", 1776, 91, 0),
        ("vdem/vdem_2001_2023.csv", 4101, 25, 2),
        ("cub/cub108_per_class.csv", 200, 109, 1),
        ("tables/adult.data", 32561, 15, 9),
        ("tables/adult.test", 16281, 15, 9),
        ("tables/bank.csv", 4521, 17, 10),
        ("tables/agaricus-lepiota.data", 8124, 23, 23),
        ("tables/tic-tac-toe.data", 958, 10, 10),
        ("tables/Raisin_Dataset.xlsx", 900, 8, 1),
    ],
)
def test_public_tables_load_as_they_are(real_data, path, rows, columns, texts):
    table = read(real_data / path, malformed="error")
    kinds = [column.kind for column in table.columns.values()]
    assert (len(table), len(kinds), kinds.count("text")) == (rows, columns, texts)


def test_the_algerian_file_has_its_shifted_row_named(real_data):
    table = read(real_data / "tables/Algerian_forest_fires_dataset_UPDATE.csv")
    assert (len(table), table.columns["Classes"].names) == (244, ("not fire", "fire"))
    assert table.columns["Classes"].missing.sum() == 1
    assert any(note.startswith("line 171: cells are shifted") for note in table.notes)
