"""What skips a library's slow way must do as the library does."""

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from threadpoolctl import ThreadpoolController

from rulemeld.runtime.flower import unchecked, unchecked_array
from rulemeld.runtime.local_grid import LocalGrid
from rulemeld.runtime.tuning import one_thread

FIELDS = "uint8", (2,), "safetensors", b"ab"


def checked_content():
    return RecordDict({"a": ArrayRecord({"w": Array(*FIELDS)}), "c": ConfigRecord({"n": [1, 2]})})


def test_unchecked_records_travel_as_flowers_own_do():
    arrays = unchecked(ArrayRecord, {"w": unchecked_array(*FIELDS)})
    content = unchecked(RecordDict, {"a": arrays, "c": unchecked(ConfigRecord, {"n": [1, 2]})})
    assert content.object_id == checked_content().object_id  # a hash of all the bytes


def test_a_node_of_the_local_grid_cannot_change_the_servers_message():
    app = ClientApp()

    @app.query()
    def change_everything(message, context):
        message.content["a"]["w"].data = b"cd"
        message.content["c"]["n"].append(3)
        message.content["c"]["new"] = True
        message.metadata.group_id = "changed"
        return Message(message.content, reply_to=message)

    grid = LocalGrid(app, [{}])
    sent = Message(checked_content(), *grid.get_node_ids(), "query", group_id="1")
    (reply,) = grid.send_and_receive([sent])
    assert dict(reply.content["c"]) == {"n": [1, 2, 3], "new": True}
    assert (sent.content.object_id, sent.metadata.group_id) == (checked_content().object_id, "1")


def test_one_thread_gives_the_threads_back():
    blas = ThreadpoolController().select(user_api="blas")

    def threads():
        return {own["num_threads"] for own in blas.info() if "numpy" in own["filepath"]}

    with blas.limit(limits=2):
        before = threads()
        with one_thread():
            assert threads() <= {1}
        assert threads() == before
