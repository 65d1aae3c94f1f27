import numpy as np
import pytest

import rulemeld
from rulemeld.data.sources import BUILT_IN
from tests.builders import noisy_task, table, truth_table


def lr_xfl(data, **settings):
    return rulemeld.simulate(data, strategy="lr-xfl", **settings)


@pytest.mark.parametrize("seed", range(10))
def test_even_and_odd_are_exact_and_joined_by_or(seed):
    run = lr_xfl(BUILT_IN["even-odd"](), seed=seed)
    assert run.metrics["test"]["rule_accuracy"] == run.metrics["test"]["accuracy"] == 1
    (kept,) = (played for played in run.history["rounds"] if played["kept"])
    assert [choice["connector"] for choice in kept["classes"].values()] == ["or", "or"]


def test_xor_beside_constant_columns():
    columns = {name: np.tile(values, 100) for name, values in truth_table("ab").items()}
    constants = {f"k{number}": np.zeros(400) for number in range(100)}
    run = lr_xfl(table(**columns, **constants, y=columns["a"] != columns["b"]))
    assert {"if a = 0 and b = 1 then 1", "if a = 1 and b = 0 then 1"} <= set(run.rules)
    assert run.metrics["test"]["accuracy"] == 1


def test_when_every_site_fails_the_gate_rows_weigh_and_a_warning_says_why():
    sites = {"big": noisy_task(300, noise=0.3), "small": noisy_task(100, seed=1, noise=0.3)}
    run = lr_xfl(sites, rounds=2, test_fraction=0, lr_xfl={"gate_accuracy": 0.999})
    played = run.history["rounds"][-1]
    assert (played["by_row_count"], played["weights"]) == (True, {"big": 0.75, "small": 0.25})
    assert all(np.isfinite(array).all() for array in run._record.weights.values())
    assert any("Every site failed the accuracy gate" in w for w in run.history["warnings"])
    assert len(run.rules) == 1


@pytest.mark.parametrize("validation_fraction", [0.1, 0])
def test_it_stops_at_the_target(validation_fraction):
    target = {"target_accuracy": 0.8}
    run = lr_xfl(noisy_task(900), rounds=30, validation_fraction=validation_fraction, lr_xfl=target)
    *earlier, last = (played["validation_accuracy"] for played in run.history["rounds"])
    assert max(earlier, default=0) < 0.8 <= last
    assert len(earlier) < 29


def test_the_sites_can_score_in_place_of_a_server_table():
    run = lr_xfl(noisy_task(900), validation_fraction=0, rounds=4)
    assert sum(run.history["site_rows"].values()) == 900 - run.metrics["test"]["rows"]
    assert run.metrics["test"]["accuracy"] > 0.75


def test_forcing_or_learns_a_disjunction_that_and_cannot():
    columns = {name: np.tile(values, 60) for name, values in truth_table("abcd").items()}
    a, b, c, d = columns.values()
    data = table(**columns, y=(a * b + c * d) > 0)
    scores = {
        connector: lr_xfl(data, lr_xfl={"connector": connector}).metrics["test"]["rule_accuracy"]
        for connector in ("and", "or")
    }
    assert scores["and"] < scores["or"] == 1


def test_the_paper_figures_on_v_dem(real_data):
    figures = lr_xfl(real_data / "vdem/vdem_paper14.csv").metrics["test"]
    assert min(figures["model_accuracy"], figures["rule_accuracy"]) > 0.9
    assert figures["rule_fidelity"] > 0.95
