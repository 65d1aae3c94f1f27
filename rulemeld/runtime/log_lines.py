"""Carry rulemeld's log through Flower's, which is plain text, and back."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from rulemeld.errors import InputError, RunError
from rulemeld.progress import advance, log, shown_by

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
