"""Help that fits a screen: entries under headings, and rare options on a page of their own."""

import re
from collections import defaultdict
from pkgutil import resolve_name

import click
import typer
from typer.core import TyperCommand, TyperGroup

# `--help` only names the options under these headings, and `--help-more` explains them.
RARE = "Rare options"
READING = "Reading a table (each is guessed if not given)"

_OPTIONS = "Options"
_WIDEST_TERM = 22
# An option's help may hold one of these, which stands for the names that are registered.
_REGISTRIES = {
    "{strategies}": "rulemeld.strategies:STRATEGIES",
    "{learners}": "rulemeld.learners:LEARNERS",
}

Entries = dict[str, list[tuple[str, str]]]


class Group(TyperGroup):
    resolve_command = click.Group.resolve_command  # typer would repeat click's "Did you mean"

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        entries: Entries = defaultdict(list)
        for name, command in self.commands.items():
            entries[_heading(command) or "Commands"].append((name, command.get_short_help_str(200)))
        _write(entries | _entries(self.get_params(ctx)), formatter)


class Command(TyperCommand):
    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        more = [_HELP_MORE] if any(map(_is_rare, self.params)) else []
        return [*super().get_params(ctx), *more]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write(_entries([p for p in self.params if not _is_rare(p)]), formatter)
        if rare := [parameter.opts[0] for parameter in self.params if _is_rare(parameter)]:
            with formatter.section("More options, which --help-more explains"):
                # Text is also wrapped at hyphens, so they are hidden until that is done.
                names = click.wrap_text(" ".join(rare).replace("-", "_"), formatter.width - 2)
                for line in names.replace("_", "-").splitlines():
                    formatter.write(f"  {line}\n")


def add_commands(app: typer.Typer, commands: typer.Typer, heading: str) -> None:
    """Give `app` these commands, under one heading of its help."""
    for command in commands.registered_commands:
        command.rich_help_panel = heading
    for group in commands.registered_groups:
        group.rich_help_panel = heading
    _use_pages(commands)
    app.registered_commands += commands.registered_commands
    app.registered_groups += commands.registered_groups


def _use_pages(commands: typer.Typer) -> None:
    for command in commands.registered_commands:
        command.cls = Command
    for group in commands.registered_groups:
        group.cls = Group
        if group.typer_instance is not None:
            _use_pages(group.typer_instance)


def _show_more(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        formatter = ctx.make_formatter()
        ctx.command.format_usage(ctx, formatter)
        _write(_entries([p for p in ctx.command.params if _is_rare(p)]), formatter)
        click.echo(formatter.getvalue(), nl=False)
        ctx.exit()


_HELP_MORE = click.Option(
    ["--help-more"], is_flag=True, is_eager=True, expose_value=False, callback=_show_more
)


def _heading(entry: click.Parameter | click.Command) -> str | None:
    heading = getattr(entry, "rich_help_panel", None)
    return heading if isinstance(heading, str) else None


def _is_rare(parameter: click.Parameter) -> bool:
    return _heading(parameter) in (RARE, READING)


def _entries(parameters: list[click.Parameter]) -> Entries:
    entries: Entries = defaultdict(list)
    for parameter in parameters:
        term, text = " / ".join([*parameter.opts, *parameter.secondary_opts]), _help(parameter)
        if isinstance(parameter, click.Argument):
            entries["Arguments"].append((parameter.human_readable_name, text))
            continue
        if not getattr(parameter, "is_flag", False):
            term += f" {parameter.metavar or parameter.type.name.upper()}"
        entries[_heading(parameter) or _OPTIONS].append((term, text))
    return entries


def _help(parameter: click.Parameter) -> str:
    def names(found: re.Match[str]) -> str:
        *others, last = resolve_name(_REGISTRIES[found[0]])
        return f"{', '.join(others)} or {last}"

    text = re.sub("|".join(_REGISTRIES), names, getattr(parameter, "help", None) or "")
    if isinstance(parameter, click.Option) and parameter.required:
        return f"{text} Required."
    has_value = parameter.default is not None and not isinstance(parameter.default, bool)
    if has_value and getattr(parameter, "show_default", False):
        return f"{text.removesuffix('.')} ({parameter.default})."
    return text


def _write(entries: Entries, formatter: click.HelpFormatter) -> None:
    terms = [term for rows in entries.values() for term, _ in rows]
    width = min(max(map(len, terms), default=0), _WIDEST_TERM)
    for heading, rows in entries.items():
        with formatter.section(heading):
            formatter.write_dl([(term.ljust(width), text) for term, text in rows], col_max=width)
