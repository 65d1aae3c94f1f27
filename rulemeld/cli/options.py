"""The flags that commands share, and the settings that flags make."""

import functools
import inspect
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rulemeld.errors import InputError

if TYPE_CHECKING:
    from rulemeld.settings.run import Settings


def option(metavar: str, description: str, *names: str, panel: str | None = None) -> Any:
    """Declare a flag. Its description gives the default in round brackets; square ones vanish."""
    return typer.Option(
        *names, metavar=metavar, help=description, show_default=False, rich_help_panel=panel
    )


_FIGURES = "Figures"
SubgroupOption = Annotated[
    list[str] | None,
    option("COL", "Figures for each of its values too; repeatable.", panel=_FIGURES),
]
EpsilonOption = Annotated[
    float | None,
    option("E", "Add noise, for differential privacy. Less is safer.", panel="Privacy"),
]
LeaveSiteOutOption = Annotated[
    bool | None,
    option("", "Also learn without each site, and test there.", "--leave-site-out", panel=_FIGURES),
]


def one_of(names: Iterable[str]) -> str:
    """Describe a flag by its choices, as "a, b or c."."""
    *others, last = names
    return f"{', '.join(others)} or {last}."


def _show_help(context: typer.Context, wanted: bool) -> None:
    if wanted:
        print(context.get_help())
        raise typer.Exit


_reading = functools.partial(option, panel="Reading a table (each is guessed if not given)")
_READING = {
    "separator": (str, _reading("CHAR", "Between columns: a character, tab or space.")),
    "encoding": (str, _reading("NAME", "Such as utf-8 or cp1252.")),
    "sheet": (str, _reading("NAME", "A workbook's sheet, by name or number.")),
    "header": (bool, _reading("", "Whether the first row names the columns.")),
    "skip_lines": (int, _reading("N", "Lines above the table.")),
    "decimal": (str, _reading("MARK", "A point or a comma.")),
    "date_order": (str, _reading("ORDER", "dmy, mdy or ymd.")),
    "missing": (list[str], _reading("TEXT", "Means missing, instead of NA, ? ...; repeatable.")),
    "malformed": (str, _reading("HOW", "warn or error, on an unreadable cell or row (warn).")),
    # A released flag that lists those above, as --help does.
    "help_more": (
        bool,
        typer.Option("--help-more", hidden=True, is_eager=True, callback=_show_help),
    ),
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `reading` argument by one flag for each setting of `[reading]`."""

    @functools.wraps(command)
    def wrapper(*args: Any, **options: Any) -> None:
        given = {name: options.pop(name) for name in _READING}
        command(*args, reading={k: v for k, v in given.items() if v is not None}, **options)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    for name, (kind, flag) in _READING.items():
        parameters.append(keyword(name, default=None, annotation=Annotated[kind | None, flag]))
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper


def read_settings(config: Path | None, assignments: list[str] | None, **flags: Any) -> "Settings":
    """Lay the flags that were given over the file `config`, and each `--set` over those."""
    from rulemeld.settings.loading import load_settings, override

    settings = load_settings(config, **flags)
    for assignment in assignments or ():
        settings = override(settings, **read_assignment(assignment))
    return settings


def read_mappings(given: list[str] | None) -> dict[str, str] | None:
    """Read each `--mapping SITE=FILE`. One without a site is for all."""
    return {site: file for site, _, file in (text.rpartition("=") for text in given or ())} or None


def read_assignment(assignment: str) -> dict[str, Any]:
    """Read `net.epochs=50` as a line of TOML would be read, but let text go without quotes."""
    from rulemeld.settings.loading import nested

    key, text = split_assignment(assignment, "--set", "KEY=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    section, *rest = key.split(".")
    if section == "columns" and len(rest) > 2:  # a column's own name may hold dots
        rest = [".".join(rest[:-1]), rest[-1]]
    elif section in ("costs", "flips") and rest:
        rest = [".".join(rest)]
    return nested([section, *rest], value)


def split_assignment(text: str, flag: str, form: str, *, last: bool = False) -> tuple[str, str]:
    """Split at the first `=`, or at the last. An error names the flag and the form it takes."""
    key, equals, value = text.rpartition("=") if last else text.partition("=")
    if not key or not equals:
        raise InputError(f"{flag} takes {form}, not {text!r}.")
    return key.strip(), value.strip()
