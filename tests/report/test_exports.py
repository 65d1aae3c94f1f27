"""`rulemeld export`, and rules as SymPy expressions."""

import csv
import io
import json
import shutil
import sqlite3
import subprocess
from dataclasses import replace
from random import Random

import pandas as pd
import pytest
import sympy

import rulemeld
from rulemeld.logic.grammar import quote
from rulemeld.logic.rows import Rows
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.runs.exports import spreadsheet_safe
from rulemeld.runs.forms import lists
from tests.command_line import command
from tests.drawn_rules import DAYS, NAMES, NUMBERS, draw_rules, model_of


def stored(when, then, support):
    precision, interval = (0.75, [0.5, 0.9]) if support else (None, None)
    figures = {"support": support, "precision": precision}
    evidence = {"interval": interval, "probability": 0.7, "rivals": {}, "sites": {"=a": figures}}
    return {"when": when, "then": then, "evidence": figures | evidence}


@pytest.fixture
def model(tmp_path):
    """A `model.json` whose names would be commands in a spreadsheet, in SQL and in LaTeX."""
    classes = ["=1+1", "\\bye 100%"]
    rules = [
        stored([["größe", ">=", 1e-7], ["class", "!=", "a_b"]], classes[0], 20),
        stored([[name, "is missing", None] for name in NAMES], classes[1], 8),
    ]
    features = [{"name": name, "kind": "number"} for name in NAMES if name != "class"]
    features.append({"name": "class", "kind": "category", "values": ["a_b"]})
    content = {
        "classes": classes,
        "majority": classes[0],
        "rules": rules,
        "otherwise": stored([], classes[1], None),
        "class_formulas": False,
        "learner": "entropy",
        "details": {},
        "reading": {},
        "missing_codes": {},
        "vocabulary": {"label": "y", "classes": classes, "features": features, "concepts": []},
    }
    (tmp_path / "model.json").write_text(json.dumps(content))
    return tmp_path / "model.json"


def test_the_rule_table_is_safe_in_a_spreadsheet(model):
    text = command("export", model, "--to", "csv").out
    header, first, _, last = csv.reader(io.StringIO(text))
    assert header[:3] == ["\ufefforder", "rule", "prediction"]
    assert header[-4:-2] == ["support at =a", "precision at =a"]
    assert first[:3] == ["1", "größe >= 1e-07 and class != a_b", "'=1+1"]
    assert first[3:-2] == ["0.7", "20", "0.75", "0.5", "0.9", "20", "0.75"]
    assert last[:-1] == ["3", "otherwise", "\\bye 100%", "0.7", *[""] * 7]


@pytest.mark.parametrize(
    ("text", "safe"),
    [("@SUM(1)", "'@SUM(1)"), (" -x", "' -x"), ("-1.5", "-1.5"), ("a;=1+1;", "a;'=1+1;")],
)
def test_formulas_are_defused(text, safe):
    assert spreadsheet_safe(text) == safe


def test_latex_keeps_names_as_text(model):
    text = command("export", model, "--to", "latex").out
    assert r"größe~$\geq 1 \times 10^{-7}$ $\land$ class~$\neq$~a\_b & =1+1 & 20 & 0.75" in text
    assert r"\emph{otherwise} & \textbackslash{}bye 100\% & -- & --" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(model):
    table = command("export", model, "--to", "latex").out
    page = f"\\documentclass{{article}}\\usepackage{{longtable}}\\begin{{document}}\n{table}"
    (model.parent / "page.tex").write_text(page + "\\end{document}", encoding="utf-8")
    arguments = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    done = subprocess.run(arguments, cwd=model.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--to", "sqll"], "Did you mean 'sql'"),
        (["--to", "csv", "--table", "t"], "need --to sql"),
        (["--to", "sql", "--table", ""], "not a table's name"),
    ],
)
def test_wrong_flags(model, flags, message):
    assert message in command("export", model, *flags, code=2).err


@pytest.mark.parametrize(
    ("path", "label", "reading"),
    [
        ("heart/va.csv", "disease", {"dtype": str}),
        ("tables/bank.csv", "y", {"sep": ";"}),
    ],
)
def test_sql_on_a_public_table_gives_the_answers_of_predict(
    real_data, tmp_path, path, label, reading
):
    data, connection = real_data / path, sqlite3.connect(":memory:")
    rulemeld.simulate(
        data, label=label, strategy="ddt", ddt={"max_depth": 6}, sites=2, out=tmp_path, report=False
    )
    pd.read_csv(data, **reading).to_sql("new rows", connection)
    query = command("export", tmp_path, "--to", "sql", "--table", "new rows").out
    predicted = pd.read_csv(io.StringIO(command("predict", tmp_path, data).out))["prediction"]
    assert [answer for (answer,) in connection.execute(query)] == predicted.tolist()
    assert predicted.nunique() == 2


def test_sympy_expressions_are_true_where_their_class_is_predicted():
    for seed in range(25):
        random = Random(seed)
        rules, drawn = draw_rules(random)
        features = tuple(replace(feature, has_missing=True) for feature in drawn.features)
        expressions = lists.expressions(
            model_of(rules, Vocabulary("y", drawn.classes, features, ()))
        )
        for _ in range(4):
            columns, values = {}, {}
            for feature in features:
                cell = random.choice([*(feature.values or NUMBERS + DAYS), None])
                is_text = feature.kind == "category"
                columns[feature.name] = (
                    Column.of_text([cell]) if is_text else Column.of_numbers([cell])
                )
                values |= symbol_values(feature, cell)
            predicted = drawn.classes[rules.predict(Rows(Table("", columns)))[0]]
            assert [name for name, e in expressions.items() if e.xreplace(values)] == [predicted]


def symbol_values(feature, cell):
    name = quote(feature.name)
    values = {f"{name} is missing": cell is None}
    if feature.kind == "category":
        values |= {f"{name} = {quote(value)}": value == cell for value in feature.values}
    else:
        values[feature.name] = cell or 0
    return {sympy.Symbol(key): sympy.S(value) for key, value in values.items()}


def test_a_run_gives_its_sympy_expressions(model):
    expressions = rulemeld.load(model).to_sympy()
    size, category = sympy.Symbol("größe"), sympy.Symbol("class = a_b")
    assert expressions["=1+1"] == (size >= 1e-7) & ~category
