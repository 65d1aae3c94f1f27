"""Progress and warnings travel as log records; the command line decides how they look."""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

log = logging.getLogger("rulemeld")


def advance(task: str, done: int, total: int) -> None:
    """Report that `done` of a task's `total` steps are finished."""
    log.info("%s: %d of %d", task, done, total, extra={"progress": (task, done, total)})


@contextmanager
def collect_warnings(earlier: list[str] | None = None) -> Iterator[list[str]]:
    """Keep this thread's warnings for the run's record, and let each be shown only once."""
    collected = [] if earlier is None else earlier
    thread = threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING or record.thread != thread:
            return True
        is_new = record.getMessage() not in collected
        if is_new:
            collected.append(record.getMessage())
        return is_new

    log.addFilter(keep)
    try:
        yield collected
    finally:
        log.removeFilter(keep)


@contextmanager
def at_level(level: int, logger: logging.Logger = log) -> Iterator[None]:
    """Set a logger's level for the length of a `with` block."""
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


@contextmanager
def shown_by(handler: logging.Handler) -> Iterator[None]:
    """Pass progress and warnings to this handler."""
    log.addHandler(handler)
    try:
        with at_level(logging.INFO):
            yield
    finally:
        log.removeHandler(handler)


def muted() -> AbstractContextManager[None]:
    """Show nothing of work that is only a step towards something else."""
    return at_level(logging.ERROR)


@contextmanager
def unshown() -> Iterator[None]:
    """Show nothing, but unlike `muted`, let warnings be collected."""
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        log.handlers, log.propagate = before
