"""Rules in the forms that other programs take: CSV, LaTeX, SymPy, and SQL from `sql`."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rulemeld.errors import InputError, suggest
from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.grammar import IN_WORDS, format_clause, quote
from rulemeld.logic.rules import RuleList
from rulemeld.logic.vocabulary import Vocabulary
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
        return to_csv(model) if to == "csv" else to_latex(model)
    if model.learner == "visionlogic":
        raise InputError("Rules on images need their backbone, so SQL cannot apply them.")
    check_keys(keys)
    return to_sql(model, "data" if table is None else table, dialect, keys, explain)


def check_keys(keys: Sequence[str]) -> None:
    """Refuse key columns whose names the output has already."""
    for position, key in enumerate(keys):
        if key.lower() in ("prediction", "probability", "rule", *map(str.lower, keys[:position])):
            raise InputError(f"The output has a column {key!r} already. Choose another key.")


_Value = str | float | None

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")
# Where the spreadsheet's own separator is not the comma, a new cell starts inside ours.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[-=+@])')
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


def rule_table(model: RuleModel) -> tuple[list[str], list[list[_Value]]]:
    """Return the headings and the rows. A figure on too few rows to report is None."""
    sites = list(dict.fromkeys(site for rule in model.lines for site in rule.evidence.sites))
    headings = ["order", "rule", "prediction", "probability", "support", "precision"]
    headings += ["precision_low", "precision_high"]
    headings += [f"{figure} at {site}" for site in sites for figure in ("support", "precision")]
    headings += ["training_precision", "source"]
    source = "training rows" + ", allowing for the rule's choice" * model.allows_for_choice
    rows = []
    for order, rule in enumerate(model.lines, 1):
        is_last, evidence = order > len(model.rules), rule.evidence
        text = "otherwise" if is_last else format_clause(rule.when, model.vocabulary)
        row: list[_Value] = [order, text, rule.then, evidence.probability]
        row += [evidence.support, evidence.precision, *(evidence.interval or (None, None))]
        for local in map(evidence.sites.get, sites):
            row += [local.support, local.precision] if local else [None, None]
        rows.append(
            [*row, evidence.observed if model.allows_for_choice else evidence.precision, source]
        )
    return headings, rows


def to_csv(model: RuleModel) -> str:
    """One row for each rule, with its evidence in all and at each site."""
    headings, rows = rule_table(model)
    return csv_file([headings, *rows])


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


def to_latex(model: RuleModel) -> str:
    """One row for each rule, in a table that needs only the `longtable` package."""
    kind = "Expected" if model.allows_for_choice else "Training"
    lines = [
        r"% Needs \usepackage{longtable}. The first rule that matches a row decides it.",
        r"\begin{longtable}{r p{0.45\linewidth} p{0.15\linewidth} r r}",
        r"\hline",
        rf" & If & Then & \shortstack{{\strut Training\\rows}} & "
        rf"\shortstack{{\strut {kind}\\precision}} \\",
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
            escape_latex(rule.then),
            "--" if support is None else str(support),
            "--" if precision is None else f"{precision:.2f}",
        ]
        lines.append(" & ".join(cells) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{longtable}", ""])


def _condition(condition: Condition, vocabulary: Vocabulary) -> str:
    feature = vocabulary.by_name[condition.column]
    name, (op, value) = escape_latex(feature.display_name or feature.name), feature.spell(condition)
    operator = _OPERATORS.get(op, op)
    if value is None:
        return f"{name} {operator}"
    if feature.labels and op in IN_WORDS:
        return f"{name} {IN_WORDS[op]} {escape_latex(value)}"
    if feature.labels or feature.clock or feature.kind in ("category", "date"):
        return f"{name}~${operator}$~{escape_latex(value)}"
    digits, _, power = value.partition("e")
    number = rf"{digits} \times 10^{{{int(power)}}}" if power else digits
    return f"{name}~${operator} {number}$" + (
        f"~{escape_latex(feature.unit)}" if feature.unit else ""
    )


def escape_latex(text: str) -> str:
    """Make LaTeX print the text as it is."""
    return "".join(char if char.isprintable() else " " for char in text).translate(_ESCAPES)


if TYPE_CHECKING:
    from sympy.logic.boolalg import Boolean


def to_sympy(rule_list: RuleList, vocabulary: Vocabulary) -> dict[str, "Boolean"]:
    """Return for each class an expression that is true on exactly the rows predicted as it.

    A number or date is a symbol named after its column, and so is the position of an ordered
    category. `job = clerk` and `age is missing` are Boolean symbols of those names.
    """
    from sympy import And, Not, Or  # slow to import, and few runs need it

    lines = [*rule_list.rules, ((), rule_list.otherwise)]
    matches = [And(*(_expression(c, vocabulary) for c in clause)) for clause, _ in lines]
    ways: dict[str, list[Boolean]] = {name: [] for name in vocabulary.classes}
    for position, (clause, label) in enumerate(lines):
        passed_over = [
            Not(match)
            for (earlier, other), match in zip(lines[:position], matches, strict=False)
            if other != label and not _are_exclusive(earlier, clause)
        ]
        ways[vocabulary.classes[label]].append(And(matches[position], *passed_over))
    return {name: Or(*found) for name, found in ways.items()}


def _are_exclusive(first: Clause, second: Clause) -> bool:
    return any(a.column == b.column and a.excludes(b) for a in first for b in second)


def _expression(condition: Condition, vocabulary: Vocabulary) -> "Boolean":
    from sympy import And, Float, Integer, Not, Rel, Symbol

    name, op, value = condition
    missing = Symbol(f"{quote(name)} is missing")
    if value is None:
        return missing if op == "is missing" else Not(missing)
    if isinstance(value, str):
        is_category = Symbol(f"{quote(name)} = {quote(value)}")
        if op == "=":
            return is_category
        holds = Not(is_category)
    else:
        number = Integer(int(value)) if float(value).is_integer() else Float(value)
        holds = Rel(Symbol(name), number, "==" if op == "=" else op)
    return And(holds, Not(missing)) if vocabulary.by_name[name].has_missing else holds
