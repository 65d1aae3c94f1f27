"""`rulemeld show`, `predict` and `evaluate`: use a finished run.

`rulemeld export`: a run's rules for a database, a spreadsheet or a paper.
"""

import csv
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rulemeld.cli.reading_options import with_reading_options

if TYPE_CHECKING:
    from rulemeld.clients.inference import OpenedRun

RunArgument = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]
DataArgument = Annotated[str, typer.Argument(help="A table, or images.", show_default=False)]
SizeOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Use the run's best rules with at most N conditions."),
]


def register(app: typer.Typer) -> None:
    app.command()(show)
    app.command()(with_reading_options(predict))
    app.command()(with_reading_options(evaluate))
    app.command()(export)


def open_run(run: Path, max_literals: int | None = None) -> "OpenedRun":
    from rulemeld.clients.inference import OpenedRun

    return OpenedRun.open(run, max_literals)


def show(run: RunArgument, max_literals: SizeOption = None) -> None:
    """Print a run's rules and figures."""
    from rulemeld.progress import log
    from rulemeld.runs.summary import list_curve

    opened = open_run(run, max_literals)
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
    *,
    reading: dict[str, Any],
) -> None:
    """Write prediction,probability,rule as CSV, for each row or image."""
    from rulemeld.runs.exports.tables import spreadsheet_safe

    opened = open_run(run, max_literals)
    (labels, probabilities, reasons), images = opened.predict(opened.read(data, reading))
    classes = list(map(spreadsheet_safe, opened.model.classes))
    safe = {reason: spreadsheet_safe(reason) for reason in set(reasons)}
    writer = csv.writer(sys.stdout, lineterminator="\n")
    columns = {
        "prediction": map(classes.__getitem__, labels.tolist()),
        "probability": map("{:.4g}".format, probabilities.tolist()),
        "rule": map(safe.__getitem__, reasons),
    }
    columns |= {"image": map(spreadsheet_safe, images)} if images else {}
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))


def evaluate(
    run: RunArgument,
    data: DataArgument,
    max_literals: SizeOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score a run's rules on labelled data."""
    from rulemeld.runs.summary import list_metrics

    opened = open_run(run, max_literals)
    figures = opened.evaluate(opened.read(data, reading))
    print(json.dumps(figures.model_dump()) if as_json else list_metrics(figures, "labelled"))


def export(
    run: RunArgument,
    to: Annotated[str, typer.Option(metavar="FORMAT", help="sql, csv or latex.")],
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="The table that the SQL reads (data).")
    ] = None,
    max_literals: SizeOption = None,
) -> None:
    """Write the rules as SQL, as a CSV table or as LaTeX."""
    from rulemeld.runs import exports

    text = exports.export(open_run(run, max_literals).model, to.lower(), table)
    sys.stdout.buffer.write(text.encode())  # UTF-8 whatever the locale
