"""What every strategy must do."""

import numpy as np
import pandas as pd
import pytest

import rulemeld
from rulemeld.data.conform import conform
from rulemeld.logic.rows import Rows
from rulemeld.strategies import STRATEGIES
from tests.builders import noisy_task, table, truth_table
from tests.drawn_rules import parse_rules

# A scorecard's counterparts of these have a file of their own.
for_lists = pytest.mark.parametrize(
    "simulate", [name for name in STRATEGIES if name != "scorecard"], indirect=True
)


@pytest.fixture(params=STRATEGIES)
def simulate(request):
    def run(data, **settings):
        quick = {"meld": {"steps": 7}} if request.param in ("meld", "scorecard") else {"rounds": 4}
        return rulemeld.simulate(data, strategy=request.param, **quick, **settings)

    return run


def test_it_beats_the_majority_and_repeats_itself(simulate):
    run = simulate(noisy_task(800), sites=4)
    assert run.metrics["test"]["accuracy"] > run.metrics["test"]["majority_accuracy"] + 0.1
    again = simulate(noisy_task(800), sites=4)
    assert (again.rules, again.metrics) == (run.rules, run.metrics)


@for_lists
def test_its_figures_are_those_of_its_predictions(simulate):
    test = noisy_task(300, seed=1)
    run = simulate(noisy_task(500), test_data=test, sites=3)
    predicted = run.predict(test)
    figures = run.metrics["test"]
    assert figures["accuracy"] == (predicted.prediction == test.columns["state"].cells()).mean()
    assert figures["coverage"] == pytest.approx((predicted.rule != "otherwise").mean())
    assert run.evaluate(test)["rule_accuracy"] == figures["rule_accuracy"]


@for_lists
def test_printed_rules_read_back_and_predict_alike_on_rare_labels(simulate):
    x = np.random.default_rng(0).permutation(400) / 4
    data = table(x=x, z=np.arange(400) % 3, y=np.where(x < 2.5, 7, 3))
    run = simulate(data, sites=2)
    vocabulary = run._model.vocabulary
    positions = parse_rules("\n".join(run.rules), vocabulary).predict(
        Rows(conform(data, vocabulary.features))
    )
    assert run.predict(data).prediction.tolist() == [(3, 7)[position] for position in positions]


@for_lists
def test_every_class_can_be_predicted_though_sites_lack_some(simulate):
    def site(*classes):
        return table(colour=[f"colour {c}" for c in classes] * 30, y=list(classes) * 30)

    sites = {
        "north": site("a", "b"),
        "south": site("b", "c"),
        "east": site("c"),
        "west": site(*"abc"),
    }
    run = simulate(sites, seed=1)
    assert run.predict(site(*"abc")).prediction.tolist()[:3] == ["a", "b", "c"]


@for_lists
def test_each_of_sixteen_rows_gets_a_printed_reason(simulate):
    columns = truth_table("abcd")
    data = table(**columns, y=columns["a"] * columns["b"])
    run = simulate(data, sites=2, test_fraction=0)
    printed = {rule.removeprefix("if ").split(" then ")[0] for rule in run.rules[:-1]}
    assert set(run.predict(data).rule) <= {*printed, "otherwise"}
    assert run.metrics["test"]["rows"] == 0
    assert run.metrics["train"]["accuracy"] == 1


def test_an_unseen_category_or_an_empty_cell_is_no_obstacle(simulate):
    run = simulate(noisy_task(600, noise=0), sites=2)
    new = pd.DataFrame(
        {"age": [30, None], "smoker": 0, "ward": "moon", "weight": None}, index=[9, 4]
    )
    predicted = run.predict(new)
    assert predicted.index.tolist() == [9, 4]
    assert not predicted.rule.str.contains("ward = ").any()


def test_a_saved_run_loads_whole(simulate, tmp_path):
    data = noisy_task(300)
    run = simulate(data, sites=2, out=tmp_path / "run", report=False)
    loaded = rulemeld.load(tmp_path / "run")
    assert (loaded.rules, loaded.metrics, loaded.history) == (run.rules, run.metrics, run.history)
    assert loaded.evaluate(data) == run.evaluate(data)
    assert rulemeld.load(tmp_path / "run" / "model.json").predict(data).equals(run.predict(data))


def test_rows_that_fail_a_test_on_a_column_with_gaps_get_their_class(simulate):
    flag = [1] * 13 + [0] * 6 + [None]
    data = table(x=flag * 20, y=["yes" if cell else "no" for cell in flag] * 20)
    assert simulate(data, sites=2).predict(table(x=[1, 0])).prediction.tolist() == ["yes", "no"]
