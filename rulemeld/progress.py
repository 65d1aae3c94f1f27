"""Progress and warnings travel as log records; the command line decides how they look.

From a ServerApp they travel on as marked lines of Flower's log, which is plain text.
"""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rulemeld.errors import InputError, RunError

log = logging.getLogger("rulemeld")


class Private(str):
    """A warning that names a file or quotes a cell, and so stays out of the report."""


def warn_privately(message: str, *arguments: object) -> None:
    """Log a warning that is collected as `Private`."""
    log.warning(message, *arguments, extra={"private": True})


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
            collected.append((Private if hasattr(record, "private") else str)(record.getMessage()))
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


_LINE = re.compile(r"\[rulemeld (info|warning|progress|bad input|failed)\] (.*)")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "progress" if hasattr(record, "progress") else record.levelname.lower()
        _print(kind, record.getMessage())


@contextmanager
def printed_log() -> Iterator[None]:
    """In the ServerApp: print log records, and an error that ends the run, as marked lines."""
    try:
        with shown_by(_Printer()):
            yield
    except (InputError, RunError) as error:
        _print("bad input" if isinstance(error, InputError) else "failed", str(error))
        raise


class Relay:
    """In the launcher: log the marked lines again, and remember the error."""

    def __init__(self) -> None:
        self.error: InputError | RunError | None = None
        self.other_lines: list[str] = []

    def __call__(self, line: str) -> None:
        match = _LINE.search(line)
        if match is None:
            self.other_lines.append(line)
        elif match[1] == "progress" and (step := re.fullmatch(r"(.*): (\d+) of (\d+)", match[2])):
            advance(step[1], int(step[2]), int(step[3]))
        elif match[1] == "bad input":
            self.error = InputError(match[2])
        elif match[1] == "failed":
            self.error = RunError(match[2])
        else:
            log.log(logging.WARNING if match[1] == "warning" else logging.INFO, "%s", match[2])


def _print(kind: str, message: str) -> None:
    print(f"[rulemeld {kind}] {' '.join(message.splitlines())}", flush=True)
