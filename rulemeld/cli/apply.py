"""`rulemeld show`, `predict`, `evaluate`, `validate`, `export` and `review`: use a run."""

import csv
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rulemeld.cli.options import SubgroupOption, option, read_mappings, with_reading_options
from rulemeld.errors import InputError
from rulemeld.progress import log

if TYPE_CHECKING:
    from rulemeld.clients.inference import OpenedRun

RunArgument = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]
DataArgument = Annotated[str, typer.Argument(help="A table, or images.", show_default=False)]
SizeOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Use the run's best rules with at most N conditions."),
]
BackboneOption = Annotated[
    str | None, option("NAME", "An image run's model, if it is your own code or has moved.")
]
MappingOption = Annotated[Path | None, option("FILE", "Renames, recodes and converts the columns.")]
NoCheckOption = Annotated[
    bool, option("", "Go on with data that is unlike the training rows.", "--no-check")
]
ViewOption = Annotated[
    str | None,
    option("NAME", "A table, not the rules: performance, diagnostics, participants, classes ..."),
]
GroupOption = Annotated[str | None, option("COL", "Whose a row is, for the intervals.")]
KeyOption = Annotated[list[str] | None, option("COL", "A column to carry through; repeatable.")]
ClassOption = Annotated[str | None, option("NAME", "Only this class of the view.", "--class")]


def register(app: typer.Typer) -> None:
    """Add the commands."""
    app.command()(show)
    app.command()(with_reading_options(predict))
    app.command()(with_reading_options(evaluate))
    app.command()(with_reading_options(validate))
    app.command()(export)
    app.command()(review)


def open_run(
    run: Path, max_literals: int | None = None, backbone: str | None = None
) -> "OpenedRun":
    """Read a run folder, with its best rules of at most `max_literals` conditions."""
    from rulemeld.clients.inference import OpenedRun

    return OpenedRun.open(run, max_literals, backbone)


def show(
    run: RunArgument,
    max_literals: SizeOption = None,
    view: ViewOption = None,
    class_name: ClassOption = None,
) -> None:
    """Print a run's rules and figures."""
    from rulemeld.runs.summary import list_curve

    opened = open_run(run, max_literals)
    if view is not None or class_name is not None:
        print(opened.export("text", view, class_name), end="")
        return
    print(opened)
    if record := opened.whole:
        if record.curve.points:
            print(f"\n{list_curve(record)}")
        for warning in record.history.warnings:
            log.warning("%s", warning)


def predict(
    run: RunArgument,
    data: DataArgument,
    max_literals: SizeOption = None,
    backbone: BackboneOption = None,
    mapping: MappingOption = None,
    no_check: NoCheckOption = False,
    key: KeyOption = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Write prediction,probability,rule as CSV. Probabilities come from the training rows."""
    from rulemeld.runs.exports import spreadsheet_safe

    opened = open_run(run, max_literals, backbone)
    table = opened.read(data, reading, mapping, check=not no_check, keys=key or ())
    (labels, probabilities, reasons), images = opened.predict(table)
    classes = list(map(spreadsheet_safe, opened.model.classes))
    safe = {reason: spreadsheet_safe(reason) for reason in set(reasons)}
    writer = csv.writer(sys.stdout, lineterminator="\n")
    columns = {
        spreadsheet_safe(name): (spreadsheet_safe(cell or "") for cell in own.cells())
        for name, own in table.carried.items()
    } | {
        "prediction": map(classes.__getitem__, labels.tolist()),
        "probability": map("{:.4g}".format, probabilities.tolist()),
        "rule": map(safe.__getitem__, reasons),
    }
    if images:
        columns["image"] = map(spreadsheet_safe, images)
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))


def evaluate(
    run: RunArgument,
    data: DataArgument,
    max_literals: SizeOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    backbone: BackboneOption = None,
    mapping: MappingOption = None,
    no_check: NoCheckOption = False,
    group: GroupOption = None,
    subgroup: SubgroupOption = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Score a run's rules on labelled data."""
    from rulemeld.runs.views.evidence import list_figures

    opened = open_run(run, max_literals, backbone)
    table = opened.read(data, reading, mapping, check=not no_check)
    metrics = opened.evaluate(table, group, subgroup or ())
    print(json.dumps(metrics.model_dump()) if as_json else list_figures(metrics, "labelled"))


def validate(
    run: RunArgument,
    data: Annotated[
        list[str] | None,
        typer.Argument(help="A file for each simulated site. Without any, real sites."),
    ] = None,
    study: Annotated[
        Path | None, option("STUDY", "The study to ask (the one that RUN lies in).")
    ] = None,
    site: Annotated[
        list[str] | None, option("NAME", "A real site to ask; repeatable (all new ones).")
    ] = None,
    site_column: Annotated[str | None, option("COL", "One site per value of this column.")] = None,
    mapping: Annotated[
        list[str] | None, option("SITE=FILE", "Maps a file to the codebook; repeatable.")
    ] = None,
    max_literals: SizeOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    backbone: BackboneOption = None,
    no_check: NoCheckOption = False,
    group: GroupOption = None,
    subgroup: SubgroupOption = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Score a run's rules at sites that took no part, and add that to its report."""
    from rulemeld.cli.learning import run_validation

    if (data and (study or site)) or (not data and (site_column or mapping or backbone or reading)):
        raise InputError(
            "Give either files, with the flags for reading them, or --study and --site."
        )
    opened = open_run(run, max_literals, backbone)
    options: dict[str, Any] = {"group": group, "subgroup": subgroup or (), "check": not no_check}
    options |= {"reading": reading, "site_column": site_column, "mappings": read_mappings(mapping)}
    run_validation(run, opened, data, study, site or (), as_json=as_json, **options)


def export(
    run: RunArgument,
    to: Annotated[str, option("FORMAT", "sql, csv or latex. For a view: csv, latex, text or svg.")],
    table: Annotated[str | None, option("NAME", "The table that the SQL reads (data).")] = None,
    dialect: Annotated[
        str | None,
        option(
            "NAME",
            "sqlite, duckdb, postgresql, mysql, sqlserver, oracle, bigquery, snowflake or spark.",
        ),
    ] = None,
    key: KeyOption = None,
    explain: Annotated[
        bool, option("", "The SQL also gives probability and rule.", "--explain")
    ] = False,
    max_literals: SizeOption = None,
    view: ViewOption = None,
    class_name: ClassOption = None,
) -> None:
    """Write the rules as SQL, as a CSV table or as LaTeX."""
    sql = {"table": table, "dialect": dialect, "keys": key or (), "explain": explain}
    text = open_run(run, max_literals).export(to.lower(), view, class_name, **sql)
    sys.stdout.buffer.write(text.encode())  # UTF-8 whatever the locale


def review(
    run: RunArgument,
    edits: Annotated[Path, option("FILE", "Lines such as `ban rule 2`.")],
    out: Annotated[Path | None, option("RUN", "The new version's folder (RUN-v2).")] = None,
    max_literals: SizeOption = None,
    data: Annotated[
        list[str] | None, option("DATA", "Where the simulated data is now; repeatable.")
    ] = None,
    test_data: Annotated[str | None, option("DATA", "Where the test data is now.")] = None,
    study: Annotated[
        Path | None, option("STUDY", "The study to ask (the one that RUN lies in).")
    ] = None,
    backbone: BackboneOption = None,
    overwrite: Annotated[bool, option("", "Replace the run in --out.", "--overwrite")] = False,
    no_report: Annotated[bool, option("", "Do not write report.html.", "--no-report")] = False,
) -> None:
    """Score an expert's edits at the sites, and save a new version."""
    from rulemeld.cli.learning import run_review

    run_review(
        run, edits, out, max_literals, data, test_data, study, backbone, overwrite, not no_report
    )
