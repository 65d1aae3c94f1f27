"""The `rulemeld` command. Bad input exits with 2 and a failed run with 1, each with one message."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from rulemeld.cli.help_pages import Group, add_commands
from rulemeld.cli.terminal import showing_log
from rulemeld.errors import InputError, RunError
from rulemeld.runtime.tuning import collect_garbage_rarely

# Modules of this package, by their heading in the help. Each one's `register` adds its commands.
_COMMANDS = {
    "Learn rules on this machine": ["simulate", "sweep"],
    "Use a finished run": ["apply", "review"],
    "See what an image run responds to": ["ground"],
    "Learn rules at real sites": ["study", "site"],
}

app = typer.Typer(
    cls=Group,
    help="Sites that may not pool their data learn one short set of readable rules together.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for heading, modules in _COMMANDS.items():
    commands = typer.Typer()
    for module in modules:
        import_module(f"rulemeld.cli.{module}").register(commands)
    add_commands(app, commands, heading)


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, results are UTF-8
    collect_garbage_rarely()
    # Leaving by an exception lets a command stop the processes that it started.
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        with showing_log():
            app(arguments, prog_name="rulemeld")
    except InputError as error:
        _fail(error, 2)
    except RunError as error:
        _fail(error, 1)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _fail(error: Exception, code: int) -> NoReturn:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(code)
