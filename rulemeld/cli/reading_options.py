"""Flags that override how a table is read."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from rulemeld.cli.help_pages import READING


def _option(kind: Any, metavar: str, description: str) -> Any:
    option = typer.Option(metavar=metavar, help=description, rich_help_panel=READING)
    return Annotated[kind | None, option]


_OPTIONS = {
    "separator": _option(str, "CHAR", "Between columns: a character, tab or space."),
    "encoding": _option(str, "NAME", "Such as utf-8 or cp1252."),
    "sheet": _option(str, "NAME", "A workbook's sheet, by name or number."),
    "header": _option(bool, "", "Whether the first row names the columns."),
    "skip_lines": _option(int, "N", "Lines above the table."),
    "decimal": _option(str, "MARK", "A point or a comma."),
    "date_order": _option(str, "ORDER", "dmy, mdy or ymd."),
    "missing": _option(list[str], "TEXT", "Means missing, instead of NA, ? ...; repeatable."),
    "malformed": _option(str, "HOW", "warn or error, on an unreadable cell or row (warn)."),
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `reading` argument by one flag per setting."""

    @functools.wraps(command)
    def wrapper(*args: Any, **options: Any) -> None:
        given = {name: options.pop(name) for name in _OPTIONS}
        command(*args, reading={k: v for k, v in given.items() if v is not None}, **options)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
    ]
    wrapper.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
    return wrapper
