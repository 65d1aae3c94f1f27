"""A user's weighting and aggregator, and the sampling of sites."""

from math import inf, nan

import numpy as np
import pytest
from flwr.serverapp import strategy as flower

import rulemeld
from rulemeld.errors import InputError, RunError
from rulemeld.strategies.hooks import _in_proportion
from tests.api.test_flower import OPEN, SITES, Tapped, make, saved  # noqa: F401
from tests.builders import noisy_task
from tests.deployment.sites import Killed, Link, kill, learn, make_sites, same_result

TASK = noisy_task(600)


def simulate(**given):
    return rulemeld.simulate(TASK, **{"strategy": "lr-xfl", "sites": 5, "rounds": 2} | given)


def eq_5(updates):
    return {u.site: u.selected / max(sum(u.selected for u in updates), 1) for u in updates}


def alike(updates):
    return {update.site: 7.5 for update in updates}


def test_eq_5_as_a_hook_is_exactly_the_built_in_one():
    hooked, plain = simulate(weighting=eq_5, rounds=4), simulate(rounds=4)
    assert same_result(hooked._record, plain._record)
    assert hooked.history == plain.history


def test_an_equal_weighting_loses_to_eq_5_among_shuffled_sites(real_data):
    def accuracy(**hook):
        given = {"strategy": "lr-xfl", "noisy_sites": 0.8, **hook}
        runs = (
            rulemeld.simulate(real_data / "vdem/vdem_paper14.csv", seed=s, **given) for s in (0, 1)
        )
        return np.mean([run.metrics["test"]["model_accuracy"] for run in runs])

    assert accuracy(weighting=alike) < accuracy() - 0.03


@pytest.mark.parametrize("network", [OPEN, {}])
def test_a_weighting_sees_the_round_and_sets_the_average(make, saved, network):  # noqa: F811
    seen = []

    def by_name(updates):
        seen.extend(updates)
        return dict(zip(SITES, [0.1, 0.3, 0], strict=True))

    run = make(weighting=by_name, rounds=1, **network).start(Tapped()).run
    assert saved() == [3, 9, 0]
    assert list(run.history["rounds"][0]["weights"].values()) == [0.25, 0.75, 0]
    assert (seen[1].site, seen[1].rows, [*seen[1].rules.values()]) == (
        "birch",
        4,
        ["b = 0", "b = 1"],
    )
    if network:
        assert seen[1].weights["w"].tolist() == [0, 12, 0]
    else:
        with pytest.raises(InputError, match=r"In round 1, the weighting .* under secure sums"):
            make(weighting=lambda updates: updates[0].weights).start(Tapped())


def test_proportions_are_exact_where_they_are_simple():
    assert _in_proportion([1 / 7, 2 / 7, 4 / 7, 0]) == [1, 2, 4, 0]
    assert _in_proportion([1e300, 1e300 / np.pi]) == [2**20, round(2**20 / np.pi)]
    assert _in_proportion([0, 0]) == [0, 0]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda good: 1 / 0, r"failed with ZeroDivisionError.* line \d+ of test_hooks.py"),
        (lambda good: good | {"site-2": -1}, "gave site-2 -1"),
        (lambda good: good | {"site-2": nan}, "gave site-2 nan"),
        (lambda good: good | {"site-2": inf}, "gave site-2 inf"),
        (lambda good: good | {"site-2": "3"}, "gave site-2 a value of type str"),
        (lambda good: good | {"site-2": np.array(3.0)}, "gave site-2 a value of type ndarray"),
        (lambda good: good | {"site-2": 10**400}, "gave site-2 1000"),
        (lambda good: good | {"elm": 1}, "named 'elm'"),
        (lambda good: {"site-1": 1}, "gave site-2 no number"),
        (lambda good: [*good.values()], "returned .* not a dict"),
    ],
)
def test_a_faulty_weighting_is_named_with_its_round(wrong, message):
    calls = []

    def mine(updates):
        calls.append(alike(updates))
        return wrong(calls[-1]) if len(calls) == 2 else calls[-1]

    with pytest.raises(InputError, match=f"In round 2, the weighting <mine> {message}"):
        simulate(weighting=mine, net={"epochs": 1})


@pytest.mark.parametrize("aggregator", [flower.FedMedian(), "FedMedian"])
def test_fedmedian_saves_numpys_median_of_the_uploads(aggregator):
    uploads = []

    def watch(updates):
        uploads[:] = [update.weights for update in updates]
        return alike(updates)

    run = simulate(aggregator=aggregator, weighting=watch, lr_xfl={"keep_round": "last"})
    for name, array in run._record.weights.items():
        np.testing.assert_array_equal(array, np.median([own[name] for own in uploads], axis=0))
    assert run.learning_curves("sites")["weight"].isna().all()  # a median has no such weights
    assert run.metrics["literals"] > 0


@pytest.mark.parametrize(
    "aggregator", [flower.Krum(1.0), flower.FedTrimmedAvg(), flower.FedAdam(), flower.QFedAvg(0.1)]
)
def test_other_stock_strategies_change_the_net(aggregator):
    found, plain = (simulate(aggregator=a, rounds=1) for a in (aggregator, flower.FedAvg()))
    assert not np.allclose(found._record.weights["weight"], plain._record.weights["weight"])


def test_a_stock_aggregators_momentum_does_not_reach_the_next_run():
    adam = flower.FedAdam()
    first, second = (simulate(aggregator=adam, net={"epochs": 2}) for _ in range(2))
    assert same_result(first._record, second._record)


def test_an_aggregator_that_skips_its_rounds_leaves_a_warning():
    run = simulate(aggregator=flower.Bulyan(num_malicious_nodes=1), net={"epochs": 2})  # needs 7
    assert sum("<Bulyan> gave no weights for 5" in text for text in run.history["warnings"]) == 1


def test_under_secure_sums_only_an_aggregator_of_the_mean_runs(make, saved):  # noqa: F811
    with pytest.raises(InputError, match=r"<FedMedian> needs each site's weights.*secure sums"):
        make(aggregator=flower.FedMedian()).start(Tapped())
    make(aggregator=flower.FedAvg(), **OPEN).start(Tapped())
    in_the_open = saved()
    make(aggregator=flower.FedAvg()).start(Tapped())
    assert saved() == pytest.approx(in_the_open, abs=1e-5) and min(in_the_open) > 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"weighting": alike, "strategy": "fedavg-logic"}, "replaces Eq. 5"),
        ({"aggregator": "FedMedian", "strategy": "ddt"}, "does not train"),
        ({"weighting": alike, "strategy": "meld", "rounds": None}, "meld has none"),
        ({"fraction_train": 0.5, "strategy": "meld", "rounds": None}, "meld has none"),
        ({"weighting": "alike"}, "package.module:name"),
        ({"aggregator": "FedMedan"}, "Did you mean 'FedMedian'"),
        ({"aggregator": [1]}, "not a strategy of flwr"),
        ({"aggregator": flower.FedMedian(fraction_train=0.5)}, "its own fraction_train"),
        ({"aggregator": flower.FedProx(proximal_mu=1)}, "round 1.*'proximal-mu'"),
        ({"strategy": rulemeld.FlowerStrategy}, "as `weighting`"),
        ({"weighting": alike, "engine": "flower"}, "the weighting given by name"),
        ({"fraction_train": 0.4, "network": {"quorum": 3}}, "asks 2 of 5.*quorum is 3"),
        ({"fraction_train": 0.4, "network": {"secure_sums": True}}, "secure sums need 3"),
    ],
)
def test_what_would_not_be_heeded_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        simulate(**given)


def test_a_hook_without_a_strategy_means_lr_xfl():
    assert rulemeld.simulate(TASK, weighting=alike, rounds=1).metrics["strategy"] == "lr-xfl"


def asked(run):
    return [sorted(played["weights"]) for played in run.history["rounds"]]


def test_each_round_asks_a_seeded_sample():
    given = {"sites": 10, "fraction_train": 0.2, "rounds": 4, "net": {"epochs": 2}}
    run = simulate(**given)
    assert [len(sites) for sites in asked(run)] == [2] * 4
    assert len({tuple(sites) for sites in asked(run)}) > 1
    assert asked(simulate(**given)) == asked(run) != asked(simulate(seed=1, **given))
    assert len(run.metrics["site_tests"]) == 10
    assert not [text for text in run.history["warnings"] if "without" in text]


def test_the_quorum_counts_the_sites_that_were_asked(tmp_path):
    configs = make_sites(tmp_path, "abcdefgh")
    given = {"strategy": "lr-xfl", "rounds": 1, "fraction_train": 0.5}
    drawn = sorted(learn(Link(configs), **given).history.rounds[0].weights)

    class Faltering(Link):
        def push_messages(self, messages):
            is_round = messages and messages[0].metadata.message_type == "train"
            self.silent = set(drawn[: self.absent] if is_round else ())
            return super().push_messages(messages)

    given["network"] = {"timeout": 0.3, "quorum": 2}
    Faltering.absent = 2
    assert sorted(learn(Faltering(configs), **given).history.rounds[0].weights) == drawn[2:]
    Faltering.absent = 3
    with pytest.raises(RunError, match=r"Only 1 of 4 sites .* the quorum is 2"):
        learn(Faltering(configs), **given)


def test_a_sampled_run_resumes_to_the_same_curves(tmp_path):
    configs = make_sites(tmp_path)
    given = {"strategy": "lr-xfl", "rounds": 3, "fraction_train": 0.5}
    whole = learn(link := Link(configs), **given)
    with pytest.raises(Killed):
        learn(Link(configs, {link.trips - 8: kill}), out=str(tmp_path / "run"), **given)
    resumed = learn(Link(configs), out=str(tmp_path / "run"), resume=True, **given)
    assert resumed.history.rounds == whole.history.rounds
