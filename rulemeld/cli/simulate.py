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

_MOST_RULES_SHOWN = 40


def register(app: typer.Typer) -> None:
    command = with_reading_options(_command)
    app.command("simulate", help="Learn rules from sites that are simulated on this machine.")(
        command
    )
    app.command("compare", help="Run every strategy, and each site alone, on one split.")(command)


def _option(metavar: str, description: str, *names: str) -> Any:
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
    label: Annotated[str | None, _option("COL", "The column to predict (the last).")] = None,
    drop: Annotated[list[str] | None, _option("COL", "A column to leave out; repeatable.")] = None,
    out: Annotated[str | None, _option("RUN", "The run folder (a new one in runs/).")] = None,
    strategy: Annotated[
        str | None, _option("NAME", "meld, lr-xfl, fedavg-logic, ddt or centralised.")
    ] = None,
    max_literals: Annotated[int | None, _option("N", "Most conditions in all rules.")] = None,
    objective: Annotated[str | None, _option("NAME", "macro-f1 or accuracy.")] = None,
    cost: Annotated[
        list[str] | None, _option("CLASS=COST", "Cost of missing a row of a class.")
    ] = None,
    edits: Annotated[str | None, _option("FILE", "An expert's edits to respect.")] = None,
    sites: Annotated[int | None, _option("N", "Sites to spread one table over (10).")] = None,
    site_column: Annotated[str | None, _option("COL", "One site per value of this column.")] = None,
    partition: Annotated[str | None, _option("HOW", "iid or dirichlet:ALPHA.")] = None,
    noisy_sites: Annotated[
        float | None, _option("SHARE", "Sites whose labels are shuffled.")
    ] = None,
    test_fraction: Annotated[float | None, _option("SHARE", "Rows kept for testing (0.2).")] = None,
    test_data: Annotated[str | None, _option("DATA", "Test on this instead.")] = None,
    learner: Annotated[str | None, _option("NAME", "entropy or visionlogic.")] = None,
    backbone: Annotated[
        str | None, _option("NAME", "The image model, or its weights file.")
    ] = None,
    rounds: Annotated[int | None, _option("N", "Rounds of training the net.")] = None,
    seed: Annotated[int | None, _option("N", "The source of all randomness (0).")] = None,
    engine: Annotated[str | None, _option("NAME", "local or flower.")] = None,
    config: Annotated[Path | None, _option("FILE", "A TOML file of settings.")] = None,
    assignments: Annotated[
        list[str] | None, _option("KEY=VALUE", "Any setting, such as net.epochs=50.", "--set")
    ] = None,
    overwrite: Annotated[
        bool | None, _option("", "Replace the run in --out.", "--overwrite")
    ] = None,
    resume: Annotated[bool | None, _option("", "Continue the run in --out.", "--resume")] = None,
    no_report: Annotated[bool, _option("", "Do not write report.html.", "--no-report")] = False,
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
        settings = override(settings, **_nested(assignment))
    if settings.resume and settings.out is None:
        raise InputError("--resume needs the --out of the unfinished run.")
    (_simulate if context.info_name == "simulate" else _compare)(settings)


def _simulate(settings: "Settings") -> None:
    from rulemeld.data.dealing import name_sources
    from rulemeld.report.summary import summarise
    from rulemeld.server.running import default_folder
    from rulemeld.simulations.engines import simulate

    out = Path(settings.out or default_folder(settings))
    record = simulate(name_sources(settings.data), settings.model_copy(update={"out": str(out)}))
    print(summarise(record, _MOST_RULES_SHOWN), flush=True)
    log.info("Saved the run in %s", out)


def _compare(settings: "Settings") -> None:
    from rulemeld.data.dealing import name_sources
    from rulemeld.report.summary import format_table
    from rulemeld.simulations.comparison import compare

    headings = ["", "accuracy", "macro-F1", "literals", "model", "Eq. 6", "fidelity", "exchanges"]
    print(format_table(headings, compare(name_sources(settings.data), settings)))


def _split(text: str, flag: str, form: str, *, last: bool = False) -> tuple[str, str]:
    key, equals, value = text.rpartition("=") if last else text.partition("=")
    if not key or not equals:
        raise InputError(f"{flag} takes {form}, not {text!r}.")
    return key.strip(), value.strip()


def _nested(assignment: str) -> dict[str, Any]:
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
