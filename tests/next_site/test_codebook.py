"""The codebook, a site's mapping to it, and both drafts."""

import sqlite3
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rulemeld
from rulemeld.data.declared import within_codebook
from rulemeld.data.sources import load_table
from rulemeld.logic.grammar import format_rule, parse_rule
from rulemeld.settings.loading import load_settings
from tests.command_line import command
from tests.next_site.clinics import TRUTH, clinic, warnings_of, with_three_others

CODEBOOK = """
label = "state"
[columns.state]
categories = {0 = "well", 1 = "ill", 2 = "ill"}
[columns.urea]
display-name = "blood urea"
unit = "mmol/L"
min = 0
max = 60
missing = [-9]
[columns.pain]
display-name = "chest pain"
categories = {1 = "typical angina", 2 = "present", 4 = "asymptomatic"}
[columns.grade]
ordered = true
categories = ["trace", "mild", "marked", "grave"]
"""


def coded(seed=0, rows=900):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "urea": rng.integers(2, 16, rows).astype(float),
            "pain": rng.choice([1, 2, 4], rows),
            "grade": rng.choice(["trace", "mild", "marked", "grave"], rows),
        }
    )
    is_ill = (frame.urea > 9) & (frame.pain == 4) & frame.grade.isin(["marked", "grave"])
    return frame.assign(state=is_ill * rng.integers(1, 3, rows))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codebook")
    (folder / "codebook.toml").write_text(CODEBOOK)
    coded().to_csv(folder / "rows.csv", index=False)
    command(
        "simulate",
        folder / "rows.csv",
        "--codebook",
        folder / "codebook.toml",
        "--out",
        folder / "run",
    )
    return folder


def test_rules_and_the_report_speak_the_codebooks_words(folder):
    run = rulemeld.load(folder / "run")
    assert run.rules == [
        "if grade >= marked and chest pain is asymptomatic and blood urea > 9 mmol/L then ill",
        "otherwise well",
    ]
    page = (folder / "run" / "report.html").read_text()
    assert all(words in page for words in ("chest pain", "asymptomatic", "9 mmol/L", "marked"))
    assert "chest pain is asymptomatic" in run.export("latex")


def test_the_participants_speak_the_codebooks_words(folder):
    rows = coded()
    rows.loc[:99, ["urea", "pain"]] = np.nan
    rulemeld.simulate(rows, codebook=folder / "codebook.toml", strategy="ddt", out=folder / "gaps")
    named = set(rulemeld.load(folder / "gaps").view("participants").characteristic)
    assert named >= {"class ill", "missing chest pain", "missing blood urea (mmol/L)"}
    page = (folder / "gaps" / "report.html").read_text().partition("Who was studied")[2]
    assert "blood urea (mmol/L) is missing" in page


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("pain = 4", "chest pain is asymptomatic"),
        ("chest pain is not typical angina", "chest pain is not typical angina"),
        ('pain is "present"', 'chest pain is "present"'),
        ("pain is present", "chest pain is present"),
        ("urea <= 7mmol/L", "blood urea <= 7 mmol/L"),
        ("grade > mild", "grade >= marked"),
        ("grade < marked", "grade <= mild"),
        ("grade is grave", "grade is grave"),
        ("grade > grave", "grade > grave"),
    ],
)
def test_an_expert_may_write_codes_or_words(folder, written, printed):
    vocabulary = rulemeld.load(folder / "run")._model.vocabulary
    (rule,) = parse_rule(f"if {written} then ill", vocabulary)
    assert format_rule(rule, vocabulary) == f"if {printed} then ill"
    assert parse_rule(f"if {printed} then ill", vocabulary) == (rule,)


def test_a_bound_at_a_limit_keeps_to_the_codebook(folder):
    run, new = rulemeld.load(folder / "run"), coded(1, 3)
    assert len(run.predict(new.assign(urea=[">60", "<0", "9"]))) == 3
    with pytest.raises(rulemeld.InputError, match="above 60 mmol/L in 1 row"):
        run.predict(new.assign(urea=["60.001", "5", "9"]))
    settings = load_settings(codebook=folder / "codebook.toml")  # as under an epsilon
    table = load_table(new.assign(urea=[">60", "<0", "61"]), settings)
    assert within_codebook(table, settings).columns["urea"].cells() == ["60", "0", None]


def test_another_unit_in_a_rule_is_refused(folder):
    with pytest.raises(rulemeld.InputError, match="a number in mmol/L, not '40 mg/dL'"):
        rulemeld.load(folder / "run").review(["add if urea > 40 mg/dL then ill"])


def test_predict_evaluate_and_sql_read_the_codes(folder):
    run, new = rulemeld.load(folder / "run" / "model.json"), coded(1, 200)
    assert run.evaluate(new)["accuracy"] == 1
    new.loc[:40, "urea"], new.loc[30:70, "grade"] = -9, None
    database = sqlite3.connect(":memory:")
    new.to_sql("data", database)
    predicted = run.predict(new).prediction.tolist()
    assert [own for (own,) in database.execute(run.export("sql"))] == predicted
    assert set(predicted[:71]) == {"well"} != set(predicted)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("urea", 61, "above 60 mmol/L in 1 row"),
        ("pain", 3, "has '3'"),
        ("grade", "bad", "has 'bad'"),
    ],
)
def test_a_breach_stops_training_and_prediction(folder, column, value, words):
    frame = coded(1, 200)
    frame.loc[5, column] = value
    with pytest.raises(rulemeld.InputError, match=words):
        rulemeld.simulate(frame, codebook=folder / "codebook.toml")
    with pytest.raises(rulemeld.InputError, match=f"{words}.*--no-check"):
        rulemeld.load(folder / "run").predict(frame)
    assert len(rulemeld.load(folder / "run").predict(frame, check=False)) == 200


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"ordered": True}, "needs categories"),
        ({"categories": [0, 1], "unit": "g"}, "only as a number"),
        ({"min": 2, "max": 1}, "min below max"),
        ({"categories": {"0": "x", "1": "x"}}, "the same label"),
    ],
)
def test_a_codebook_that_contradicts_itself_is_refused(entry, words):
    with pytest.raises(rulemeld.InputError, match=words):
        rulemeld.simulate(clinic(0), columns={"anaemic": entry})


MAPPING = """
[columns.urea]
from = "BUN"
missing = ["-999", "not done"]
divide = 2.8
[columns.anaemic]
recode = {1 = "0", 2 = "1"}
[columns.state]
from = "grade"
recode = {0 = "well", 1 = "ill", 2 = "ill", 3 = "ill", 4 = "ill"}
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean = clinic(3)
    clean.loc[::10, "urea"] = np.nan
    own = clean.assign(
        urea=(clean.urea * 2.8)
        .round(2)
        .astype(object)
        .fillna(-999)
        .mask(clean.index == 10, "not done"),
        anaemic=clean.anaemic + 1,
        state=(clean.state == "ill") * (1 + clean.index % 4),
    ).rename(columns={"urea": "BUN", "state": "grade"})
    for name, frame in {"a": clinic(0), "b": clinic(1), "clean": clean, "own": own}.items():
        frame.to_csv(f"{name}.csv", index=False)
    Path("map.toml").write_text(MAPPING)


@pytest.mark.usefixtures("files")
def test_a_mapped_file_gives_what_the_clean_one_gives():
    clean = command("simulate", "a.csv", "b.csv", "clean.csv", "--out", "clean").out
    assert (
        command("simulate", "a.csv", "b.csv", "own.csv", "--mapping", "own=map.toml").out == clean
    )
    for name in ("predict", "evaluate"):
        mapped = command(name, "clean", "own.csv", "--mapping", "map.toml")
        assert mapped == command(name, "clean", "clean.csv")
    frame, run = pd.read_csv("own.csv").drop(columns="grade"), rulemeld.load("clean")
    assert run.predict(frame, mapping=tomllib.loads(MAPPING)).equals(run.predict("clean.csv"))


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("simulate a.csv own.csv --mapping onw=map.toml", "Did you mean 'own'?"),
        ("simulate a.csv own.csv --mapping a=map.toml", "a.csv has no column 'BUN'"),
        ("simulate own.csv --mapping a.csv", "a.csv is not a valid"),
        ("simulate a.csv --codebook b.csv", "`rulemeld codebook b.csv` makes one"),
        ("codebook a.csv --out map.toml", "exists already"),
    ],
)
def test_a_mapping_or_codebook_that_does_not_fit_is_refused(line, words):
    assert words in command(*line.split(), code=2).err


def test_a_misspelt_column_of_a_mapping_is_refused_though_new_rows_may_lack_some(caplog):
    new = pd.DataFrame({"urea": np.arange(300) % 20})
    rows = new.assign(urea_2=np.arange(300) % 7, state=new.urea > 9)
    run = rulemeld.simulate(rows, sites=1, meld={"steps": 3})
    for entries in {"uera": {"divide": 2}}, {"urea": {"from": "urae"}}:
        with pytest.raises(rulemeld.InputError, match=r"mapping names\. Did you mean 'urea'"):
            run.predict(new, mapping={"columns": entries})
    caplog.clear()
    lacking = {"urea_2": {"divide": 2}, "state": {"from": "grade"}, "id": {"from": "MRN"}}
    assert run.predict(new, mapping={"columns": lacking}).equals(run.predict(new))
    assert [own.split(": ")[1] for own in caplog.messages] == [
        "has no column 'MRN', which its mapping names, and the rules know no 'id'"
    ]


def test_a_draft_from_a_sample_fits_the_other_sites(tmp_path):
    sample = clinic(7)
    sample.loc[:9, "weight"] = 999
    sample.insert(0, "record", [f"r{number}" for number in range(300)])
    sample.to_csv(tmp_path / "sample.csv", index=False)
    command("codebook", tmp_path / "sample.csv", "--out", tmp_path / "draft.toml")
    columns = tomllib.loads((tmp_path / "draft.toml").read_text())["columns"]
    assert columns["record"] == {"drop": True}
    assert columns["weight"] == {"type": "number", "min": 0, "max": 300, "missing": ["999"]}
    assert columns["state"] == {"categories": {"ill": "ill", "well": "well"}}
    run = with_three_others(clinic(3), codebook=tmp_path / "draft.toml")
    assert run.rules == [rule.replace("=", "is") for rule in TRUTH]


DICTIONARY = """\
"Variable / Field Name","Form Name","Field Type","Field Label","Choices, Calculations, OR Slider Labels","Field Note","Text Validation Type OR Show Slider Number","Text Validation Min","Text Validation Max",Identifier?
record_id,visit,text,Record ID,,,,,,
surname,visit,text,Surname,,,,,,y
intro,visit,descriptive,"Please fill in
all fields",,,,,,
urea,visit,text,<b>Blood urea</b> (mmol/L),,,number_1dp,0,60,
weight,visit,text,Weight,,kg,number,,,
seen,visit,text,Date seen,,,date_ymd,2020-01-01,,
signs,visit,checkbox,Signs,"1, Pallor | 2, Fever, high",,,,,
state,visit,radio,Outcome,"0, well | 1, ill",,,,,
"""  # noqa: E501


def test_a_redcap_dictionary_describes_the_projects_export(tmp_path):
    (tmp_path / "dictionary.csv").write_text(DICTIONARY, encoding="utf-8-sig")
    text = command("codebook", tmp_path / "dictionary.csv", "--label", "state").out
    (tmp_path / "codebook.toml").write_text(text)
    columns = tomllib.loads(text)["columns"]
    assert columns["weight"] == {"display-name": "Weight", "type": "number", "unit": "kg"}
    assert columns["signs___2"]["display-name"] == "Signs: Fever, high"
    frame = clinic(0, 900).rename(columns={"anaemic": "signs___1"}).drop(columns="years")
    frame = frame.assign(
        state=(frame.state == "ill") * 1, record_id=range(900), signs___2=0, visit_complete=2
    )
    run = rulemeld.simulate(frame, codebook=tmp_path / "codebook.toml")
    assert run.rules[0] == "if Signs: Pallor is yes and Blood urea > 9 mmol/L then ill"
    assert warnings_of(run) == "No site has the codebook's column(s) 'seen'."
