"""Flower's SuperNode, with shorter pauses while a run is under way.

As shipped it sleeps for three seconds whenever no message is waiting, which is after nearly every
reply, and no option changes that. Nothing else is touched.
"""

from typing import Any, cast

from flwr.supernode import start_client_internal
from flwr.supernode.cli import flower_supernode

from rulemeld.protocol.pace import Pauses, retry_downloads_sooner


class _Clock(Pauses):
    """Stands in for the `time` module in the SuperNode's main loop."""

    def sleep(self, seconds: float) -> None:
        if seconds < self.longest:  # the loop's shorter sleeps await the ClientApp's reply
            self.note_work()
        self.pause()


if __name__ == "__main__":
    cast(Any, start_client_internal).time = _Clock(longest=3)
    retry_downloads_sooner()
    flower_supernode()
