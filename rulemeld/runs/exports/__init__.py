"""Rules in the forms that other programs take: SQL, CSV, LaTeX and SymPy."""

from rulemeld.errors import InputError, suggest
from rulemeld.runs.exports.sql import to_sql
from rulemeld.runs.exports.tables import to_csv, to_latex
from rulemeld.runs.model import RuleModel

FORMATS = ("sql", "csv", "latex")


def export(model: RuleModel, to: str, table: str | None = None) -> str:
    """Return the rules as text in one of `FORMATS`. `table` is the one that the SQL reads."""
    if to not in FORMATS:
        raise InputError(f"Rules cannot be exported to {to!r}. {suggest(to, FORMATS)}")
    if to != "sql":
        if table is not None:
            raise InputError("--table names the table of a query, so it needs --to sql.")
        return to_csv(model) if to == "csv" else to_latex(model)
    if model.learner == "visionlogic":
        raise InputError("Rules on images need their backbone, so SQL cannot apply them.")
    table = "data" if table is None else table
    return to_sql(
        model.rule_list, model.vocabulary, table, model.reading.missing, model.missing_codes
    )
