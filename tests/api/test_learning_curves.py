"""What each round leaves behind, as DataFrames and in Flower's records."""

import numpy as np
import pytest

import rulemeld
from rulemeld.logic.metrics import cross_entropy
from rulemeld.simulations.sweeps.page import _plot
from rulemeld.simulations.sweeps.tables import Estimate
from tests.api.test_flower import OPEN, Tapped, make  # noqa: F401
from tests.builders import noisy_task
from tests.deployment.sites import Link, learn, make_sites, write_policy


@pytest.fixture(scope="module")
def run():
    return rulemeld.simulate(
        noisy_task(1500), strategy="lr-xfl", sites=4, rounds=3, noisy_sites=0.5
    )


def test_the_three_tables_agree_with_each_other(run):
    rounds, sites, rules = (run.learning_curves(by) for by in ("rounds", "sites", "rules"))
    assert list(rounds["round"]) == [1, 2, 3] and rounds.notna().all().all()
    assert sites.groupby("round")["noisy"].sum().tolist() == [2, 2, 2]
    assert sites[sites.noisy].train_loss.min() > sites[~sites.noisy].train_loss.max()
    selected = rules.groupby(["round", "site"])["selected"].sum()
    eq_5 = (selected / selected.groupby("round").transform("sum")).to_dict()
    for line in sites.itertuples():
        assert line.weight == pytest.approx(eq_5.get((line.round, line.site), 0))
    assert list(rounds.noisy_weight) == list(sites[sites.noisy].groupby("round").weight.sum())
    conflicts = (rules.diagonality > 0.9) | (rules.exclusivity > 0.8)
    assert list(rules.ballot) == np.where(conflicts, "or", "and").tolist()
    parameters = sum(array.size for array in run._record.weights.values())
    assert rounds.bytes_sent.between(4 * 4 * parameters, 4 * (4 * parameters + 3000)).all()


def test_without_a_server_table_the_curves_end_at_the_runs_own_figures():
    given = {"strategy": "lr-xfl", "rounds": 2, "lr_xfl": {"keep_round": "last"}}
    run = rulemeld.simulate(table := noisy_task(400), sites=3, test_fraction=0, **given)
    last, scored = run.learning_curves().iloc[-1], run.evaluate(table)
    for figure in ("model_accuracy", "accuracy", "rule_accuracy", "rule_fidelity"):
        assert last[figure] == pytest.approx(scored[figure])


def test_flowers_result_holds_them_too(make):  # noqa: F811
    result = make(**OPEN).start(Tapped())
    trained, scored = result.train_metrics_clientapp[2], result.evaluate_metrics_clientapp[2]
    record = result.run.history["rounds"][1]
    assert (trained["sites"], trained["bytes_sent"]) == (3, record["bytes_sent"])
    assert trained["birch/weight"] == record["weights"]["birch"]
    assert trained[f"birch/{result.run.classes[1]}/diagonality"] == 1
    assert (scored["accuracy"], scored["rule_fidelity"]) == (
        record["validation_accuracy"],
        record["rule_fidelity"],
    )


def test_a_site_that_gives_no_evidence_keeps_its_loss_and_its_measures(tmp_path):
    configs = make_sites(tmp_path)
    write_policy(tmp_path / "ash", "site-evidence = false")
    sites = learn(Link(configs), strategy="lr-xfl", rounds=1).history.rounds[0].sites
    assert (sites["ash"].loss, sites["ash"].rules["yes"].diagonality) == (None, None)
    assert sites["elm"].loss > 0 and sites["elm"].rules["yes"].diagonality > 0


def test_the_loss_is_the_cross_entropy():
    logits = np.log([[1.0, 3.0], [1.0, 1.0]])
    assert cross_entropy(logits, np.array([1, 0])) == pytest.approx(-np.log(3 / 4 * 1 / 2) / 2)


def test_a_figure_that_was_never_measured_is_still_a_column_of_numbers():
    trees = rulemeld.simulate(noisy_task(200), strategy="ddt", sites=2)
    for by in ("rounds", "sites"):
        assert np.isnan(trees.learning_curves(by)["train_loss"]).all()


def test_a_plots_legend_names_only_what_it_draws():
    means = {("median", 1): {}, ("mean", 1): {"noisy_weight": Estimate.of([0.5])}}
    axes = "strategy", "round"
    svg = _plot("", "noisy_weight", means, axes, "strategy", ["median", "mean"], "round")
    assert b"<!-- mean -->" in svg and b"median" not in svg
