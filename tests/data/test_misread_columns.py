"""From a file to its rule: reading merges nothing that was kept apart, and drops nothing."""

import numpy as np
import pandas as pd
import pytest

import rulemeld
from rulemeld.logic.grammar import format_condition
from tests.command_line import command
from tests.drawn_rules import parse_rules

STEP = np.arange(240) % 12
GRADES = ["absent", "trace", "mild", "marked", "severe", "grave"]


def learn(folder, frame, suffix="csv", **settings):
    path = folder / f"rows.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    settings = {"sites": 2, "test_fraction": 0, "meld": {"steps": 3}} | settings
    return rulemeld.simulate(path, **settings), path


def cycle(*cells):
    return np.array(cells)[STEP % len(cells)]


@pytest.mark.parametrize(
    ("cells", "is_ill", "condition"),
    [
        (cycle("8.2", "8.20", "9.1"), STEP % 3 == 1, "x = 8.20"),
        (cycle("2,3", "2,30", "1", "4,5"), STEP % 4 == 0, 'x = "2,3"'),
        (cycle("bb", "Bb", "BB"), STEP % 3 == 0, "x = bb"),
        (cycle("High", "HIGH", "high", "low", "mid", "mid"), STEP % 6 < 3, "x = High"),
        ([f"{2015 + n // 2}-{1 + n % 2 * 6:02}" for n in STEP], STEP > 7, "x > 2018-"),
        ([f"1-Mar-{30 + 6 * n}" for n in STEP], STEP > 4, "x > 195"),
        ([f"{n + 4}:30" for n in STEP], STEP > 4, "x > 08:30"),
        (pd.to_timedelta(STEP * 12, "h").astype(str), STEP > 4, "x > 2 days 00:00"),
        ([">89" if n > 9 else 40 + 5 * n for n in STEP], STEP > 7, "x > 75"),
        ([*range(31, 61), *[">60"] * 10] * 6, np.arange(240) % 40 > 29, "x > 60"),
        (10.0 ** (-200 + 10 * STEP), STEP > 5, "x > 1e-150"),
        ([f"-{n + 1}e50" for n in STEP], STEP < 4, "x > -5e+50"),
        (3.3e15 + STEP, STEP > 7, "x > 3300000000000007"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_one_condition_tells_the_classes_apart(tmp_path, cells, is_ill, condition):
    frame = pd.DataFrame({"x": cells, "y": np.where(is_ill, "ill", "well")})
    run, path = learn(tmp_path, frame)
    model = run._model
    ((learned,),) = model.form.clauses
    forms = [format_condition(own, model.vocabulary) for own in (learned, learned.negated())]
    assert any(form.startswith(condition) for form in forms), forms
    assert parse_rules("\n".join(run.rules), model.vocabulary) == model.form
    assert run.predict(path)["prediction"].tolist() == frame.y.tolist()


@pytest.mark.parametrize(
    "classes", [("None", "Mild", "Severe"), ("1.1", "1.10", "2"), ("aa", "Aa", "AA")]
)
def test_classes_stay_as_they_were_recorded(tmp_path, classes):
    run, path = learn(tmp_path, pd.DataFrame({"x": STEP % 3, "y": cycle(*classes)}))
    assert run.predict(path)["prediction"].tolist() == cycle(*classes).tolist()
    figures = run.evaluate(path)
    assert (figures["rows"], figures["accuracy"]) == (240, 1)


def test_case_that_differs_by_site_is_folded():
    rows = pd.DataFrame({"sex": cycle("M", "F"), "y": cycle("P", "Q")})
    run = rulemeld.simulate([rows, rows.map(str.lower)], strategy="ddt")
    assert (len(run.classes), len(run._model.vocabulary.by_name["sex"].values)) == (2, 2)


def test_declared_categories_keep_their_order_and_their_kind(tmp_path):
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical(cycle(*GRADES), GRADES, ordered=True),
            "ward": pd.Categorical(np.arange(240) // 20),
            "y": np.where(STEP % 6 > 2, "ill", "well"),
        }
    )
    run, _ = learn(tmp_path, frame, "parquet")
    assert run.rules[0] in ("if grade >= marked then ill", "if grade <= mild then well")
    assert run._model.vocabulary.by_name["ward"].kind == "category"
    new = pd.DataFrame({"grade": ["Severe", "trace"]})
    assert run.predict(new)["prediction"].tolist() == ["ill", "well"]


def test_two_numbers_in_a_cell_must_be_split_or_dropped(tmp_path):
    frame = pd.DataFrame(
        {"bp": [f"{100 + n % 70}/80" for n in range(240)], "x": STEP, "y": STEP > 5}
    )
    with pytest.raises(rulemeld.InputError, match=r"'bp' holds two numbers.*Split it"):
        learn(tmp_path, frame)
    assert learn(tmp_path, frame, drop=["bp"])[0].metrics["literals"] == 1


def test_a_surveys_questions_are_no_class_and_a_lone_class_is_named(tmp_path):
    answers = pd.DataFrame({"q1": cycle("often", "never"), "y": cycle("ill", "well")})
    questions = pd.DataFrame(
        {"q1": ["Do you run?", '{"ImportId":"Q1"}'], "y": ["Are you ill?", '{"ImportId":"Q2"}']}
    )
    run, _ = learn(tmp_path, pd.concat([questions, answers]))
    assert run.classes == ("ill", "well")
    assert "left out line 2, a second header" in run.history["warnings"][0]
    answers.loc[9, "y"] = "wel"
    assert "single row has the class 'wel'" in str(learn(tmp_path, answers)[0].history["warnings"])


def test_labels_on_rows_of_their_own_are_explained(tmp_path):
    lines = [f"{n},{n % 9},{n % 4},\n{n},,,{'ab'[n % 2]}" for n in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["patient_id,u,v,y", *lines]))
    error = command("simulate", tmp_path / "t.csv", code=2).err
    assert "rows with a label hold no values of 'u', 'v'" in error
    assert "'patient_id' repeats" in error


def test_a_drafted_codebook_says_how_the_samples_dates_are_written(tmp_path):
    frame = pd.DataFrame(
        {"seen": [f"{2 * n + 3}/05/2024" for n in STEP], "at": cycle("8:00", "9:15"), "y": STEP > 5}
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    command("codebook", tmp_path / "t.csv", "--out", tmp_path / "book.toml")
    run, _ = learn(tmp_path, frame, codebook=tmp_path / "book.toml")
    assert "2024-05-1" in run.rules[0]


def test_codes_that_are_stored_as_numbers_match_unless_they_have_merged(tmp_path):
    frame = pd.DataFrame({"a": cycle("07", "08"), "b": cycle("1.1", "1.10", "2"), "y": STEP % 2})
    run, path = learn(tmp_path, frame)
    assert run.predict(pd.read_csv(path))["prediction"].tolist() == frame.y.tolist()
    run, path = learn(tmp_path, frame.assign(y=STEP % 3 == 0))
    with pytest.raises(rulemeld.InputError, match=r"cannot tell its categories '1\.1' and '1\.10'"):
        run.predict(pd.read_csv(path))
