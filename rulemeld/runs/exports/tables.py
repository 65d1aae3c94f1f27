"""One row for each rule, with its evidence in all and at each site.

The rules as a LaTeX table, which needs only the `longtable` package.
"""

from rulemeld.logic.formulas import Condition
from rulemeld.logic.printing import format_clause
from rulemeld.logic.table import format_date, format_number
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.runs.model import RuleModel
from rulemeld.runs.spreadsheet import csv_text

Cell = str | float | None


def rule_table(model: RuleModel) -> tuple[list[str], list[list[Cell]]]:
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


def to_csv(model: RuleModel) -> str:
    headings, rows = rule_table(model)
    text = csv_text([headings, *rows])
    return text if text.isascii() else "\ufeff" + text  # without the mark, Excel assumes ANSI


_OPERATORS = {"<=": r"\leq", ">=": r"\geq", "!=": r"\neq"}
# The default font encoding prints <, >, | and " as other signs, and joins -- into a dash.
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "-": "-{}",
        "`": "{}`",
    }
)


def to_latex(model: RuleModel) -> str:
    lines = [
        r"% Needs \usepackage{longtable}. The first rule that matches a row decides it.",
        r"\begin{longtable}{r p{0.45\linewidth} p{0.15\linewidth} r r}",
        r"\hline",
        r" & If & Then & Rows & Precision \\",
        r"\hline",
        r"\endhead",
    ]
    for order, rule in enumerate(model.lines, 1):
        when = r" $\land$ ".join(_condition(condition, model.vocabulary) for condition in rule.when)
        when = when or (r"\emph{otherwise}" if order > len(model.rules) else r"\emph{always}")
        support, precision = rule.evidence.support, rule.evidence.precision
        cells = [
            str(order),
            rf"\raggedright {when}",
            _escape(rule.then),
            "--" if support is None else str(support),
            "--" if precision is None else f"{precision:.2f}",
        ]
        lines.append(" & ".join(cells) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{longtable}", ""])


def _condition(condition: Condition, vocabulary: Vocabulary) -> str:
    feature = vocabulary.by_name[condition.column]
    name, value = _escape(feature.display_name or feature.name), condition.value
    operator = _OPERATORS.get(condition.op, condition.op)
    if value is None:
        return f"{name} {operator}"
    if isinstance(value, str) or feature.kind == "date":
        text = value if isinstance(value, str) else format_date(value)
        return f"{name}~${operator}$~{_escape(text)}"
    digits, _, power = format_number(value).partition("e")
    number = rf"{digits} \times 10^{{{int(power)}}}" if power else digits
    return f"{name}~${operator} {number}$"


def _escape(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text).translate(_ESCAPES)
