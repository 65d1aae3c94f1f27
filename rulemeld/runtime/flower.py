"""Small things that only Flower's private parts can tell or change."""

import time
from collections.abc import Mapping
from typing import Any, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common.constant import ErrorCode
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable import inflatable_utils as objects
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

Record = TypeVar("Record", RecordDict, ArrayRecord, ConfigRecord, MetricRecord)

_BRIEF = 0.05
FOR_THE_SUPERLINK = 0.2  # each poll costs it several milliseconds, and all nodes poll
_LOST_ON_THE_WAY = (
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
    ErrorCode.CLIENT_APP_CRASHED,
)


class Pauses:
    """Sleep briefly just after work, and longer the longer nothing has happened.

    Flower's own fixed sleeps would make up most of an exchange.
    """

    def __init__(self, longest: float, shortest: float = _BRIEF) -> None:
        self.shortest = shortest
        self.longest = longest
        self.worked_at = time.monotonic()

    def note_work(self) -> None:
        """Start again from the shortest pause."""
        self.worked_at = time.monotonic()

    def pause(self) -> None:
        """Sleep once."""
        idle = time.monotonic() - self.worked_at
        time.sleep(min(self.longest, self.shortest + idle / 4))


def retry_downloads_sooner() -> None:
    """Flower announces a message before it is uploaded, and then waits a second to try again."""
    for download in (objects.pull_objects, objects.pull_and_inflate_object_from_tree):
        download.__kwdefaults__ = {**(download.__kwdefaults__ or {}), "initial_backoff": _BRIEF}


def unchecked(kind: type[Record], items: Mapping[str, Any]) -> Record:
    """A record of items that are known to be valid, since checking them takes most of the time."""
    record = kind()
    vars(record)["_data"].update(items)
    return record


def unchecked_array(dtype: str, shape: tuple[int, ...], stype: str, data: bytes) -> Array:
    """Likewise an `Array`, whose constructor first works out which of three forms was called."""
    array = object.__new__(Array)
    vars(array).update(dtype=dtype, shape=shape, stype=stype, data=data)
    return array


def to_bytes(content: RecordDict) -> bytes:
    """A message's content as one value, which a record can hold."""
    return recorddict_to_proto(content).SerializeToString()


def from_bytes(stored: bytes) -> RecordDict:
    """The reverse of `to_bytes`."""
    return recorddict_from_proto(ProtoRecordDict.FromString(stored))


def wire_size(content: RecordDict) -> int:
    """The bytes in Flower's wire format, without those of HTTP and TLS."""
    return sum(len(part.deflate()) for part in get_all_nested_objects(content).values())


def payload_size(content: RecordDict) -> int:
    """The bytes of the values alone, which is far quicker than `wire_size`. A number takes 8.

    Flower's own `count_bytes` fails on an empty text or list.
    """
    size = 0
    for record in content.values():
        for value in record.values():
            for item in value if isinstance(value, list) else [getattr(value, "data", value)]:
                size += len(item) if isinstance(item, str | bytes) else 8
    return size


def started_as_simulation(grid: Grid) -> bool:
    """Whether the SuperLink started this run on simulated nodes. No node has a say in that."""
    return grid.run.primary_task_type == TaskType.SIMULATION


def is_lost_on_the_way(reply: Message) -> bool:
    """Whether a reply only says that the message, or its node, went missing."""
    return reply.has_error() and reply.error.code in _LOST_ON_THE_WAY
