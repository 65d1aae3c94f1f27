"""Rules as text for people. `parsing` reads that text back."""

import json
import re

from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.table import format_date, format_number
from rulemeld.logic.vocabulary import Vocabulary

KEYWORDS = frozenset({"if", "then", "otherwise", "and", "or", "is", "true"})
_PLAIN = re.compile(r"\w[\w.:/+-]*")


def quote(text: str) -> str:
    """Put a name or category in double quotes, unless it is one plain word."""
    if _PLAIN.fullmatch(text) and text.lower() not in KEYWORDS:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in quoted)


def format_condition(condition: Condition, vocabulary: Vocabulary) -> str:
    feature = vocabulary.by_name[condition.column]
    subject = f"{quote(feature.display_name or feature.name)} {condition.op}"
    if condition.value is None:
        return subject
    if isinstance(condition.value, str):
        return f"{subject} {quote(condition.value)}"
    spell = format_date if feature.kind == "date" else format_number
    return f"{subject} {spell(condition.value)}"


def format_clause(clause: Clause, vocabulary: Vocabulary) -> str:
    return " and ".join(format_condition(condition, vocabulary) for condition in clause) or "true"


def format_rule(rule: Rule, vocabulary: Vocabulary) -> str:
    outcome = quote(vocabulary.classes[rule.label])
    return f"if {format_clause(rule.clause, vocabulary)} then {outcome}"


def format_rules(rule_list: RuleList, vocabulary: Vocabulary) -> list[str]:
    """Return one line per rule, with `otherwise` last."""
    lines = [format_rule(rule, vocabulary) for rule in rule_list.rules]
    return [*lines, f"otherwise {quote(vocabulary.classes[rule_list.otherwise])}"]
