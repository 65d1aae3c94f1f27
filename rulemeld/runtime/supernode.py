"""Flower's SuperNode, with two changes.

As shipped it sleeps for three seconds whenever no message is waiting, which is after nearly every
reply, and no option changes that. And if a run ends while a message is being fetched, it keeps the
half that it has, for whose rest the client would wait for ever.
"""

import time
from collections.abc import Callable
from typing import Any, cast

from flwr.supercore.run import RunNotRunningException
from flwr.supernode import start_client_internal
from flwr.supernode.cli import flower_supernode

from rulemeld.runtime.flower import FOR_THE_SUPERLINK, Pauses, retry_downloads_sooner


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
    def wrapped(**parts: Any) -> Any:
        for name in ("pull_object", "confirm_message_received"):
            parts[name] = _failing_plainly(parts[name])
        return fetch(**parts)

    return wrapped


if __name__ == "__main__":
    loop = cast(Any, start_client_internal)
    loop._pull_and_store_message = discarding_halves(loop._pull_and_store_message)
    loop.time = _Clock()
    retry_downloads_sooner()
    flower_supernode()
