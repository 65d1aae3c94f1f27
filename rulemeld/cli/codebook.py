"""`rulemeld codebook`: draft the study's data dictionary."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rulemeld.cli.options import option, read_settings, with_reading_options
from rulemeld.errors import InputError
from rulemeld.progress import log


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command()(with_reading_options(codebook))


def codebook(
    data: Annotated[str, typer.Argument(help="A sample table, or a REDCap data dictionary.")],
    label: Annotated[str | None, option("COL", "The column to predict (the last).")] = None,
    out: Annotated[Path | None, option("FILE", "Write it here, and not to the screen.")] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Draft a codebook: each column's kind, unit, range and categories."""
    from rulemeld.data.drafting import draft_codebook
    from rulemeld.storage import write_atomically

    if out is not None and out.exists():
        raise InputError(f"{out} exists already, and may hold your corrections. Name a new file.")
    text = draft_codebook(data, read_settings(None, None, label=label, reading=reading))
    if out is None:
        print(text, end="")
    else:
        write_atomically(out, text)
        log.info("Wrote %s. Read and correct it, and then give it as --codebook.", out)
