"""One round trip to some nodes, through timeouts, restarts and lost messages."""

import secrets
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from flwr.app import Message
from flwr.serverapp import Grid

from rulemeld.progress import log
from rulemeld.protocol.codec import TRIP
from rulemeld.protocol.queries import Problem
from rulemeld.protocol.secure_sums import Cohort, MaskKey
from rulemeld.runtime.flower import FOR_THE_SUPERLINK, Pauses, is_lost_on_the_way
from rulemeld.settings.run import NetworkSettings

MAX_ATTEMPTS = 3  # a query may itself be what brings a node down
_ROLL_CALL_SECONDS = 1
_FIRST_REPEAT_SECONDS = 30  # or an eighth of the timeout, if that is less

Outcome = Message | Problem


class Transport:
    """`names` holds every node seen so far, under its site's name once that is known.

    `keys` holds each node's latest mask key. They are never stored: a resumed run gets new ones.
    With `only`, nodes that were admitted under other names are passed over.
    """

    def __init__(
        self, grid: Grid, network: NetworkSettings, only: Collection[str] | None = None
    ) -> None:
        self.grid = grid
        self._only = only
        self.timeout = network.timeout
        self.patience = min(network.wait, network.timeout)
        self.names: dict[int, str] = {}
        self.keys: dict[int, MaskKey] = {}
        self._admitted: dict[int, str] = {}
        self._sums = 0

    def roll_call(self) -> dict[int, str]:
        """Return the connected nodes, each with when it connected if the Grid says."""
        nodes = list(self.grid.get_nodes())
        if self._only is not None:
            nodes = [node for node in nodes if not node.name or node.name in self._only]
        for node in nodes:
            if node.name:
                self._admitted[node.node_id] = node.name
            self.names.setdefault(node.node_id, node.name or f"node {node.node_id}")
        return {node.node_id: node.last_activated_at for node in nodes}

    def name(self, node: int, claimed: str) -> str:
        """Note the name that a node gives itself. It must be the one that it was admitted under."""
        name = claimed or self.names[node]
        if (admitted := self._admitted.get(node, name)) != name:
            raise ValueError(f"it was admitted as {admitted!r}, but calls itself {name[:80]!r}")
        self.names[node] = name
        return name

    def next_cohort(self, nodes: Collection[int]) -> Cohort:
        """Return these nodes' keys, under a number that no sum has had."""
        self._sums += 1
        # It is for the sites to check the keys.
        return Cohort.model_construct(number=self._sums, keys=tuple(self.keys[n] for n in nodes))

    def await_nodes(self, expected: int) -> list[int]:
        """Wait, within patience, until so many nodes are connected. Return those that are."""
        start, said = time.monotonic(), None
        while len(nodes := self.roll_call()) < expected:
            waited = time.monotonic() - start
            if waited > self.patience:
                break
            if waited > 2 and said != (said := len(nodes)):
                log.info("Waiting for sites: %d of %d are connected.", len(nodes), expected)
            time.sleep(0.2)
        return sorted(nodes)

    def send(self, messages: Mapping[int, Message]) -> Iterator[tuple[int, Outcome]]:
        """Give each node's reply, or why there is none.

        A node that is away is waited for, and asked again when it is back. So is one that is
        silent, since Flower counts a message as delivered although its HTTP response was lost.
        """
        if not any(connected := self.roll_call().values()) and len(connected) >= len(messages):
            return self._send_once(messages)
        return iter(_Trip(self, messages).run().items())

    def late(self) -> Problem:
        """The problem that stands for a reply which did not come in time."""
        return Problem(cause="late", reason=f"it did not answer in time ({self.timeout:g} s)")

    def _send_once(self, messages: Mapping[int, Message]) -> Iterator[tuple[int, Outcome]]:
        """For a Grid without a SuperLink, which cannot tell that a node has restarted."""
        sent = [_copy(message, message.metadata.group_id) for message in messages.values()]
        awaited = dict.fromkeys(messages, True)
        for reply in self.grid.send_and_receive(sent, timeout=self.timeout):
            if awaited.pop(reply.metadata.src_node_id, False):
                yield reply.metadata.src_node_id, reply
        yield from ((node, self.late()) for node in awaited)


@dataclass
class _Trip:
    """Its messages share a `name`, by which a site knows a repeat, and sends the same reply."""

    transport: Transport
    messages: Mapping[int, Message]
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    attempts: Counter[int] = field(default_factory=Counter)
    away_since: dict[int, float] = field(default_factory=dict)
    under_way: dict[str, tuple[int, str]] = field(default_factory=dict)  # (node, connected at)
    asked_at: dict[int, tuple[float, float]] = field(default_factory=dict)  # (first, last)
    name: str = field(default_factory=lambda: TRIP + secrets.token_hex(8))
    started: float = field(default_factory=time.monotonic)

    @property
    def _time_left(self) -> float:
        return self.started + self.transport.timeout - time.monotonic()

    def run(self) -> dict[int, Outcome]:
        pauses, next_roll_call = Pauses(longest=1, shortest=FOR_THE_SUPERLINK), 0.0
        while len(self.outcomes) < len(self.messages) and self._time_left > 0:
            if time.monotonic() >= next_roll_call:
                self._follow(self.transport.roll_call())
                next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
            if not self._collect():
                pauses.pause()
        return {node: self.outcomes.get(node) or self.transport.late() for node in self.messages}

    def _follow(self, connected: Mapping[int, str]) -> None:
        """Send to whoever is there and has no message. A restart loses a node's message."""
        self._collect()  # a reply may have arrived just before its node left
        for message_id, (node, since) in list(self.under_way.items()):
            if connected.get(node) != since:
                del self.under_way[message_id]
        busy = {node for node, _ in self.under_way.values()}
        idle = self.messages.keys() - self.outcomes.keys() - busy
        ready = [node for node in sorted(idle) if self._is_ready(node, connected)]
        self.attempts.update(ready)
        self.asked_at |= dict.fromkeys(ready, (time.monotonic(),) * 2)
        self._push([*ready, *filter(self._is_overdue, sorted(busy))], connected)

    def _is_overdue(self, node: int) -> bool:
        """Each wait is twice the last, so that few repeats pile up at a site that is only slow."""
        (first, last), now = self.asked_at[node], time.monotonic()
        if now - last < last - first + min(_FIRST_REPEAT_SECONDS, self.transport.timeout / 8):
            return False
        log.info("%s has not answered yet, and is asked again.", self.transport.names[node])
        self.asked_at[node] = first, now
        return True

    def _is_ready(self, node: int, connected: Collection[int]) -> bool:
        name, now = self.transport.names[node], time.monotonic()
        if self.attempts[node] >= MAX_ATTEMPTS:
            self.outcomes[node] = Problem(cause="absent", reason="it keeps losing its connection")
        elif node in connected:
            if self.away_since.pop(node, None) or self.attempts[node]:
                log.info("%s is back, and is asked again.", name)
            return True
        elif node not in self.away_since:
            self.away_since[node] = now
            log.info("%s is not connected. Waiting up to %g s.", name, self.transport.patience)
        elif now - self.away_since[node] > self.transport.patience:
            self.outcomes[node] = Problem(cause="absent", reason="it is not connected")
        return False

    def _push(self, nodes: list[int], connected: Mapping[int, str]) -> None:
        sent = [_copy(self.messages[node], self.name, max(self._time_left, 1)) for node in nodes]
        for node, message_id in zip(nodes, self.transport.grid.push_messages(sent), strict=False):
            if message_id:
                self.under_way[message_id] = node, connected[node]

    def _collect(self) -> bool:
        """Take the replies that have come, and say whether there were any."""
        if not self.under_way:
            return False
        replies = list(self.transport.grid.pull_messages(list(self.under_way)))
        for reply in replies:  # the SuperLink itself answers for a node that is gone
            node, _ = self.under_way.pop(reply.metadata.reply_to_message_id)
            if not is_lost_on_the_way(reply):
                self.outcomes.setdefault(node, reply)
        self.under_way = {m: to for m, to in self.under_way.items() if to[0] not in self.outcomes}
        return bool(replies)


def _copy(message: Message, group_id: str, ttl: float | None = None) -> Message:
    """A message can be sent only once."""
    about = message.metadata
    return Message(
        message.content, about.dst_node_id, about.message_type, ttl=ttl, group_id=group_id
    )
