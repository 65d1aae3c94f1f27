"""Show warnings and progress on stderr."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rulemeld.progress import shown_by

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_BAR_AFTER_SECONDS = 1
_LINE_EVERY_SECONDS = 5


class _Terminal(logging.Handler):
    """Long work gets a bar on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._last_shown = time.monotonic()
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        step = getattr(record, "progress", None)
        waited = time.monotonic() - self._last_shown
        if step is None:
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr)
        elif sys.stderr.isatty():
            if waited > _BAR_AFTER_SECONDS:
                self._draw(*step)
        elif waited > _LINE_EVERY_SECONDS:
            self._last_shown = time.monotonic()
            print(record.getMessage(), file=sys.stderr)

    def clear(self) -> None:
        if self._bars is not None:
            self._bars.stop()
        self._bars, self._tasks = None, {}

    def _draw(self, task: str, done: int, total: int) -> None:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        if self._bars is None:
            self._bars = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bars.start()
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(escape(task))
        self._bars.update(self._tasks[task], completed=done, total=total)
        if done >= total:
            self._bars.remove_task(self._tasks.pop(task))
        if not self._tasks:
            self.clear()


@contextmanager
def showing_log() -> Iterator[None]:
    terminal = _Terminal()
    try:
        with shown_by(terminal):
            yield
    finally:
        terminal.clear()
