"""`rulemeld simulate` and `rulemeld compare`, which take the same options."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rulemeld.cli.options import (
    EpsilonOption,
    LeaveSiteOutOption,
    SubgroupOption,
    one_of,
    option,
    read_mappings,
    read_settings,
    split_assignment,
    with_reading_options,
)
from rulemeld.errors import InputError
from rulemeld.learners import LEARNERS
from rulemeld.strategies import STRATEGIES


def register(app: typer.Typer) -> None:
    """Add both commands."""
    command = with_reading_options(_command)
    app.command("simulate", help="Learn rules from sites that are simulated on this machine.")(
        command
    )
    app.command("compare", help="Run every strategy, and each site alone, on one split.")(command)


_common = partial(option, panel="Common options")
_sites = partial(option, panel="Sites and test rows")
_method = partial(option, panel="How rules are learned")
_rare = partial(option, panel="Rare options")


def _or_own(choices: str) -> str:
    return f"{choices} Or MODULE:NAME."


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
    codebook: Annotated[
        Path | None, _common("FILE", "The columns' kinds, units and labels.")
    ] = None,
    mapping: Annotated[
        list[str] | None, _sites("SITE=FILE", "Maps a site's file to the codebook; repeatable.")
    ] = None,
    group: Annotated[str | None, _sites("COL", "Whose a row is: a person is never split.")] = None,
    sites: Annotated[int | None, _sites("N", "Sites to spread one table over (10).")] = None,
    site_column: Annotated[str | None, _sites("COL", "One site per value of this column.")] = None,
    test_fraction: Annotated[
        float | None, _sites("F", "The fraction of rows kept for testing (0.2).")
    ] = None,
    test_data: Annotated[str | None, _sites("DATA", "Test on this instead.")] = None,
    subgroup: SubgroupOption = None,
    leave_site_out: LeaveSiteOutOption = None,
    epsilon: EpsilonOption = None,
    strategy: Annotated[str | None, _method("NAME", _or_own(one_of(STRATEGIES)))] = None,
    learner: Annotated[str | None, _method("NAME", _or_own(one_of(LEARNERS)))] = None,
    backbone: Annotated[
        str | None, _method("NAME", "The net for images, its file, or MODULE:FUNCTION (resnet18).")
    ] = None,
    edits: Annotated[str | None, _method("FILE", "An expert's edits to respect.")] = None,
    seed: Annotated[int | None, _method("N", "The source of all randomness (0).")] = None,
    objective: Annotated[str | None, _rare("NAME", "macro-f1 or accuracy (macro-f1).")] = None,
    cost: Annotated[
        list[str] | None, _rare("CLASS=COST", "The cost of missing a row of a class; repeatable.")
    ] = None,
    rounds: Annotated[int | None, _rare("N", "Rounds of training the net.")] = None,
    fraction_train: Annotated[
        float | None, _rare("F", "The fraction of sites that a round asks (1).")
    ] = None,
    weighting: Annotated[
        str | None, _rare("MODULE:NAME", "Your function that weighs the sites in a round.")
    ] = None,
    aggregator: Annotated[
        str | None, _rare("NAME", _or_own("A Flower strategy, such as FedMedian, for the weights."))
    ] = None,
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
    from rulemeld.settings.run import Settings

    # Flags have the names of the settings, so they need not be listed again.
    flags = {key: value for key, value in context.params.items() if key in Settings.model_fields}
    flags |= {"data": data or None, "drop": drop or None, "report": False if no_report else None}
    costs = dict(split_assignment(text, "--cost", "CLASS=COST", last=True) for text in cost or ())
    flags |= {
        "codebook": codebook,
        "mappings": read_mappings(mapping),
        "subgroup": subgroup or None,
    }
    settings = read_settings(config, assignments, **flags, costs=costs, reading=reading)
    if settings.resume and settings.out is None:
        raise InputError("--resume needs the --out of the unfinished run.")

    from rulemeld.cli import learning  # only now, so that a mistyped setting is refused at once

    if context.info_name == "simulate":
        learning.run_simulation(settings)
    else:
        learning.run_comparison(settings)
