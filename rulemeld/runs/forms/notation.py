"""Conditions and tables in LaTeX and SymPy, for either form of model."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.grammar import IN_WORDS, quote
from rulemeld.logic.vocabulary import Vocabulary

if TYPE_CHECKING:
    from sympy.logic.boolalg import Boolean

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


class Table(NamedTuple):
    """A figure on too few rows to report is None."""

    headings: list[str]
    rows: list[list[str | float | None]]


def longtable(alignment: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are LaTeX already."""
    head, *body = (" & ".join(cells) + r" \\" for cells in (headings, *rows))
    start = [rf"\begin{{longtable}}{{{alignment}}}", r"\hline", head, r"\hline", r"\endhead"]
    return "\n".join([*start, *body, r"\hline", r"\end{longtable}", ""])


def latex_clause(clause: Clause, vocabulary: Vocabulary) -> str:
    """Its conditions, joined by the sign for and."""
    return r" $\land$ ".join(_condition(condition, vocabulary) for condition in clause)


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


def expression(clause: Clause, vocabulary: Vocabulary) -> "Boolean":
    """A number, a date or an ordered category's position is a symbol named after its column.

    `job = clerk` and `age is missing` are Boolean symbols of those names.
    """
    from sympy import And  # slow to import, and few runs need it

    return And(*(_expression(condition, vocabulary) for condition in clause))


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
