"""`rulemeld simulate` and `rulemeld compare`, which take the same options."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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


def option(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description, show_default=False)


def _command(
    context: typer.Context,
    data: Annotated[
        list[str] | None,
        typer.Argument(
            help="One table or image folder to spread over sites, or one for each site.",
            show_default=False,
        ),
    ] = None,
    label: Annotated[str | None, option("COL", "The column to predict (the last).")] = None,
    drop: Annotated[list[str] | None, option("COL", "A column to leave out; repeatable.")] = None,
    out: Annotated[str | None, option("RUN", "The run folder (a new one in runs/).")] = None,
    strategy: Annotated[
        str | None, option("NAME", "meld, lr-xfl, fedavg-logic, ddt or centralised.")
    ] = None,
    max_literals: Annotated[int | None, option("N", "Most conditions in all rules.")] = None,
    objective: Annotated[str | None, option("NAME", "macro-f1 or accuracy.")] = None,
    cost: Annotated[
        list[str] | None, option("CLASS=COST", "Cost of missing a row of a class.")
    ] = None,
    edits: Annotated[str | None, option("FILE", "An expert's edits to respect.")] = None,
    sites: Annotated[int | None, option("N", "Sites to spread one table over (10).")] = None,
    site_column: Annotated[str | None, option("COL", "One site per value of this column.")] = None,
    partition: Annotated[str | None, option("HOW", "iid or dirichlet:ALPHA.")] = None,
    noisy_sites: Annotated[
        float | None, option("SHARE", "Sites whose labels are shuffled.")
    ] = None,
    test_fraction: Annotated[float | None, option("SHARE", "Rows kept for testing (0.2).")] = None,
    test_data: Annotated[str | None, option("DATA", "Test on this instead.")] = None,
    learner: Annotated[str | None, option("NAME", "entropy or visionlogic.")] = None,
    backbone: Annotated[str | None, option("NAME", "The image model, or its weights file.")] = None,
    rounds: Annotated[int | None, option("N", "Rounds of training the net.")] = None,
    seed: Annotated[int | None, option("N", "The source of all randomness (0).")] = None,
    engine: Annotated[str | None, option("NAME", "local or flower.")] = None,
    config: Annotated[Path | None, option("FILE", "A TOML file of settings.")] = None,
    assignments: Annotated[
        list[str] | None, option("KEY=VALUE", "Any setting, such as net.epochs=50.", "--set")
    ] = None,
    overwrite: Annotated[
        bool | None, option("", "Replace the run in --out.", "--overwrite")
    ] = None,
    resume: Annotated[bool | None, option("", "Continue the run in --out.", "--resume")] = None,
    no_report: Annotated[bool, option("", "Do not write report.html.", "--no-report")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    from rulemeld.settings.loading import load_settings, override
    from rulemeld.settings.run import Settings

    # Flags have the names of the settings, so they need not be listed again.
    flags = {key: value for key, value in context.params.items() if key in Settings.model_fields}
    flags |= {"data": data or None, "drop": drop or None, "report": False if no_report else None}
    costs = dict(_split(text, "--cost", "CLASS=COST", last=True) for text in cost or ())
    settings = load_settings(config, **flags, costs=costs, reading=reading)
    for assignment in assignments or ():
        settings = override(settings, **read_assignment(assignment))
    if settings.resume and settings.out is None:
        raise InputError("--resume needs the --out of the unfinished run.")
    (_simulate if context.info_name == "simulate" else _compare)(settings)


def _simulate(settings: "Settings") -> None:
    from rulemeld.data.dealing import name_sources
    from rulemeld.report.page import write_page
    from rulemeld.report.summary import summarise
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
    from rulemeld.data.dealing import name_sources
    from rulemeld.report.page import PAGE, write_page
    from rulemeld.report.summary import format_table
    from rulemeld.simulations.comparison import compare

    headings = ["", "accuracy", "macro-F1", "literals", "model", "Eq. 6", "fidelity", "exchanges"]
    records = compare(name_sources(settings.data), settings)
    entries = records[settings.strategy].history.comparison
    print(format_table(headings, [list(dict(entry).values()) for entry in entries]), flush=True)
    if settings.out is not None and settings.report:
        for name, record in records.items():
            write_page(record, Path(settings.out, name))
        page = Path(settings.out, settings.strategy, PAGE)
        log.info("Open %s in a browser for the full report.", page)


def _split(text: str, flag: str, form: str, *, last: bool = False) -> tuple[str, str]:
    key, equals, value = text.rpartition("=") if last else text.partition("=")
    if not key or not equals:
        raise InputError(f"{flag} takes {form}, not {text!r}.")
    return key.strip(), value.strip()


def read_assignment(assignment: str) -> dict[str, Any]:
    """Read `net.epochs=50` as a line of TOML would be read, but let text go without quotes."""
    key, text = _split(assignment, "--set", "KEY=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    section, *rest = key.split(".")
    if section == "columns" and len(rest) > 2:  # a column's own name may hold dots
        rest = [".".join(rest[:-1]), rest[-1]]
    elif section == "costs" and rest:
        rest = [".".join(rest)]
    for part in reversed(rest):
        value = {part: value}
    return {section: value}
