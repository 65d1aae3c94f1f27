"""FlowerStrategy in the hands of a user's ServerApp."""

import pytest
from flwr.app import ArrayRecord, ConfigRecord

import rulemeld
from rulemeld.runtime.local_grid import LocalGrid
from tests.builders import noisy_task

SITES = ["ash", "birch", "cedar"]
SETTINGS = {"strategy": "lr-xfl", "sites": 3, "rounds": 2, "report": False}


def grid():
    def own_rows(context):
        index = context.node_config["index"]
        return SITES[index], noisy_task(200, index)

    return LocalGrid(rulemeld.make_client_app(data=own_rows), [{"index": i} for i in range(3)])


class WithoutBirch(rulemeld.FlowerStrategy):
    def aggregate_train(self, server_round, replies):
        by_site = {reply.content["answer"]["site"]: reply for reply in replies}
        self.heard = list(by_site)
        return super().aggregate_train(server_round, [by_site["cedar"], by_site["ash"]])


def test_a_subclass_gets_the_replies_and_decides_which_count():
    strategy = WithoutBirch(**SETTINGS)
    rounds = strategy.start(grid()).run.history["rounds"]
    assert strategy.heard == SITES
    assert [list(played["weights"]) for played in rounds] == [["ash", "cedar"]] * 2


def test_a_loop_of_ones_own_learns_what_start_does(tmp_path):
    strategy, nodes, arrays = rulemeld.FlowerStrategy(**SETTINGS), grid(), ArrayRecord()
    with pytest.raises(rulemeld.InputError, match="No run is under way"):
        strategy.finish(arrays)
    for number in (1, 2):
        messages = strategy.configure_train(number, arrays, ConfigRecord(), nodes)
        arrays, _ = strategy.aggregate_train(number, nodes.send_and_receive(messages))
    own = strategy.finish(arrays)
    rulemeld.FlowerStrategy(**SETTINGS, out=tmp_path).start(grid())
    saved = rulemeld.load(tmp_path)
    assert (own.rules, own.metrics, own.history) == (saved.rules, saved.metrics, saved.history)


def test_the_sites_score_the_model_for_a_target():
    result = rulemeld.FlowerStrategy(**SETTINGS, lr_xfl={"target_accuracy": 0.6}).start(grid())
    assert list(result.evaluate_metrics_clientapp) == [1]
    assert result.evaluate_metrics_clientapp[1]["accuracy"] > 0.6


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
