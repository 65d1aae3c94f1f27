"""Answer a SuperNode's messages with the installed ClientApp, in one long-lived process.

This takes the place of Flower's SuperExec under `--isolation process`. That would install each
run's bundle and import whatever it names. Here a bundle is only looked at, never unpacked.
"""

import logging
import sys
from functools import lru_cache
from pathlib import Path

from flwr.app import Context, Message, RecordDict

from rulemeld.clients.app import app, refuse
from rulemeld.runtime.superlink import is_thin
from rulemeld.runtime.supernode import answer_tasks


def _reply(message: Message, context: Context, bundle: bytes) -> Message:
    if not is_thin(bundle):
        reason = "the run brings other client code, and it runs only the rulemeld that it installed"
        return refuse(message, context, reason)
    if message.metadata.message_type not in ("train", "query"):
        return refuse(message, context, "rulemeld has no messages of that type")
    state = _state_of(context.run_id)
    own = Context(context.run_id, context.node_id, context.node_config, state, context.run_config)
    return app(message, own)


@lru_cache(maxsize=1)
def _state_of(_run_id: int) -> RecordDict:
    """Kept in this process, so that a mask key cannot outlive the record of the sums it served.

    Flower stores a context only after the reply has left, and so can hand back an earlier one.
    """
    return RecordDict()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("flwr").propagate = False
    answer_tasks(int(sys.argv[1]), Path(sys.argv[2]).read_bytes(), _reply)
