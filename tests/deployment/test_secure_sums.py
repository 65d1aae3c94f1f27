import copy

import numpy as np
import pytest
from flwr.app import ConfigRecord, Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from rulemeld.runtime.secure_sums import UnsafeSum, add_securely, contribute


def secure_sum(vectors, wide=False, meddle=lambda terms: None, seen=None):
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    held = dict(enumerate(np.array(vectors, dtype=np.int64), start=10))
    contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in held}

    def reply(message):
        node = message.metadata.dst_node_id
        meddle(message.content["secaggplus_configs"])
        return contribute(message, contexts[node], lambda: (held[node], wide))

    def send(messages):
        replies = [reply(copy.deepcopy(message)) for message in messages]
        if seen is not None:
            seen.extend(copy.deepcopy(replies))
        return replies

    return add_securely(list(held), RecordDict({"question": ConfigRecord({})}), send).tolist()


def test_counts_add_exactly_up_to_the_limit():
    top = 2**30 - 1
    assert secure_sum([[0, 1, top, -5], [0, 2, top, 2], [0, 4, top, -(2**30)]]) == [
        0,
        7,
        3 * top,
        -3 - 2**30,
    ]


@pytest.mark.parametrize("sites", [3, 4, 7, 11])
def test_wide_signed_values_add_exactly(sites):
    vectors = np.random.default_rng(sites).integers(-(2**59), 2**59, (sites, 2000))
    assert secure_sum(vectors, wide=True) == [sum(map(int, column)) for column in vectors.T]


def test_a_value_that_flower_would_clip_is_refused():
    with pytest.raises(UnsafeSum, match="exceeds the 30 bits"):
        secure_sum([[2**30], [0], [0]])


def test_replies_do_not_hold_a_sites_vector():
    seen = []
    assert secure_sum([[7] * 500] * 3, seen=seen) == [21] * 500
    masked = [r.content["secaggplus_configs"].get("masked_params") for r in seen]
    vectors = [np.frombuffer(parts[1][-4000:], np.int64) for parts in masked if parts]
    assert [len(set(vector)) for vector in vectors] == [500] * 3
    assert not any(record for reply in seen for record in reply.content.array_records.values())


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("threshold", 2, "at least 3 sites"),
        ("mod_range", 2**33, "ranges"),
        ("dead_nids", [11], "never rebuilt"),
    ],
)
def test_a_site_refuses_weaker_terms(key, value, reason):
    def meddle(terms):
        if key in terms:
            terms[key] = value

    with pytest.raises(UnsafeSum, match=reason):
        secure_sum([[1], [2], [3]], meddle=meddle)
