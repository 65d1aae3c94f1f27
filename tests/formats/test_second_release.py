"""The files in v2/ were written by release 0.2.0, from invented data. Never make them again.

`ill` is mostly `age > 60 or ward = north`. The samples' private keys were not kept.
"""

from pathlib import Path

import pandas as pd
import pytest

import rulemeld
from rulemeld.settings.loading import load_settings
from tests.command_line import command

SAMPLES = "v2"
NEW = pd.DataFrame({"age": [80, 30, 30], "ward": ["south", "north", "east"], "income": 20})


@pytest.mark.parametrize(
    ("run", "predictions"),
    [
        ("list", ["yes", "yes", "no"]),
        ("bounded", ["yes", "yes", "no"]),
        ("card", ["yes", "yes", "no"]),
        ("card-v2", ["yes", "no", "no"]),
    ],
)
def test_a_run_predicts_and_is_saved_whole(run, predictions):
    opened = rulemeld.load(run)
    assert opened.rules == Path(run, "rules.txt").read_text().splitlines()
    assert opened.predict(NEW).prediction.tolist() == predictions
    opened.save("again")
    assert Path("again/report.html").is_file()
    assert rulemeld.load("again").metrics == opened.metrics


def test_a_run_keeps_its_figures_from_other_sites():
    metrics = rulemeld.load("list").metrics
    assert list(metrics["site_left_out"]["sites"]) == ["ash", "birch", "cedar"]
    (validation,) = metrics["validations"]
    assert validation["metrics"]["rows"] == 150
    again = rulemeld.load("list").evaluate("elm.csv", mapping="mapping.toml")
    assert again["accuracy"] == validation["metrics"]["accuracy"]


def test_a_card_is_reviewed():
    assert rulemeld.load("card").review("edits.txt").rules == rulemeld.load("card-v2").rules


@pytest.mark.parametrize("file", ["codebook.toml", "list/settings.json", "study/settings.toml"])
def test_settings_keep_the_codebook(file):
    columns = load_settings(file).columns
    assert (columns["age"].unit, columns["ward"].categories["north"]) == ("years", "North wing")


def test_a_study_knows_its_sites():
    assert command("study", "status", "study").out.count("not connected") == 4


def test_a_site_knows_what_has_left_and_what_is_spent():
    log = " ".join(command("site", "log", "elm").out.split())
    assert "4.00 is spent, which leaves 0.00" in log and "7 questions answered" in log
    assert "1 113 masked, noise ±3.7" in log
    checked = command("site", "check", "elm").out
    assert "the roster is ash, birch, cedar, elm" in checked and "fits the study" in checked
