"""Flags that override how a table is read."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

_OPTIONS = {
    "header": Annotated[bool | None, typer.Option(help="Whether the first row names the columns.")],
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
