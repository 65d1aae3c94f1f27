"""Flower's parts at a real site: the SuperNode, its way to the SuperLink, and its tasks.

Run as a module, this is Flower's SuperNode with two changes. As shipped it sleeps for three seconds
whenever no message is waiting, which is after nearly every reply, and no option changes that. And
if a run ends while a message is being fetched, it keeps the half that it has, for whose rest the
client would wait for ever.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn, cast

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Context, Message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, SubStatus
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.run import RunNotRunningException
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from rulemeld.progress import log
from rulemeld.runtime.flower import FOR_THE_SUPERLINK, Pauses, retry_downloads_sooner
from rulemeld.runtime.processes import direct_loopback, is_listening

# From a message, its context and its run's bundle to the reply.
ReplyTo = Callable[[Message, Context, bytes], Message]


class Fleet:
    """A SuperLink's Fleet API, signed with a node's key. A failed call raises `httpx.HTTPError`."""

    def __init__(self, address: str, authority: str, key: EllipticCurvePrivateKey) -> None:
        os.environ.update(direct_loopback())
        signature = NodeAuthHttpInterceptor(key, key.public_key())
        self._client = FleetHttpClient.from_server_address(
            address, False, authority.encode(), [signature]
        )

    def close(self) -> None:
        """Drop the connection."""
        self._client.close()

    def sign_on(self, public_key: bytes) -> int:
        """Mark the node with this key, given as PEM, as online, and return its id."""
        request = ActivateNodeRequest(
            public_key=public_key, heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL
        )
        return self._client.ActivateNode(request).node_id

    def sign_off(self, node_id: int) -> None:
        """Mark a node as offline. If it is already, the status is 412."""
        self._client.DeactivateNode(DeactivateNodeRequest(node_id=node_id))


def answer_tasks(port: int, secret: bytes, reply_to: ReplyTo) -> NoReturn:
    """Reply to each message that the SuperNode on this loopback port receives, one at a time."""
    retry_downloads_sooner()
    connect = partial(RuntimeHttpClient.from_server_address, f"127.0.0.1:{port}", True, None)
    signature = SuperExecAuthHttpInterceptor(
        master_secret=secret, protected_methods=frozenset({"/flwr.proto.Runtime/AcquireTask"})
    )
    tasks = connect([signature])
    pauses = Pauses(longest=1, shortest=0.1)
    while not is_listening(port):
        pauses.pause()
    while True:
        offer = tasks.AcquireTask(AcquireTaskRequest(supported_task_types=list(TaskType)))
        if offer.token:
            with connect([RuntimeTokenHttpInterceptor(offer.token)]) as task:
                _carry_out(task, reply_to)
            pauses.note_work()
        pauses.pause()


def _carry_out(task: RuntimeHttpClient, reply_to: ReplyTo) -> None:
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(task))
    heartbeat.start()
    try:
        message, context, _, bundle = pull_task_input(task)
    except Exception as error:  # the SuperNode has discarded the message, and closed its task
        log.warning("A message was withdrawn before it could be read: %s", type(error).__name__)
        heartbeat.stop()
        return
    with _ending_after(message.metadata.ttl):
        reply = reply_to(message, context, bundle.content)
    push_message(task, reply, context)
    heartbeat.stop()
    push_task_output(task, context, SubStatus.COMPLETED, "")


@contextmanager
def _ending_after(seconds: float) -> Iterator[None]:
    """End the process once the server has stopped waiting; the site then restarts it."""

    def give_up() -> None:
        log.error("An answer took longer than the %g s that the server waits.", seconds)
        os._exit(1)

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class _Clock:
    """Stands in for the `time` module in the SuperNode's main loop."""

    def __init__(self) -> None:
        self._for_messages = Pauses(longest=3, shortest=2 * FOR_THE_SUPERLINK)

    def sleep(self, seconds: float) -> None:
        if seconds >= self._for_messages.longest:
            self._for_messages.pause()
        else:  # the loop's shorter sleeps await the ClientApp's reply, which costs nothing
            self._for_messages.note_work()
            time.sleep(0.02)


def _failing_plainly(call: Callable[..., Any]) -> Callable[..., Any]:
    """Flower discards a half-fetched message after an Exception, which its own signal is not."""

    def wrapped(*arguments: Any) -> Any:
        try:
            return call(*arguments)
        except RunNotRunningException:
            raise RuntimeError("its run has ended") from None

    return wrapped


def discarding_halves(fetch: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap Flower's step that fetches a message, so that it keeps all of it or nothing."""

    def wrapped(**parts: Any) -> Any:
        for name in ("pull_object", "confirm_message_received"):
            parts[name] = _failing_plainly(parts[name])
        return fetch(**parts)

    return wrapped


if __name__ == "__main__":
    # These are slow to import, and the site's other two processes do not need them.
    from flwr.supernode import start_client_internal
    from flwr.supernode.cli import flower_supernode

    loop = cast(Any, start_client_internal)
    loop._pull_and_store_message = discarding_halves(loop._pull_and_store_message)
    loop.time = _Clock()
    retry_downloads_sooner()
    flower_supernode()
