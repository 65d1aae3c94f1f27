import ast
import os
import re
import sqlite3
import subprocess
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from flwr.app import Context, RecordDict

import rulemeld
from rulemeld.runtime.local_grid import LocalGrid

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(script, folder, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_hospitals(real_data, tmp_path):
    printed = python("hospitals.py", tmp_path, RULEMELD_DATA=str(real_data))
    assert len(re.findall(r"\n  \w+ +[\d.]+ -> [\d.]+", printed)) == 4
    folder = tmp_path / "runs" / "hospitals" / "final"
    final = rulemeld.load(folder)
    assert final.rules[0] == "if cp = 4 and exang = 1 then yes"
    assert not re.search(r"\bca\b", " ".join(final.rules))
    assert final.metrics["test"]["accuracy"] > final.metrics["test"]["majority_accuracy"] + 0.15
    assert (folder / "report.html").exists()
    patients, database = real_data / "heart" / "va.csv", sqlite3.connect(":memory:")
    pd.read_csv(patients, na_values="?").to_sql("patients", database)
    answers = pd.read_sql((folder / "rules.sql").read_text(), database)
    assert list(answers.prediction) == list(final.predict(patients).prediction)


def test_custom_learner(tmp_path):
    printed = python("custom_learner.py", tmp_path)
    figures = dict(re.findall(r"\n  ((?:model )?accuracy) +([\d.]+)", printed))
    assert float(figures["accuracy"]) > 0.88  # the majority class has 0.63
    assert float(figures["model accuracy"]) > 0.88


def test_custom_strategy(tmp_path):
    printed = python("custom_strategy.py", tmp_path)
    assert len(re.findall(r"if .* then malignant", printed)) == 1
    assert float(re.findall(r"\n  accuracy +([\d.]+)", printed)[0]) > 0.88


def test_own_weighting_on_ray(tmp_path):
    assert len((EXAMPLES / "own_weighting.py").read_text().splitlines()) <= 60
    printed = python("own_weighting.py", tmp_path, "--only", "seed=0", "--workers", "2")
    out = tmp_path / "runs/own-weighting"
    at_80 = pd.read_csv(out / "results.csv").query("`noisy-sites` == 0.8").set_index("strategy")
    assert set(at_80.index) == {"by loss", "FedMedian", "lr-xfl", "fedavg-logic", "ddt"}
    assert at_80.noisy_weight["by loss"] < 0.2 and at_80.noisy_weight["fedavg-logic"] == 0.8
    assert at_80.model_accuracy["by loss"] > at_80.model_accuracy["fedavg-logic"]
    assert "Each less lr-xfl" in printed
    plots = {"model_accuracy", "model_accuracy_by_round", "noisy_weight_by_round"}
    assert plots < {file.stem for file in out.glob("plots/*.svg")}
    sites = pd.read_csv(out / "sites.csv").query("strategy == 'lr-xfl' and `noisy-sites` == 0.4")
    assert (len(sites), sites.noisy.sum()) == (25, 10)


def test_flower_app(tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLES / "flower_app" / "pyproject.toml").read_text())
    app = project["tool"]["flwr"]["app"]
    monkeypatch.syspath_prepend(EXAMPLES / "flower_app")
    server, client = (resolve_name(app["components"][k]) for k in ("serverapp", "clientapp"))
    config = app["config"] | {"out": str(tmp_path / "run")}
    nodes = [{"partition-id": index, "num-partitions": 3} for index in range(3)]
    server(LocalGrid(client, nodes, config), Context(1, 0, {}, RecordDict(), config))
    run = rulemeld.load(tmp_path / "run")
    assert list(run.history["site_rows"]) == ["clinic-1", "clinic-2", "clinic-3"]
    assert len(run.history["rounds"]) == 2
    assert 0 < run.metrics["literals"] <= 6
    assert run.metrics["test"]["accuracy"] > 0.88
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.py")), ids=lambda path: path.name)
def test_only_public_names_are_used(path):
    source = path.read_text()
    nodes = list(ast.walk(ast.parse(source)))
    assert not [n for n in nodes if isinstance(n, ast.ImportFrom) and "rulemeld" in n.module]
    assert not [n for n in nodes if isinstance(n, ast.Attribute) and n.attr.startswith("_")]
    assert set(re.findall(r"\brulemeld\.(\w+)", source)) <= set(rulemeld.__all__)
