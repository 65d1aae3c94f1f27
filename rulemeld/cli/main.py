"""The `rulemeld` command. Bad input exits with 2 and a failed run with 1, each with one message."""

import errno
import io
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any

import click
import typer
from typer.core import TyperGroup

from rulemeld.cli import apply, codebook, ground, simulate, site, study, sweep
from rulemeld.errors import InputError, RunError
from rulemeld.progress import shown_by
from rulemeld.runtime.tuning import collect_garbage_rarely

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_BAR_AFTER_SECONDS = 1  # quicker work shows nothing
_LINE_EVERY_SECONDS = 5
# In the words of the system's loader, of Python, and of torch on the CPU and on a GPU.
_NO_MEMORY = re.compile("failed to map segment|start new thread|allocate memory|out of memory")
_SYSTEM_FAULTS = (errno.EPIPE, errno.EBADF, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)


class _Group(TyperGroup):
    resolve_command = click.Group.resolve_command  # typer would repeat click's "Did you mean"

    def invoke(self, context: click.Context) -> Any:
        with _naming_system_faults():  # here too, since typer hides a broken pipe
            return super().invoke(context)


_group: dict[str, Any] = {"cls": _Group, "no_args_is_help": True}
app = typer.Typer(
    help="Sites that may not pool their data learn one short set of readable rules together.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    **_group,
)
for panel, module in (
    ("Learn rules on this machine", simulate),
    ("Learn rules on this machine", sweep),
    ("Learn rules on this machine", codebook),
    ("Use a finished run", apply),
    ("See what an image run responds to", ground),
):
    known = len(app.registered_commands)
    module.register(app)
    for command in app.registered_commands[known:]:
        command.rich_help_panel = panel
for commands in (study.commands, site.commands):
    app.add_typer(commands, rich_help_panel="Learn rules at real sites", **_group)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rulemeld {version('rulemeld')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the release."),
    ] = False,
) -> None:
    os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
    os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, by default that of `sys.argv`, and exit with its code."""
    # Python gives None for a stream that was closed. Writing to this stdout fails, as it should.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, results are UTF-8
    collect_garbage_rarely()
    # Leaving by an exception lets a command stop the processes that it started.
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        with closing(_Terminal()) as terminal, shown_by(terminal), _naming_system_faults():
            code = app(arguments, prog_name="rulemeld", standalone_mode=False)
            sys.stdout.flush()
        sys.exit(code or 0)
    except click.ClickException as error:  # left to typer, it would be wrapped inside a box
        with suppress(OSError):
            error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit("Aborted!")
    except (InputError, RunError) as error:
        _tell(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        signal.signal(signal.SIGTERM, previous)
        _drop_unwritten_output()


@contextmanager
def _naming_system_faults() -> Iterator[None]:
    """A lack of memory, or a full or closed stdout, is no fault of the program's."""
    try:
        yield
    except RunError:
        raise
    except (MemoryError, ImportError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        raise RunError("There is not enough memory. Free some, or use less data.") from None
    except OSError as error:
        if error.errno not in _SYSTEM_FAULTS:
            raise
        action = "Cannot go on" if error.errno == errno.ENOMEM else "Cannot write the output"
        raise RunError(f"{action}: {error.strerror}.") from None


def _tell(line: str) -> None:
    """Work goes on although stderr takes nothing."""
    with suppress(OSError):
        print(line, file=sys.stderr)


def _drop_unwritten_output() -> None:
    """Else Python tries once more as it exits, prints the error, and changes the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Terminal(logging.Handler):
    """Shows the log on stderr. Long work gets a bar on a terminal, else a line now and then."""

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
            _tell(prefix + record.getMessage())
        elif sys.stderr.isatty():
            if waited > _BAR_AFTER_SECONDS:
                self._draw(*step)
        elif waited > _LINE_EVERY_SECONDS:
            self._last_shown = time.monotonic()
            _tell(record.getMessage())

    def close(self) -> None:
        self._clear()
        super().close()

    def _clear(self) -> None:
        if self._bars is not None:
            self._bars.stop()
        self._bars, self._tasks = None, {}

    def _draw(self, task: str, done: int, total: int) -> None:
        from rich import console, markup, progress  # a quick command draws no bar

        if self._bars is None:
            self._bars = progress.Progress(
                console=console.Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bars.start()
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(markup.escape(task))
        self._bars.update(self._tasks[task], completed=done, total=total)
        if done >= total:
            self._bars.remove_task(self._tasks.pop(task))
        if not self._tasks:
            self._clear()
