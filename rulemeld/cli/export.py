"""`rulemeld export`: a run's rules for a database, a spreadsheet or a paper."""

import sys
from typing import Annotated

import typer

from rulemeld.cli.apply import RunArgument, SizeOption, open_run


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    run: RunArgument,
    to: Annotated[str, typer.Option(metavar="FORMAT", help="sql, csv or latex.")],
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="The table that the SQL reads (data).")
    ] = None,
    max_literals: SizeOption = None,
) -> None:
    """Write the rules as SQL, as a CSV table or as LaTeX."""
    from rulemeld.report import exports

    text = exports.export(open_run(run, max_literals)._model, to.lower(), table)
    sys.stdout.buffer.write(text.encode())  # UTF-8 whatever the locale
