"""A Flower Grid that calls a ClientApp in this process.

It touches Flower's private `TaskIdentity`, which every `Message` needs, and its records' insides.
"""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from flwr.app import Array, Context, Error, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from rulemeld.progress import log

_RUN_ID = 1
_FIRST_NODE_ID = SUPERLINK_NODE_ID + 1
_IMMUTABLE = (str, bytes, int, float)


class LocalGrid(Grid):
    """One node for each node config. Messages are copied both ways, as a network would."""

    def __init__(
        self,
        app: ClientApp,
        node_configs: Sequence[UserConfig],
        run_config: UserConfig | None = None,
    ) -> None:
        TaskIdentity.task_id = TaskIdentity.run_id = _RUN_ID
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._app = app
        self._run = Run.create_empty(_RUN_ID)
        self._contexts = {
            node: Context(_RUN_ID, node, config, RecordDict(), run_config or {})
            for node, config in enumerate(node_configs, start=_FIRST_NODE_ID)
        }
        self._message_ids = map(str, count())
        self._replies: dict[str, Message] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        message_ids = []
        for message in messages:
            message_ids.append(next(self._message_ids))
            message.metadata.__dict__["_message_id"] = message_ids[-1]
            self._replies[message_ids[-1]] = _copied(self._call(_copied(message)))
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(known) for known in message_ids if known in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """A node works when its reply is wanted, so that a thousand are not held at once."""
        for message in messages:
            yield from self.pull_messages(self.push_messages([message]))

    def _call(self, message: Message) -> Message:
        try:
            return self._app(message, self._contexts[message.metadata.dst_node_id])
        except Exception as error:  # as on a real node, a client's failure becomes an error reply
            log.debug("A client failed.", exc_info=True)
            reason = f"{type(error).__name__}: {error}"
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


def _copied(message: Message) -> Message:
    if message.has_error():
        return message
    return _twin(message, _metadata=_twin(message.metadata), _content=_copy_of(message.content))


def _copy_of(record: Any) -> Any:
    items = dict(vars(record)["_data"])
    for key, value in items.items():
        if isinstance(value, list):
            items[key] = value.copy()
        elif not isinstance(value, _IMMUTABLE):
            items[key] = _twin(value) if isinstance(value, Array) else _copy_of(value)
    return _twin(record, _data=items)


def _twin(original: Any, **changes: Any) -> Any:
    """A shallow copy. Flower's constructors, and `copy.copy`, would take several times as long."""
    twin = object.__new__(type(original))
    twin.__dict__.update(original.__dict__, **changes)
    return twin
