"""FlowerStrategy in the hands of a user's ServerApp."""

import json

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp.strategy import FedAvg
from safetensors.numpy import load_file

import rulemeld
from rulemeld.runs.report.page import render
from rulemeld.runtime.local_grid import LocalGrid
from tests.strategies.test_equations import CLIENTS, OneConcept

SITES = list(CLIENTS)
OPEN = {"network": {"secure_sums": False}}


class Watched(OneConcept):
    """The three clients train the weights [12, 0, 0], [0, 12, 0] and [0, 0, 12]."""

    def __init__(self):
        self.started_from = []

    def train(self, weights, inputs, labels, rng):
        self.started_from.append(weights["w"].tolist())
        return super().train(weights, inputs, labels, rng)


class Tapped(LocalGrid):
    def __init__(self, learner=None):
        def own_rows(context):
            return context.node_config["site"], CLIENTS[context.node_config["site"]]

        app = rulemeld.make_client_app(data=own_rows, learner=learner or OneConcept())
        super().__init__(app, [{"site": site} for site in SITES])
        self.arrays_sent = 0

    def pull_messages(self, message_ids):
        replies = super().pull_messages(message_ids)
        self.arrays_sent += sum("arrays" in reply.content.array_records for reply in replies)
        return replies


@pytest.fixture
def make(tmp_path):
    def strategy(kind=rulemeld.FlowerStrategy, learner=None, **settings):
        usual = {"strategy": "lr-xfl", "sites": 3, "rounds": 2, "test_fraction": 0}
        saving = {"out": tmp_path, "overwrite": True, "report": False}
        return kind(learner=learner or OneConcept(), **usual | saving | settings)

    return strategy


@pytest.fixture
def saved(tmp_path):
    return lambda: load_file(tmp_path / "weights.safetensors")["net/w"].tolist()


def record(*weights):
    return ArrayRecord({"w": Array(np.array(weights))})


def own_loop(strategy, grid, rounds=2, evaluates=False):
    arrays = ArrayRecord()
    for number in range(1, rounds + 1):
        messages = strategy.configure_train(number, arrays, ConfigRecord(), grid)
        arrays, _ = strategy.aggregate_train(number, grid.send_and_receive(messages))
        if evaluates:
            messages = strategy.configure_evaluate(number, arrays, ConfigRecord(), grid)
            strategy.aggregate_evaluate(number, grid.send_and_receive(messages))
    return arrays


def test_replies_hold_the_weights_the_rows_and_the_rules(make):
    class Looking(rulemeld.FlowerStrategy):
        def aggregate_train(self, server_round, replies):
            self.replies = list(replies)
            return super().aggregate_train(server_round, self.replies)

    (strategy := make(Looking, **OPEN)).start(Tapped())
    assert {type(reply) for reply in strategy.replies} == {Message}
    birch = strategy.replies[1].content
    assert (birch["answer"]["site"], birch["metrics"]["num-examples"]) == ("birch", 4)
    assert birch["arrays"]["w"].numpy().tolist() == [0, 12, 0]
    ballot = {"connector": "or", "diagonality": 1, "exclusivity": 0}
    assert json.loads(birch["answer"]["rules"]) == [
        {"label": 0, "formula": [[["b", "=", 0]]], **ballot},
        {"label": 1, "formula": [[["b", "=", 1]]], **ballot},
    ]


def test_flowers_own_fedavg_can_average_the_replies(make, saved):
    class ByRows(rulemeld.FlowerStrategy):
        def aggregate_train(self, server_round, replies):
            super().aggregate_train(server_round, replies)
            return FedAvg().aggregate_train(server_round, replies)

    run = make(ByRows, **OPEN).start(Tapped()).run
    assert saved() == pytest.approx([6, 4, 2])
    assert "if b = 1 then yes" in run.rules


@pytest.mark.parametrize("changed", [[1, 2], [2]], ids=["every round", "the last round"])
def test_what_an_override_returns_is_trained_from_and_saved(make, saved, changed):
    class Zeroing(rulemeld.FlowerStrategy):
        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            return record(0, 0, 0) if server_round in changed else arrays, metrics

    learner = Watched()
    run = make(Zeroing, learner).start(Tapped(learner), initial_arrays=record(1, 1, 1)).run
    assert [own["number"] for own in run.history["rounds"] if own["aggregator"]] == changed
    page = " ".join(render(run._record).split())
    assert "not the average under these weights" in page and "own code supplied it" in page
    assert ("In 1 of the 2 rounds" in page) == (changed == [2])
    second = [0, 0, 0] if 1 in changed else [8, 4, 0]
    assert learner.started_from == [[1, 1, 1]] * 3 + [second] * 3
    assert saved() == [0, 0, 0]


def test_an_earlier_round_is_kept_with_the_weights_that_an_override_gave_it(make, saved):
    class Better(rulemeld.FlowerStrategy):
        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            return record(9, 9, 0) if server_round == 1 else arrays, metrics

    make(Better).start(Tapped())
    assert saved() == [9, 9, 0]


def test_a_subclass_can_change_or_drop_replies(make, saved):
    class Meddling(rulemeld.FlowerStrategy):
        def aggregate_train(self, server_round, replies):
            ash, birch, _ = replies
            ash.content["answer"]["rules"] = "[]"
            birch.content["arrays"] = record(1.0, 2.0, 3.0)
            return super().aggregate_train(server_round, [birch, ash])

    rounds = make(Meddling, **OPEN).start(Tapped()).run.history["rounds"]
    assert [played["weights"] for played in rounds] == [{"ash": 0, "birch": 1}] * 2
    assert saved() == [1, 2, 3]


def test_a_subclass_can_send_each_site_other_weights(make):
    class Personal(rulemeld.FlowerStrategy):
        def configure_train(self, server_round, arrays, config, grid):
            messages = super().configure_train(server_round, arrays, config, grid)
            for number, message in enumerate(messages):
                message.content = RecordDict({**message.content, "arrays": record(number, 0, 0)})
            return messages

    learner = Watched()
    make(Personal, learner, rounds=1).start(Tapped(learner))
    assert learner.started_from == [[0, 0, 0], [1, 0, 0], [2, 0, 0]]


@pytest.mark.parametrize("strategy", ["lr-xfl", "fedavg-logic", "meld"])
def test_none_and_none_leave_the_model_as_it_was(make, saved, strategy):
    class Declining(rulemeld.FlowerStrategy):
        def aggregate_train(self, server_round, replies):
            if server_round == 2:
                super().aggregate_train(server_round, replies)
            return None, None

    given = {"strategy": strategy, "lr_xfl": {"target_accuracy": 1}, "meld": {"steps": 2}}
    result = make(Declining, **given, **OPEN).start(Tapped(), initial_arrays=record(1, 2, 3))
    assert [played["number"] for played in result.run.history["rounds"]] == [2]
    assert saved() == [1, 2, 3]


@pytest.mark.parametrize("strategy", ["lr-xfl", "ddt"])
def test_a_run_whose_rounds_were_all_skipped_says_so(make, strategy):
    class Skipping(rulemeld.FlowerStrategy):
        def aggregate_train(self, server_round, replies):
            return None, None

    run = make(Skipping, strategy=strategy, **OPEN).start(Tapped()).run
    assert run.rules == ["otherwise no"]
    assert "No round reached" in run.history["warnings"][-1]


@pytest.mark.parametrize("network", [{}, OPEN], ids=["secure sums", "in the open"])
def test_a_loop_of_ones_own_learns_what_start_does(make, saved, network):
    strategy = make(**network)
    with pytest.raises(rulemeld.InputError, match="No run is under way"):
        strategy.finish(ArrayRecord())
    own = strategy.finish(own_loop(strategy, Tapped(), evaluates=True))
    assert saved() == [8, 4, 0]
    started = strategy.start(Tapped()).run
    assert (own.rules, own.metrics, own.history) == (
        started.rules,
        started.metrics,
        started.history,
    )


def test_finish_saves_the_weights_that_it_is_given_or_refuses_them(make, saved):
    strategy = make()
    own_loop(strategy, Tapped())
    with pytest.raises(rulemeld.InputError, match="'w' have the wrong shape"):
        strategy.finish(record(7, 7))
    strategy.finish(record(0, 0, 7))
    assert saved() == [0, 0, 7]


def test_on_any_grid_sites_sum_securely_by_default_and_train_once_a_round(make, saved):
    learner = Watched()
    make(learner=learner).start(grid := Tapped(learner))
    assert (grid.arrays_sent, len(learner.started_from), saved()) == (0, 6, [8, 4, 0])


def test_the_sites_score_the_model_for_a_target(make):
    result = make(lr_xfl={"target_accuracy": 0.7}).start(Tapped())
    assert {n: m["accuracy"] for n, m in result.evaluate_metrics_clientapp.items()} == {1: 9 / 12}


@pytest.mark.parametrize(("network", "messages_sent"), [({}, 0), (OPEN, 3)])
def test_a_loop_of_ones_own_scores_the_model_as_securely(make, network, messages_sent):
    strategy, grid = make(lr_xfl={"target_accuracy": 0.7}, **network), Tapped()
    messages = strategy.configure_evaluate(1, own_loop(strategy, grid, 1), ConfigRecord(), grid)
    assert len(messages) == messages_sent
    assert strategy.aggregate_evaluate(1, grid.send_and_receive(messages))["accuracy"] == 9 / 12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "how many sites"),
        ({"sites": 3, "data": "iris"}, "belongs to a simulation"),
        ({"sites": 3, "strategy": "centralised"}, "pools all rows"),
    ],
)
def test_what_only_a_simulation_can_do_is_refused(settings, message):
    with pytest.raises(rulemeld.InputError, match=message):
        rulemeld.FlowerStrategy(**settings)
