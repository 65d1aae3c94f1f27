"""Rules in the forms that other programs take: CSV and LaTeX from `forms`, and SQL from `sql`."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from rulemeld.errors import InputError, suggest
from rulemeld.runs.forms import writer_of
from rulemeld.runs.model import RuleModel
from rulemeld.runs.sql import to_sql

FORMATS = ("sql", "csv", "latex")
SQL_FLAGS = "--table, --dialect, --key and --explain shape a query"


def export(
    model: RuleModel,
    to: str,
    table: str | None = None,
    dialect: str | None = None,
    keys: Sequence[str] = (),
    explain: bool = False,
) -> str:
    """Return the rules as text in one of `FORMATS`. The other arguments are those of `to_sql`."""
    if to not in FORMATS:
        way_on = "That format needs --view." if to in ("text", "svg") else suggest(to, FORMATS)
        raise InputError(f"Rules cannot be exported to {to!r}. {way_on}")
    if to != "sql":
        if table is not None or dialect or keys or explain:
            raise InputError(f"{SQL_FLAGS}, so they need --to sql.")
        if to == "latex":
            return writer_of(model).latex(model)
        headings, rows = writer_of(model).table(model)
        return csv_file([headings, *rows])
    if model.learner == "visionlogic":
        raise InputError("Rules on images need their backbone, so SQL cannot apply them.")
    check_keys(keys)
    return to_sql(model, "data" if table is None else table, dialect, keys, explain)


def check_keys(keys: Sequence[str]) -> None:
    """Refuse key columns whose names the output has already."""
    for position, key in enumerate(keys):
        if key.lower() in ("prediction", "probability", "rule", *map(str.lower, keys[:position])):
            raise InputError(f"The output has a column {key!r} already. Choose another key.")


_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")
# Where the spreadsheet's own separator is not the comma, a new cell starts inside ours.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[-=+@])')


def csv_file(lines: Iterable[Iterable[object]]) -> str:
    """Return `csv_text` as a file that a spreadsheet opens rightly."""
    text = csv_text(lines)
    return text if text.isascii() else "\ufeff" + text  # without the mark, Excel assumes ANSI


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that starts like a formula. Numbers and bare signs stay."""
    text = _INNER_FORMULA.sub("'", text)
    starts_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if starts_formula and not _NUMBER.fullmatch(text) else text


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    """Return the lines as CSV, with every text made safe."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(
        [spreadsheet_safe(c) if isinstance(c, str) else c for c in line] for line in lines
    )
    return out.getvalue()
