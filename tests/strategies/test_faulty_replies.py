"""A site that sends nonsense is set aside by name, and the run goes on."""

import numpy as np
import pytest
from flwr.app import Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import rulemeld
from rulemeld.logic.formulas import Condition
from rulemeld.protocol import codec
from rulemeld.protocol.training import Proposal, Update
from rulemeld.runtime.local_grid import LocalGrid
from tests.builders import noisy_task, write_csv

SITES = ["ash", "birch", "cedar"]


@pytest.fixture
def start(tmp_path):
    def run(tamper=None, grid_type=LocalGrid, **arguments):
        honest, app = rulemeld.make_client_app(), ClientApp()

        @app.train()
        def train(message, context):
            reply = honest(message, context)
            if tamper is None or context.node_config["name"] != "birch":
                return reply
            (update,) = codec.read_payloads(reply.content, {"Update": Update})
            changed = tamper(update)
            if isinstance(changed, Update):
                changed = codec.encode_reply(
                    "birch", codec.read_field(reply.content, "digest", str), [changed]
                )
            return Message(changed, reply_to=message)

        app.query()(honest)
        nodes = [
            {
                "name": name,
                "allow-exact": True,
                "data": str(write_csv(tmp_path / f"{name}.csv", noisy_task(200, seed))),
            }
            for seed, name in enumerate(SITES)
        ]
        strategy = rulemeld.FlowerStrategy(
            strategy="lr-xfl",
            label="state",
            sites=3,
            rounds=2,
            network={"secure_sums": False, "quorum": 2},
        )
        return strategy.start(grid_type(app, nodes), **arguments)

    return run


def with_weights(update, unit):
    return update.model_copy(update={"arrays": {**update.arrays, "unit": unit}})


def with_rule(update, condition, label=0):
    proposal = Proposal(label=label, formula=((condition,),), connector="or")
    return update.model_copy(update={"rules": (proposal,)})


@pytest.mark.parametrize(
    ("tamper", "reason"),
    [
        (lambda u: with_weights(u, np.zeros(3, np.float32)), "wrong shape"),
        (lambda u: with_weights(u, u.arrays["unit"] * np.nan), "NaN"),
        (lambda u: with_rule(u, Condition("shoe size", ">", 40.0)), "unknown concept"),
        (lambda u: with_rule(u, Condition("smoker", "=", 1.0), label=9), "unknown class"),
        (lambda u: codec.encode_reply("birch", "another hash", [u]), "another vocabulary"),
        (lambda u: RecordDict({"metrics": MetricRecord({"loss": 1.0})}), "not rulemeld"),
        (lambda u: 1 / 0, "failed"),
    ],
)
def test_a_malformed_reply_is_set_aside_by_name(start, tamper, reason):
    history = start(tamper).run._record.history
    assert [list(played.weights) for played in history.rounds] == [["ash", "cedar"]] * 2
    assert any("birch" in warning and reason in warning for warning in history.warnings)


def test_a_reply_with_no_rules_and_numpy_scalars_arrives_whole(start):
    def strip(update):
        return Update(arrays=update.arrays, rows=np.int64(5), reliable=np.True_, rules=())

    history = start(strip).run._record.history
    assert history.rounds[0].weights["birch"] == 0
    assert not any("birch" in warning and "aside" in warning for warning in history.warnings)


def test_the_order_of_replies_does_not_matter(start):
    class Reversing(LocalGrid):
        def send_and_receive(self, messages, *, timeout=None):
            return list(super().send_and_receive(messages))[::-1]

    forward, backward = start().run._record, start(grid_type=Reversing).run._record
    assert (forward.model, forward.history.rounds) == (backward.model, backward.history.rounds)
    assert (forward.weights["weight"] == backward.weights["weight"]).all()


def test_flowers_own_arguments_are_heeded(start):
    result = start(
        num_rounds=3, evaluate_fn=lambda n, arrays: MetricRecord({"arrays": len(arrays)})
    )
    assert {n: m["arrays"] for n, m in result.evaluate_metrics_serverapp.items()} == {
        1: 3,
        2: 3,
        3: 3,
    }
