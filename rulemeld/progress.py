"""Progress and warnings travel as log records; the command line decides how they look."""

import logging

log = logging.getLogger("rulemeld")


def advance(task: str, done: int, total: int) -> None:
    """Report that `done` of a task's `total` steps are finished."""
    log.info("%s: %d of %d", task, done, total, extra={"progress": (task, done, total)})
