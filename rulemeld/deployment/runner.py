"""Answer a SuperNode's messages with the installed ClientApp, in one long-lived process.

This takes the place of Flower's SuperExec under `--isolation process`. That would install each
run's bundle and import whatever it names. Here a bundle is only looked at, never unpacked.
"""

import logging
import sys
from pathlib import Path

from flwr.app import Context, Message

from rulemeld.clients.app import app, refuse
from rulemeld.runtime.superlink import is_thin
from rulemeld.runtime.supernode import answer_tasks


def _reply(message: Message, context: Context, bundle: bytes) -> Message:
    if not is_thin(bundle):
        reason = "the run brings other client code, and it runs only the rulemeld that it installed"
        return refuse(message, context, reason)
    if message.metadata.message_type not in ("train", "query"):
        return refuse(message, context, "rulemeld has no messages of that type")
    return app(message, context)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("flwr").propagate = False
    answer_tasks(int(sys.argv[1]), Path(sys.argv[2]).read_bytes(), _reply)
