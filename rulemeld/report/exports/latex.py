"""The rules as a LaTeX table, which needs only the `longtable` package."""

from rulemeld.logic.conditions import Condition
from rulemeld.logic.table import format_date, format_number
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.runs.model import Model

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


def to_latex(model: Model) -> str:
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
