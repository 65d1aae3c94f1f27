"""Rules as text, printed and read back. Text is only matched against the vocabulary, never run.

rule      = "if" formula "then" class
formula   = product {"or" product}
product   = factor {"and" factor}
factor    = "(" formula ")" | "true" | condition
condition = column ("is" ["not"] ("missing" | "present" | value) | operator value [unit])
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, cast

import numpy as np

from rulemeld.errors import InputError, suggest
from rulemeld.logic.formulas import MAX_CLAUSE_LENGTH, Clause, Condition, Dnf, Op, tidy
from rulemeld.logic.rows import Rows
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.scorecard import Form, Scorecard, firing
from rulemeld.logic.spelling import EPOCH, name_key, parse_clock, text_key
from rulemeld.logic.vocabulary import Feature, Vocabulary

KEYWORDS = frozenset({"if", "then", "otherwise", "and", "or", "is", "true"})
NO_RULE = "no rule"  # of a card holds
IN_WORDS = {"=": "is", "!=": "is not"}
_PLAIN = re.compile(r"\w[\w.:/+-]*")
_WORD = re.compile(r'[^\s"<>=!()≤≥≠#]+')
_AFTER_IS = ("missing", "present", "not")
_TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>"(?:[^"\\]|\\.)*")|(?P<symbol><=|>=|!=|==|[<>=()≤≥≠])"""
    r"""|(?P<comment>\#.*)|(?P<word>[^\s"<>=!()≤≥≠]+)|(?P<stray>\S))""",
    re.DOTALL,
)
_OPERATORS = {op: op for op in ("<", "<=", ">", ">=", "=", "!=")}
_OPERATORS |= {"==": "=", "≤": "<=", "≥": ">=", "≠": "!="}
_MAX_NESTING = 20  # brackets are read by recursion
_MAX_CLAUSES = 1000  # each bracketed `or` doubles them


def quote(text: str) -> str:
    """Put a name or category in double quotes, unless it is one plain word."""
    if _PLAIN.fullmatch(text) and text.lower() not in KEYWORDS:
        return text
    return _in_quotes(text)


def _phrase(text: str, reserved: Sequence[str] = ()) -> str:
    """A codebook's words go without quotes wherever they read back as they are."""
    words = text.lower().split(" ")
    is_plain = text.isprintable() and all(map(_WORD.fullmatch, words))
    is_clear = KEYWORDS.isdisjoint(words) and words[0] not in reserved
    return text if is_plain and is_clear else _in_quotes(text)


def _in_quotes(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in quoted)


def format_condition(condition: Condition, vocabulary: Vocabulary) -> str:
    """`age > 55`, or in a codebook's words: `age > 55 years`, `chest pain is asymptomatic`."""
    feature = vocabulary.by_name[condition.column]
    is_prose = feature.display_name and vocabulary.has_words
    subject = (_phrase if is_prose else quote)(feature.display_name or feature.name)
    op, value = feature.spell(condition)
    if value is None:
        return f"{subject} {op}"
    if feature.labels:
        return f"{subject} {IN_WORDS.get(op, op)} {_phrase(value, _AFTER_IS)}"
    if feature.kind == "category":
        return f"{subject} {op} {quote(value)}"
    return f"{subject} {op} {value}" + (f" {_phrase(feature.unit)}" if feature.unit else "")


def format_clause(clause: Clause, vocabulary: Vocabulary) -> str:
    """Conditions joined by `and`; `true` if there are none."""
    return " and ".join(format_condition(condition, vocabulary) for condition in clause) or "true"


def format_formula(formula: Dnf, vocabulary: Vocabulary) -> str:
    """Join a formula's clauses by `or`, each in brackets if there are several."""
    clauses = [format_clause(clause, vocabulary) for clause in formula]
    return clauses[0] if len(clauses) == 1 else " or ".join(f"({c})" for c in clauses)


def format_rule(rule: Rule, vocabulary: Vocabulary) -> str:
    """`if ... then CLASS`, as `parse_rule` reads it."""
    outcome = quote(vocabulary.classes[rule.label])
    return f"if {format_clause(rule.clause, vocabulary)} then {outcome}"


def format_rules(form: Form, vocabulary: Vocabulary) -> list[str]:
    """Return one line per rule, and last `otherwise` or the cut-off."""
    if isinstance(form, Scorecard):
        texts = (format_clause(clause, vocabulary) for clause in form.clauses)
        lines = [f"{points:+} if {text}" for points, text in zip(form.points, texts, strict=True)]
        return [*lines, f"score >= {form.cutoff}: {quote(vocabulary.classes[form.event])}"]
    lines = [format_rule(rule, vocabulary) for rule in form.rules]
    return [*lines, f"otherwise {quote(vocabulary.classes[form.otherwise])}"]


def format_firing(
    clauses: Sequence[Clause], points: Sequence[int], vocabulary: Vocabulary
) -> list[str]:
    """A card's rules as a prediction names them. A leading sign would look like a formula."""
    return [f"{format_clause(c, vocabulary)} ({n:+})" for c, n in zip(clauses, points, strict=True)]


def format_reasons(form: Form, rows: Rows, vocabulary: Vocabulary) -> list[str]:
    """For each row, the rule that decides it, or all that add points."""
    if form.points is None:
        texts = [*(format_clause(clause, vocabulary) for clause in form.clauses), "otherwise"]
        return [texts[line] for line in rows.first_match(form.clauses).tolist()]
    texts = format_firing(form.clauses, form.points, vocabulary)
    patterns = (1 << np.arange(len(texts))) @ firing(rows, form.clauses)
    joined = {
        bits: "; ".join(text for bit, text in enumerate(texts) if bits >> bit & 1) or NO_RULE
        for bits in np.unique(patterns).tolist()
    }
    return [joined[bits] for bits in patterns.tolist()]


def format_classes(rule_list: RuleList, vocabulary: Vocabulary) -> dict[str, str]:
    """Sort a list's rules by class, for reading only. Their numbers keep the order."""
    grouped: dict[str, list[str]] = {}
    for number, (clause, label) in enumerate(rule_list.rules, 1):
        text = f"({number}: {format_clause(clause, vocabulary)})"
        grouped.setdefault(vocabulary.classes[label], []).append(text)
    grouped.setdefault(vocabulary.classes[rule_list.otherwise], []).append("otherwise")
    return {name: " or ".join(texts) for name, texts in grouped.items()}


class _Token(NamedTuple):
    kind: str
    text: str


def parse_formula(text: str, vocabulary: Vocabulary) -> Dnf:
    """Read conditions joined by `and`, `or` and brackets."""
    parser = _Parser(text, vocabulary)
    formula = parser.formula()
    parser.finish()
    return formula


def parse_rule(text: str, vocabulary: Vocabulary) -> tuple[Rule, ...]:
    """Read `if ... then CLASS`. A formula with `or` gives several rules."""
    parser = _Parser(text, vocabulary)
    parser.expect("if")
    formula = parser.formula()
    parser.expect("then")
    outcome = parser.name("a class")
    parser.finish()
    label = find_class(outcome, vocabulary)
    return tuple(Rule(clause, label) for clause in formula)


def find_feature(name: str, vocabulary: Vocabulary) -> Feature:
    """Look a column up by its name or its display name."""
    features = vocabulary.by_name | {
        feature.display_name: feature for feature in vocabulary.features if feature.display_name
    }
    return features[_look_up(name, features, name_key, "column")]


def find_class(name: str, vocabulary: Vocabulary) -> int:
    """Return a class's position. Case and spacing do not count."""
    return vocabulary.classes.index(_look_up(name, vocabulary.classes, text_key, "class"))


def _look_up(name: str, known: Iterable[str], key: Callable[[str], str], what: str) -> str:
    names = list(known)
    matches = [name] if name in names else [other for other in names if key(other) == key(name)]
    if len(matches) != 1:
        raise InputError(f"there is no {what} {name!r}. {suggest(name, names)}")
    return matches[0]


def _read_value(text: str, feature: Feature) -> float | str:
    if feature.kind == "category" or feature.codes:
        values: tuple[Any, ...] = feature.values
        known = dict(zip(feature.codes or values, values, strict=True))
        known |= dict(zip(feature.labels, values, strict=False))
        return known[_look_up(text, known, text_key, f"{feature.name!r} category")]
    try:
        if feature.clock:
            return parse_clock(text)
        if feature.kind == "date":
            elapsed = datetime.fromisoformat(text) - EPOCH
            return elapsed // timedelta(milliseconds=1) / 86_400_000  # as fine as dates are printed
        if math.isfinite(number := float(text.removesuffix(feature.unit or ""))):
            return number
    except (ValueError, TypeError):
        pass
    wanted = "a date such as 2024-01-31" if feature.kind == "date" else "a number"
    wanted = "a time such as 08:30" if feature.clock else wanted
    wanted += f" in {feature.unit}" if feature.unit else ""
    raise InputError(f"{feature.name!r} must be compared with {wanted}, not {text!r}")


def _tokens(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text.rstrip()):
        kind = str(match.lastgroup)
        piece = match[kind]
        if kind == "stray":
            raise InputError("a quote is not closed" if piece == '"' else f"unexpected {piece!r}")
        if kind == "quoted":
            try:
                piece = json.loads(piece, strict=False)
            except ValueError:
                raise InputError(f"write a backslash twice in {piece}") from None
        elif kind == "word" and piece.lower() in KEYWORDS:
            kind, piece = "symbol", piece.lower()
        if kind != "comment":
            tokens.append(_Token(kind, piece))
    return tokens


class _Parser:
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self._remaining = _tokens(text)[::-1]
        self._vocabulary = vocabulary

    def accept(self, symbol: str) -> bool:
        found = self._remaining[-1:] == [_Token("symbol", symbol)]
        if found:
            self._remaining.pop()
        return found

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self._expected(f"`{symbol}`")

    def finish(self) -> None:
        if self._remaining:
            raise self._expected("the end of the line")

    def formula(self, depth: int = 0) -> Dnf:
        clauses = self._product(depth)
        while self.accept("or"):
            clauses += self._product(depth)
            _check_size(len(clauses))
        return tuple(dict.fromkeys(clauses))

    def _product(self, depth: int) -> list[Clause]:
        clauses = list(self._factor(depth))
        while self.accept("and"):
            factor = self._factor(depth)
            _check_size(len(clauses) * len(factor))
            joined = (tidy(left + right) for left in clauses for right in factor)
            clauses = [clause for clause in joined if clause is not None]
            if not clauses:
                raise InputError("these conditions contradict each other")
            if max(map(len, clauses)) > MAX_CLAUSE_LENGTH:
                raise InputError(f"a rule may have at most {MAX_CLAUSE_LENGTH} conditions")
        return clauses

    def _factor(self, depth: int) -> Dnf:
        if self.accept("true"):
            return ((),)
        if not self.accept("("):
            return ((self._condition(),),)
        if depth >= _MAX_NESTING:
            raise InputError(f"brackets may be nested at most {_MAX_NESTING} deep")
        formula = self.formula(depth + 1)
        self.expect(")")
        return formula

    def _condition(self) -> Condition:
        feature = find_feature(self.name("a column"), self._vocabulary)
        if self.accept("is"):
            is_denied = self._accept_word("not")
            states = (state for state in _AFTER_IS[:2] if self._accept_word(state))
            if state := next(states, None):
                condition = Condition(feature.name, cast(Op, f"is {state}"))
            else:
                condition = Condition(feature.name, "=", self._value(feature))
            return condition.negated() if is_denied else condition
        op = next((op for written, op in _OPERATORS.items() if self.accept(written)), None)
        if op is None:
            raise self._expected("one of =, !=, <, <=, >, >= or `is`")
        value = self._value(feature)
        if feature.codes and op in (">=", "<"):  # as a search puts it, so that bans find it
            op, value = ">" if op == ">=" else "<=", float(value) - 1
        condition = Condition(feature.name, cast(Op, op), value)
        if not feature.fits(condition):
            raise InputError(f"{feature.name!r} holds categories, so use = or != with it")
        return condition

    def _value(self, feature: Feature) -> float | str:
        text = self.name("a value")
        if feature.unit and self._remaining and self._remaining[-1].kind == "quoted":
            text += f" {self.name('a unit')}"
        return _read_value(text, feature)

    def _accept_word(self, word: str) -> bool:
        found = [(kind, text.lower()) for kind, text in self._remaining[-1:]] == [("word", word)]
        if found:
            self._remaining.pop()
        return found

    def name(self, what: str) -> str:
        """Take quoted text, or the plain words up to the next keyword or operator."""
        if self._remaining and self._remaining[-1].kind == "quoted":
            return self._remaining.pop().text
        words = []
        while self._remaining and self._remaining[-1].kind == "word":
            words.append(self._remaining.pop().text)
        if not words:
            raise self._expected(f"{what} (in double quotes, unless it is a plain word)")
        return " ".join(words)

    def _expected(self, what: str) -> InputError:
        found = repr(self._remaining[-1].text) if self._remaining else "the end of the line"
        return InputError(f"expected {what}, found {found}")


def _check_size(clauses: int) -> None:
    if clauses > _MAX_CLAUSES:
        raise InputError(f"this line multiplies out to more than {_MAX_CLAUSES:,} rules")
