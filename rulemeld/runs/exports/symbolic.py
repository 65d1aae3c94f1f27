"""The rules as SymPy expressions. They are built from objects; no text is ever parsed."""

from typing import TYPE_CHECKING

from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.grammar import quote
from rulemeld.logic.rules import RuleList
from rulemeld.logic.vocabulary import Vocabulary

if TYPE_CHECKING:
    from sympy.logic.boolalg import Boolean


def to_sympy(rule_list: RuleList, vocabulary: Vocabulary) -> dict[str, "Boolean"]:
    """Return for each class an expression that is true on exactly the rows predicted as it.

    A number or date is a symbol named after its column. `job = clerk` and `age is missing` are
    Boolean symbols of those names.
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
