"""`rulemeld simulate` and `rulemeld compare`, which take the same options."""

import tomllib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rulemeld.cli.help_pages import RARE
from rulemeld.cli.reading_options import with_reading_options
from rulemeld.errors import InputError
from rulemeld.progress import log

if TYPE_CHECKING:
    from rulemeld.settings.run import Settings

MOST_RULES_SHOWN = 40


def register(app: typer.Typer) -> None:
    command = with_reading_options(_command)
    app.command("simulate", help="Learn rules from sites that are simulated on this machine.")(
        command
    )
    app.command("compare", help="Run every strategy, and each site alone, on one split.")(command)


def option(metavar: str, description: str, *names: str, heading: str | None = None) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=description, show_default=False, rich_help_panel=heading
    )


_common = partial(option, heading="Common options")
_sites = partial(option, heading="Sites and test rows")
_method = partial(option, heading="How rules are learned")
_rare = partial(option, heading=RARE)


def _command(
    context: typer.Context,
    data: Annotated[
        list[str] | None,
        typer.Argument(
            help="A table, image folder or built-in name (breast-cancer). "
            "One is spread over sites; several are one site each."
        ),
    ] = None,
    label: Annotated[str | None, _common("COL", "The column to predict (the last).")] = None,
    drop: Annotated[list[str] | None, _common("COL", "A column to leave out; repeatable.")] = None,
    max_literals: Annotated[
        int | None, _common("N", "Most conditions in all rules together.")
    ] = None,
    out: Annotated[str | None, _common("RUN", "The run folder (a new one in runs/).")] = None,
    overwrite: Annotated[
        bool | None, _common("", "Replace the run in --out.", "--overwrite")
    ] = None,
    config: Annotated[Path | None, _common("FILE", "A TOML file of settings.")] = None,
    assignments: Annotated[
        list[str] | None, _common("KEY=VALUE", "Any setting, such as min-count=10.", "--set")
    ] = None,
    sites: Annotated[int | None, _sites("N", "Sites to spread one table over (10).")] = None,
    site_column: Annotated[str | None, _sites("COL", "One site per value of this column.")] = None,
    test_fraction: Annotated[
        float | None, _sites("F", "The fraction of rows kept for testing (0.2).")
    ] = None,
    test_data: Annotated[str | None, _sites("DATA", "Test on this instead.")] = None,
    strategy: Annotated[str | None, _method("NAME", "{strategies}.")] = None,
    learner: Annotated[str | None, _method("NAME", "{learners}.")] = None,
    backbone: Annotated[
        str | None, _method("NAME", "The pretrained net for images, or its file (resnet18).")
    ] = None,
    edits: Annotated[str | None, _method("FILE", "An expert's edits to respect.")] = None,
    seed: Annotated[int | None, _method("N", "The source of all randomness (0).")] = None,
    objective: Annotated[str | None, _rare("NAME", "macro-f1 or accuracy (macro-f1).")] = None,
    cost: Annotated[
        list[str] | None, _rare("CLASS=COST", "The cost of missing a row of a class; repeatable.")
    ] = None,
    rounds: Annotated[int | None, _rare("N", "Rounds of training the net.")] = None,
    partition: Annotated[
        str | None, _rare("HOW", "How rows are spread: iid or dirichlet:ALPHA (iid).")
    ] = None,
    noisy_sites: Annotated[
        float | None, _rare("F", "The fraction of sites that get noise (0).")
    ] = None,
    noise: Annotated[
        str | None, _rare("KIND", "shuffle, class-flip or concept-flip (shuffle).")
    ] = None,
    noise_level: Annotated[
        float | None, _rare("F", "The fraction of their rows that it touches (1).")
    ] = None,
    engine: Annotated[
        str | None, _rare("NAME", "local, or flower for real processes (local).")
    ] = None,
    resume: Annotated[bool | None, _rare("", "Continue the run in --out.", "--resume")] = None,
    no_report: Annotated[bool, _rare("", "Do not write report.html.", "--no-report")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    from rulemeld.settings.loading import load_settings
    from rulemeld.settings.run import Settings

    # Flags have the names of the settings, so they need not be listed again.
    flags = {key: value for key, value in context.params.items() if key in Settings.model_fields}
    flags |= {"data": data or None, "drop": drop or None, "report": False if no_report else None}
    costs = dict(split_assignment(text, "--cost", "CLASS=COST", last=True) for text in cost or ())
    settings = load_settings(config, **flags, costs=costs, reading=reading)
    settings = with_assignments(settings, assignments)
    if settings.resume and settings.out is None:
        raise InputError("--resume needs the --out of the unfinished run.")
    (_simulate if context.info_name == "simulate" else _compare)(settings)


def _simulate(settings: "Settings") -> None:
    from rulemeld.data.partitions import name_sources
    from rulemeld.runs.report.page import write_page
    from rulemeld.runs.summary import summarise
    from rulemeld.server.running import default_folder
    from rulemeld.simulations.engines import simulate

    out = Path(settings.out or default_folder(settings))
    unreported = settings.model_copy(update={"out": str(out), "report": False})
    record = simulate(name_sources(settings.data), unreported)
    print(summarise(record, MOST_RULES_SHOWN), flush=True)
    log.info("Saved the run in %s", out)
    if settings.report:  # only now, so that the rules are not kept waiting
        log.info("Open %s in a browser for the full report.", write_page(record, out))


def _compare(settings: "Settings") -> None:
    from rulemeld.data.partitions import name_sources
    from rulemeld.runs.report.page import PAGE, write_page
    from rulemeld.runs.summary import format_table
    from rulemeld.simulations.comparison import compare

    headings = ["", "accuracy", "macro-F1", "conditions", "model", "Eq. 6", "fidelity", "exchanges"]
    records = compare(name_sources(settings.data), settings)
    entries = records[settings.strategy].history.comparison
    print(format_table(headings, [list(dict(entry).values()) for entry in entries]), flush=True)
    if settings.out is not None and settings.report:
        for name, record in records.items():
            write_page(record, Path(settings.out, name))
        page = Path(settings.out, settings.strategy, PAGE)
        log.info("Open %s in a browser for the full report.", page)


def split_assignment(text: str, flag: str, form: str, *, last: bool = False) -> tuple[str, str]:
    key, equals, value = text.rpartition("=") if last else text.partition("=")
    if not key or not equals:
        raise InputError(f"{flag} takes {form}, not {text!r}.")
    return key.strip(), value.strip()


def with_assignments(settings: "Settings", assignments: list[str] | None) -> "Settings":
    from rulemeld.settings.loading import override

    for assignment in assignments or ():
        settings = override(settings, **read_assignment(assignment))
    return settings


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
