"""Flower's SuperNode, with shorter pauses while a run is under way.

As shipped it sleeps for three seconds whenever no message is waiting, which is after nearly every
reply, and no option changes that. Nothing else is touched.
"""

import time
from typing import Any, cast

from flwr.supernode import start_client_internal
from flwr.supernode.cli import flower_supernode

from rulemeld.protocol.pace import FOR_THE_SUPERLINK, Pauses, retry_downloads_sooner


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


if __name__ == "__main__":
    cast(Any, start_client_internal).time = _Clock()
    retry_downloads_sooner()
    flower_supernode()
