"""Answer a SuperNode's messages with the installed ClientApp, in one long-lived process.

This takes the place of Flower's SuperExec under `--isolation process`. That would install each
run's bundle and import whatever it names. Here a bundle is only looked at, never unpacked.
"""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flwr.app import Context, Message
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from rulemeld.clients.app import app, refuse
from rulemeld.deployment.bundle import is_thin
from rulemeld.progress import log
from rulemeld.runtime.flower import Pauses, retry_downloads_sooner
from rulemeld.runtime.processes import is_listening


def serve(port: int, secret: bytes) -> None:
    signature = SuperExecAuthHttpInterceptor(
        master_secret=secret, protected_methods=frozenset({"/flwr.proto.Runtime/AcquireTask"})
    )
    tasks = _connect(port, signature)
    pauses = Pauses(longest=1, shortest=0.1)
    while not is_listening(port):
        pauses.pause()
    while True:
        offer = tasks.AcquireTask(AcquireTaskRequest(supported_task_types=list(TaskType)))
        if offer.token:
            with _connect(port, RuntimeTokenHttpInterceptor(offer.token)) as task:
                _carry_out(task)
            pauses.note_work()
        pauses.pause()


def _connect(
    port: int, credentials: SuperExecAuthHttpInterceptor | RuntimeTokenHttpInterceptor
) -> RuntimeHttpClient:
    return RuntimeHttpClient.from_server_address(f"127.0.0.1:{port}", True, None, [credentials])


def _carry_out(task: RuntimeHttpClient) -> None:
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(task))
    heartbeat.start()
    try:
        message, context, _, bundle = pull_task_input(task)
    except Exception as error:  # the SuperNode has discarded the message, and closed its task
        log.warning("A message was withdrawn before it could be read: %s", type(error).__name__)
        heartbeat.stop()
        return
    with _ending_after(message.metadata.ttl):
        reply = _reply(message, context, bundle.content)
    push_message(task, reply, context)
    heartbeat.stop()
    push_task_output(task, context, SubStatus.COMPLETED, "")


def _reply(message: Message, context: Context, bundle: bytes) -> Message:
    if not is_thin(bundle):
        reason = "the run brings other client code, and it runs only the rulemeld that it installed"
        return refuse(message, context, reason)
    if message.metadata.message_type not in ("train", "query"):
        return refuse(message, context, "rulemeld has no messages of that type")
    return app(message, context)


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


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("flwr").propagate = False
    retry_downloads_sooner()
    serve(int(sys.argv[1]), Path(sys.argv[2]).read_bytes())
