"""Flower's own fetching step, on a run that ends in the middle of it."""

import hashlib
from pathlib import Path

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.clientapp import ClientApp
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run, RunNotRunningException
from flwr.supernode.nodestate import NodeStateFactory
from flwr.supernode.start_client_internal import _pull_and_store_message

from rulemeld.runtime.local_grid import LocalGrid
from rulemeld.runtime.supernode import discarding_halves


def ended(*_):
    raise RunNotRunningException


@pytest.mark.parametrize("step", ["pull_object", "confirm_message_received"])
def test_nothing_of_the_message_is_kept(step):
    LocalGrid(ClientApp(), [])  # gives this process the identity that a Message needs
    message = Message(RecordDict({"a": ConfigRecord({"b": 1})}), 7, "query")
    message.metadata.__dict__["_message_id"] = message.object_id
    stores = ObjectStoreFactory()
    state = NodeStateFactory(stores).state()
    state.set_node_id(7)
    bundle = build_fab_from_disk(Path(__file__).parents[2] / "examples" / "flower_app")
    fab = Fab(hashlib.sha256(bundle).hexdigest(), bundle, {})
    run = Run.create_empty(message.metadata.run_id)
    run.fab_hash = fab.hash_str
    store = stores.store()
    objects = {
        part.object_id: part.deflate() for part in (message, message.content, message.content["a"])
    }
    parts = {
        "state": state,
        "object_store": store,
        "node_config": {},
        "receive": lambda: (message, get_object_tree(message)),
        "get_run": lambda _: run,
        "get_fab": lambda *_: fab,
        "pull_object": lambda _, object_id: objects[object_id],
        "confirm_message_received": lambda *_: None,
        "trusted_entities": None,
    }
    assert discarding_halves(_pull_and_store_message)(**parts | {step: ended}) is None
    assert not state.get_messages_legacy()
    assert store.get(message.object_id) is None
    # As shipped, Flower keeps it.
    _pull_and_store_message(**parts | {step: ended})
    assert state.get_messages_legacy()
