import csv
import io
import json
import subprocess
import sys

import pytest

from tests.builders import noisy_task, write_csv
from tests.command_line import command

QUICK = ["--sites", "2", "--set", "meld.steps=5"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "data.csv", noisy_task(400, noise=0))
    files = {
        "empty.csv": "",
        "header.csv": "a,b,y\n",
        "one.csv": "a,y\n1,x\n2,x\n3,x\n",
        "north.csv": "a,b,y\n1,2,p\n3,4,q\n",
        "south.csv": "c,y\n1,p\n3,q\n",
        "words.csv": "a,b,y\nlow,2,p\nhigh,4,q\n",
        "typo.toml": "[net]\ntemprature = 1\n",
        "broken.toml": "rounds = = 3\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)


def test_simulate_show_predict_and_evaluate(tmp_path):
    printed = command("simulate", "data.csv", "--label", "state", *QUICK, "--out", "run").out
    assert "if ward = icu then sick" in printed
    assert printed in command("show", "run").out
    predicted = list(csv.DictReader(io.StringIO(command("predict", "run", "data.csv").out)))
    assert list(predicted[0]) == ["prediction", "probability", "rule"]
    truth = noisy_task(400, noise=0).columns["state"].cells()
    right = sum(row["prediction"] == label for row, label in zip(predicted, truth, strict=True))
    assert (
        json.loads(command("evaluate", "run", "data.csv", "--json").out)["accuracy"]
        == right / 400
        > 0.95
    )
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["strategy"], metrics["sites"], metrics["test"]["rows"]) == ("meld", 2, 85)
    assert metrics["test"]["model_accuracy"] is None


def test_with_no_data_it_runs_on_breast_cancer_and_never_overwrites(tmp_path):
    for _ in range(2):
        assert "diagnosis" in command("simulate", "--strategy", "ddt").out
    assert sorted(p.name for p in (tmp_path / "runs").iterdir()) == [
        "breast-cancer-ddt",
        "breast-cancer-ddt-2",
    ]
    again = ["simulate", "--strategy", "ddt", "--out", "runs/breast-cancer-ddt"]
    assert "--overwrite" in command(*again, code=2).err
    command(*again, "--overwrite")


def test_a_runs_settings_repeat_it():
    first = command("simulate", "data.csv", *QUICK, "--seed", "3", "--out", "a").out
    assert command("simulate", "--config", "a/settings.json", "--out", "b").out == first


def test_compare_lists_strategies_sites_and_the_majority():
    printed = command("compare", "data.csv", *QUICK, "--rounds", "1").out
    assert [line.split("  ")[0] for line in printed.split("\n\n")[0].splitlines()[2:]] == [
        *("meld", "scorecard", "lr-xfl", "fedavg-logic", "ddt", "centralised"),
        *("site-1 alone", "site-2 alone", "mean of the sites alone", "majority class"),
    ]


def test_rows_without_a_label_are_left_out_and_counted(tmp_path):
    with (tmp_path / "data.csv").open("a") as file:
        file.write("50,1,icu,70,\n60,0,east,80,?\n")
    assert "2 row(s) with no label" in command("simulate", "data.csv", *QUICK, "--out", "run").err
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["unlabelled_rows"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("simulate nowhere.csv", "no file or folder nowhere.csv"),
        ("simulate data.csv --label stat", "Did you mean 'state'?"),
        ("simulate data.csv --drop wieght", "Did you mean 'weight'?"),
        ("simulate empty.csv", "empty.csv"),
        ("simulate header.csv", "header.csv has no rows"),
        ("simulate one.csv", "only one class"),
        ("simulate north.csv south.csv", "north has no column 'c'"),
        ("simulate north.csv words.csv", "'a' holds numbers at north but text at words"),
        ("simulate north.csv north.csv", "given twice"),
        ("simulate data.csv --label weight", "not measurements"),
        ("simulate data.csv --config typo.toml", "Did you mean 'net.temperature'?"),
        ("simulate data.csv --config broken.toml", "line 1"),
        ("simulate data.csv --set round=3", "Did you mean 'rounds'?"),
        ("simulate data.csv --strategy lrxfl", "Did you mean 'lr-xfl'?"),
        ("simulate data.csv --partition dirichlet", "dirichlet:ALPHA"),
        ("simulate data.csv --test-fraction 2", "'test-fraction'"),
        ("simulate data.csv --strategy ddt --max-literals 3", "apply to meld"),
        ("simulate data.csv --out data.csv", "is a file"),
        ("show nowhere", "no run folder"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(arguments, message):
    output = command(*arguments.split(), code=2)
    (error,) = (line for line in output.err.splitlines() if line.startswith("Error: "))
    assert message in error
    assert output.out == ""


def test_a_table_run_imports_neither_torch_nor_ray():
    script = """
import sys
from rulemeld.cli.main import main
try:
    main(["simulate", "data.csv", "--rounds", "1", "--sites", "2", "--set", "meld.steps=4"])
finally:
    print(sorted({"torch", "ray", "sklearn", "numpy"} & set(sys.modules)))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines()[-1] == "['numpy']"


@pytest.mark.parametrize(
    ("given", "idle"),
    [
        ("--set lr-xfl.connector=or --set meld.steps=2", "meld does not use 'lr-xfl.connector'."),
        ("--strategy ddt --set ddt.max-depth=2 --set net.epochs=2", "use 'net.epochs'."),
        ("--rounds 1 --set net.epochs=2 --set meld.steps=2", None),
    ],
)
def test_a_key_of_another_strategy_is_named(given, idle):
    said = command("simulate", "iris", "--no-report", *given.split()).err
    assert idle in said if idle else "does not use" not in said
