"""One row for each rule, with its evidence in all and at each site."""

from rulemeld.logic.printing import format_clause
from rulemeld.report.spreadsheet import csv_text
from rulemeld.runs.model import Model

Cell = str | float | None


def rule_table(model: Model) -> tuple[list[str], list[list[Cell]]]:
    """Return the headings and the rows. A figure on too few rows to report is None."""
    sites = list(dict.fromkeys(site for rule in model.lines for site in rule.evidence.sites))
    headings = ["order", "rule", "prediction", "probability", "support", "precision"]
    headings += ["precision_low", "precision_high"]
    headings += [f"{figure} at {site}" for site in sites for figure in ("support", "precision")]
    rows = []
    for order, rule in enumerate(model.lines, 1):
        is_last, evidence = order > len(model.rules), rule.evidence
        text = "otherwise" if is_last else format_clause(rule.when, model.vocabulary)
        row: list[Cell] = [order, text, rule.then, evidence.probability]
        row += [evidence.support, evidence.precision, *(evidence.interval or (None, None))]
        for local in map(evidence.sites.get, sites):
            row += [local.support, local.precision] if local else [None, None]
        rows.append(row)
    return headings, rows


def to_csv(model: Model) -> str:
    headings, rows = rule_table(model)
    text = csv_text([headings, *rows])
    return text if text.isascii() else "\ufeff" + text  # without the mark, Excel assumes ANSI
