import io
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from rulemeld.simulations.sweeps.plan import read_sweep
from rulemeld.simulations.sweeps.results import Result
from rulemeld.simulations.sweeps.tables import Tables

ACCURACY = {"ddt": [0.5, 0.7, 0.9, 0.1], "meld": [0.6, 0.81, 0.99, None]}


@pytest.fixture
def tables():
    Path("s.toml").write_text('[grid]\nstrategy = ["ddt", "meld"]\nseed = [0, 1, 2, 3]')
    sweep, ended = read_sweep(Path("s.toml")), []
    for cell in sweep.cells:
        value = ACCURACY[cell.labels["strategy"]][cell.labels["seed"]]
        outcome = {"error": "=1+1"} if value is None else {"figures": {"accuracy": value}}
        ended.append(("key", cell, Result(release="0", settings={}, **outcome)))
    return Tables(sweep, ended)


def frame(tables, name):
    return pd.read_csv(io.StringIO(tables.as_csv()[name]))


def test_intervals_are_students(tables):
    line = frame(tables, "means.csv").iloc[0]
    assert (line["strategy"], line["seeds"], line["mean"]) == ("ddt", 4, 0.55)
    expected = stats.ttest_1samp(ACCURACY["ddt"], 0).confidence_interval()
    assert (line["low"], line["high"]) == pytest.approx(expected)


def test_differences_pair_the_seeds_that_both_finished(tables):
    line = frame(tables, "differences.csv").set_index(["strategy", "minus"]).loc["meld", "ddt"]
    expected = stats.ttest_rel(ACCURACY["meld"][:3], ACCURACY["ddt"][:3]).confidence_interval()
    assert (line["seeds"], line["mean"]) == (3, 0.1)
    assert (line["low"], line["high"]) == pytest.approx(expected)
    assert tables.as_text().splitlines()[-1].split() == ["meld", "3", "+0.100", "±", "0.025", "*"]


def test_a_failed_cell_has_a_line_whose_error_stays_text(tables):
    last = frame(tables, "results.csv").iloc[-1]
    assert (last["strategy"], last["seed"], last["error"]) == ("meld", 3, "'=1+1")
    assert pd.isna(last["accuracy"])
