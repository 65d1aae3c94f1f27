"""`predict` gives each row a line, and the answer that the row would get alone."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulemeld
from rulemeld.logic.vocabulary import Feature, Vocabulary
from tests.command_line import command
from tests.drawn_rules import model_of, parse_rules

ROWS = np.arange(480)
DOSES, DAYS = 100 + ROWS % 20 * 100, pd.date_range("2024-01-01", periods=24, freq="15D")[ROWS // 20]


def train(folder, days="%Y-%m-%d", doses=DOSES, **saving):
    """`high` if dose > 1000, and else `late` from July on."""
    outcome = np.select([DOSES > 1000, DAYS.month > 6], ["high", "late"], "early")
    frame = pd.DataFrame({"dose": doses, "seen": DAYS.strftime(days), "y": outcome})
    frame.to_csv(folder / "rows.csv", index=False, **saving)
    options = {"sites": 1, "test_fraction": 0, "meld": {"steps": 4}, "report": False}
    rulemeld.simulate(folder / "rows.csv", out=folder / "run", **options)
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("iso"))


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    doses = [f"{dose:,.1f}".translate(str.maketrans(",.", ".,")) for dose in DOSES]
    return train(tmp_path_factory.mktemp("german"), "%d/%m/%Y", doses, sep=";")


def predict(run, text, *flags, code=0):
    (run.parent / "new.csv").write_text(text)
    output = command("predict", run, run.parent / "new.csv", *flags, code=code)
    return output.err if code else [line[:-2] for line in csv.reader(io.StringIO(output.out))][1:]


def classes(run, text, *flags):
    return " ".join(line[-1] for line in predict(run, text, *flags))


HIGH = "p1,2000,2024-01-05\n"


@pytest.mark.parametrize(
    ("body", "highs"),
    [
        (f",,\n{HIGH}{HIGH}", [0, 1, 1]),
        (f"{HIGH}\n{HIGH}\n\n", [1, 0, 1]),
        (f"{HIGH},,\n", [1, 0]),
        (f"{HIGH},,\n,,\n,,\n", [1]),
        (f"p0,,\n{HIGH}p2\n\np3,,\n", [0, 1, 0, 0, 0]),
        (f"{HIGH * 3}Sum,2000,\n", [1, 1, 1, 1]),
        (f"p0,pending,later\n{HIGH * 3}", [0, 1, 1, 1]),
        (f"-,-,-\n{HIGH * 3}", [0, 1, 1, 1]),
        (f"{HIGH}Second ward\nid,dose,seen\n{HIGH}", [1, 0, 0, 1]),
        (f",[mg],[day]\n{HIGH * 2}\nSource: the ward's records\n", [1, 1]),
        (",,\n", [0]),
        (f"Who are you?,Your dose,When were you seen?\n{HIGH}", [1]),
    ],
)
def test_every_row_inside_the_table_gets_a_line(run, body, highs):
    assert [own == "high" for own in classes(run, f"id,dose,seen\n{body}").split()] == highs


@pytest.mark.parametrize(
    ("cells", "step", "highs"),
    [
        ([">1000", "\uff1e1000", ">=1000", "1000+", "<1000", "1000"], {}, [1, 1, 0, 0, 0, 0]),
        ([">0.1", "0.1", "<0.1"], {"multiply": 10_000}, [1, 0, 0]),
        ([">0", "0", "<0"], {"multiply": -1, "add": 1000}, [0, 0, 1]),
    ],
)
def test_a_strict_bound_lies_beyond_a_cut_at_its_number(run, cells, step, highs):
    frame = pd.DataFrame({"dose": cells, "seen": None})
    found = rulemeld.load(run).predict(frame, mapping={"columns": {"dose": step}}, check=False)
    assert (found["prediction"] == "high").tolist() == highs


@pytest.mark.parametrize(
    ("row", "prediction", "warning"),
    [
        ("Ann,70,Current,25,5", "ill", ""),
        ("Ann,70,Current,25", "ill", "line 2: fewer cells"),
        ("Ann,70,current,25,,", "ill", "line 2: more cells"),
        ("Ann,70,25,5", "well", "line 2: cells are shifted"),
        ("Ann,70,current,5", "well", "line 2: cells are shifted"),
        ("Ann,70,current,5,5", "ill", ""),
        ("Lee, Ann,70,current,25,", "well", "line 2: cells are shifted"),
        ("Ann,70,never,2,5,", "well", "line 2: cells are shifted"),
        ("Ann,70,never,25,5,1", "well", "the whole row is read as missing"),
        ("Ann,70,never,2O,5", "well", "line 2, column 'egfr': '2O' is not a number"),
    ],
)
def test_a_row_of_another_width_is_named_and_gets_no_answer_from_plainly_shifted_cells(
    tmp_path, row, prediction, warning
):
    features = Feature("age", "number"), Feature("smoker", "category", ("current", "never"))
    egfr = Feature("egfr", "number", range=(20, 120))
    vocabulary = Vocabulary("y", ("ill", "well"), (*features, egfr), ())
    rules = parse_rules(
        "if age > 50 and egfr <= 60 and smoker is present then ill\notherwise well", vocabulary
    )
    (tmp_path / "model.json").write_text(model_of(rules, vocabulary).model_dump_json())
    (tmp_path / "new.csv").write_text(
        f"name,age,smoker,egfr,glucose\n{row}\n" + "Bo,70,never,30,5\n" * 3
    )
    output = command("predict", tmp_path / "model.json", tmp_path / "new.csv")
    assert [line.split(",")[0] for line in output.out.splitlines()[1:]] == [
        prediction,
        *["ill"] * 3,
    ]
    assert warning in output.err if warning else not output.err


def test_rows_of_a_workbook_too(run, tmp_path):
    frame = pd.DataFrame({"dose": [None, 2000, None, 2000], "seen": None})
    frame.to_excel(tmp_path / "new.xlsx", index=False)
    found = rulemeld.load(run).predict(tmp_path / "new.xlsx")["prediction"]
    assert (found == "high").tolist() == [False, True, False, True]


def test_keys_are_carried_as_they_were_written(run):
    text = "ID,dose,seen\n007,2000,\nNA,2000,\n=A1,2000,\n,2000,\n"
    found = predict(run, text, "--key", "id", "--key", "dose")
    assert found == [[key, "2000", "high"] for key in ("007", "NA", "'=A1", "")]
    assert "Did you mean 'ID'" in predict(run, text, "--key", "idd", code=2)
    assert "'rule' already" in predict(run, text, "--key", "rule", code=2)
    frame = pd.DataFrame({"n": [7, 8], "dose": [2000, 100], "seen": None}, index=[5, 3])
    assert rulemeld.load(run).predict(frame, keys="n")["n"].to_dict() == {5: 7, 3: 8}


def test_cells_are_read_as_in_training_whatever_else_the_file_holds(run, german):
    for codes in "x", '"1,2"':
        text = f"dose,seen,codes\n1.500,2024-01-05,{codes}\n2000,2024-01-05,{codes}\n"
        assert (classes(run, text), classes(german, text)) == ("early high", "high high")
    assert classes(german, "dose,seen,other\n100,02/11/2024,12/25/2024\n") == "late"
    assert classes(german, "dose,seen\n100,11/25/2024\n100,25/11/2024\n") == "late late"
    assert classes(run, 'dose,seen\n"1,500",1.2.2024\n100,1 Nov 24\n') == "high late"


def test_a_doubt_stops_predict_only_if_it_changes_an_answer(run, german):
    for model, text, flag, value, answer in [
        (run, "dose,seen\n100,02/11/2024\n", "--date-order", "mdy", "early"),
        (run, "dose,seen\n100,02/11/2024\n100,25/11/2024\n", "--date-order", "dmy", "late late"),
        (
            german,
            "dose,seen\n100,02/11/2024\n100,11/25/2024\n",
            "--date-order",
            "mdy",
            "early late",
        ),
        (run, "dose;seen\n1.500;2024-01-05\n", "--decimal", ",", "high"),
        (german, "dose,seen\n1.500,2024-01-05\n2.5,2024-01-05\n", "--decimal", ".", "early early"),
    ]:
        error = predict(model, text, code=2)
        assert ("line 2, column" in error, flag in error) == (True, True)
        assert classes(model, text, flag, value) == answer
    assert classes(run, "dose,seen\n100,02/03/2024\n2000,02/11/2024\n") == "early high"


CELLS = st.tuples(
    st.sampled_from(["", "p7", "Total", "Ann Lee", "1,2", "12/25/2024", "-"]),
    st.sampled_from(["", "NA", "1.500", "1,500", "2000", "2,5", "2.5", ">1500", "soon", "1 200,5"]),
    st.sampled_from(
        ["", "?", "2024-11-02", "02/11/2024", "25/11/2024", "11/25/2024", "45600", "x"]
    ),
)


@settings(max_examples=25)
@given(st.lists(CELLS, min_size=1, max_size=5), st.booleans())
def test_a_row_alone_gets_what_it_gets_in_any_batch(run, german, rows, is_german):
    model = rulemeld.load((german if is_german else run) / "model.json")

    def answers(rows):
        with (path := run.parent / "batch.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("id", "dose", "seen"), *rows])
        try:
            return model.predict(path, check=False)["rule"].tolist()
        except rulemeld.InputError as error:
            assert "Say which with --" in str(error)

    if batch := answers([*rows, ("last", "", "")]):
        for row, answer in zip(rows, batch[:-1], strict=True):
            assert answers([row]) in ([answer], None)
