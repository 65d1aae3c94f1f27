"""Reading an expert's edits. `constraints.py` puts them to work.

    pin RULE                    ban RULE                    ban column NAME
    add RULE                    rewrite RULE as RULE        otherwise CLASS

RULE is written as it is printed, or as `rule 3`. A file is read in two steps, because banned
columns must be known before there is a vocabulary.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from rulemeld.errors import InputError, suggest
from rulemeld.logic.grammar import find_class, find_feature, parse_formula, parse_rule, quote
from rulemeld.logic.rules import ANY_CLASS, MAX_RULES, Rule, normal, uses
from rulemeld.logic.scorecard import MOST_POINTS
from rulemeld.logic.spelling import name_key
from rulemeld.logic.vocabulary import Vocabulary

MAX_EDITS = 2_000
VERBS = ("pin", "ban", "add", "rewrite", "otherwise", "score")

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
# Word processors curl the quotes that people type.
_PIECE = re.compile(rf'{_QUOTED}|[“„](?P<curled>[^"“”„]*+)[”“]|(?P<comment>(?<![^\s")])#.*)')
_START = re.compile(r"(?P<verb>[^\s:]*):?\s*(?P<rest>.*)", re.DOTALL)
_COLUMN = re.compile(r"column\b:?\s*(?P<name>.*)", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"(?:rule\s*)?(?P<number>[0-9]{1,9})", re.IGNORECASE)
_AS = re.compile(r"\s(?:as|to|->)\s+(?=([-+\u2212]?\d+\s+)?if\b)", re.IGNORECASE)
_POINTS = re.compile(
    r"(?P<points>[-+\u2212]?\d{1,9})\s+(?P<rule>if\b.*)", re.IGNORECASE | re.DOTALL
)
_CUTOFF = re.compile(r"(?:>=|\u2265)\s*(?P<cutoff>[-+]?\d{1,9})\s*(?::\s*(?P<name>.+))?")


class Line(NamedTuple):
    """One edit as written. `verb` is one of `VERBS`, or `ban column`; `rest` has no comment."""

    number: int
    verb: str
    rest: str
    written: str


class Edit(NamedTuple):
    """A line, looked up. `rules` are those that it names, and `replacement` those of a rewrite."""

    line: Line
    rules: tuple[Rule, ...] = ()
    replacement: tuple[Rule, ...] = ()
    column: str = ""
    label: int = 0
    by_number: bool = False
    points: int = 0  # of the rules that it puts on a card, if it gives any
    cutoff: int | None = None

    @property
    def wanted(self) -> tuple[Rule, ...]:
        """The rules that this edit puts in."""
        return self.rules if self.line.verb in ("pin", "add") else self.replacement

    @property
    def unwanted(self) -> tuple[Rule, ...]:
        """The rules that this edit takes out, apart from those of a banned column."""
        return self.rules if self.line.verb in ("ban", "rewrite") else ()


@dataclass(frozen=True)
class Edits:
    """The lines of one file, before their names are looked up."""

    source: str
    lines: tuple[Line, ...] = ()

    @classmethod
    def of(cls, text: str, source: str) -> "Edits":
        """Split a text into edits. `source` names it in messages."""
        lines = []
        for number, written in enumerate(re.split(r"\r\n?|\n", text), start=1):
            if bare := _PIECE.sub(_plain, written).strip():
                with _at(source, number):
                    lines.append(Line(number, *_split_verb(bare), written.strip()))
            if len(lines) > MAX_EDITS:
                raise InputError(f"{source} has more than {MAX_EDITS:,} edits.")
        return cls(source, tuple(lines))

    @property
    def column_bans(self) -> tuple[Line, ...]:
        """The lines that can be heeded before there is a vocabulary."""
        return tuple(line for line in self.lines if line.verb == "ban column")

    def error(self, line: Line, problem: str) -> InputError:
        """Return an error that names the file and the line."""
        return _placed(self.source, line.number, problem)

    def resolve(
        self,
        vocabulary: Vocabulary,
        current: Sequence[Rule] | None = None,
        hidden: Mapping[str, str] | None = None,
        event: int | None = None,
    ) -> list[Edit]:
        """Look up every name, and refuse edits that contradict each other.

        `current` are the rules under review. `hidden` names the columns that have left the
        vocabulary, under each name that they go by. `event` is that of a card under review.
        """
        gone = {name_key(alias): name for alias, name in (hidden or {}).items()}
        edits, size = [], 0
        for line in self.lines:
            with _at(self.source, line.number):
                edits.append(_resolve(line, vocabulary, current, gone, event))
                size += len(edits[-1].rules) + len(edits[-1].replacement)
                if size > MAX_RULES:
                    raise InputError(f"the edits multiply out to more than {MAX_RULES:,} rules")
        self._refuse_conflicts(edits)
        return edits

    def _refuse_conflicts(self, edits: Sequence[Edit]) -> None:
        columns = {edit.column: edit.line for edit in edits if edit.column}
        unwanted: dict[Rule, Line] = {}
        for edit in edits:
            for rule in map(normal, edit.unwanted):
                first = unwanted.setdefault(rule, edit.line)
                if first != edit.line and "rewrite" in (first.verb, edit.line.verb):
                    raise self.error(edit.line, f"line {first.number} changes this rule too")
        for edit in edits:
            for rule in map(normal, edit.wanted):
                clashes = [line for name, line in columns.items() if uses(rule, [name])]
                for line in (*clashes, unwanted.get(rule, edit.line)):
                    if line != edit.line:
                        problem = f"line {line.number} forbids this rule. Remove one of the two"
                        raise self.error(edit.line, problem)


def _plain(piece: re.Match[str]) -> str:
    if piece["curled"] is not None:
        return json.dumps(piece["curled"], ensure_ascii=False)
    return "" if piece["comment"] else piece[0]


def _split_verb(text: str) -> tuple[str, str]:
    start = _START.fullmatch(text)
    assert start
    verb, rest = start["verb"].lower(), start["rest"]
    if verb == "if" or _POINTS.fullmatch(text):
        raise InputError("say what to do with this rule: put `pin`, `add` or `ban` before it")
    if verb not in VERBS:
        raise InputError(f"there is no edit {start['verb'][:40]!r}. {suggest(verb, VERBS)}")
    if verb == "ban" and (column := _COLUMN.fullmatch(rest)):
        return "ban column", _unquote(column["name"], "a column")
    return verb, _unquote(rest, "a class") if verb == "otherwise" else rest


def _unquote(text: str, what: str) -> str:
    try:
        name = json.loads(text, strict=False) if text.startswith('"') else text
    except ValueError:
        raise InputError(f"expected {what}, as one name in double quotes") from None
    if not name:
        raise InputError(f"expected {what}, found the end of the line")
    return name


def _resolve(
    line: Line,
    vocabulary: Vocabulary,
    current: Sequence[Rule] | None,
    gone: Mapping[str, str],
    event: int | None,
) -> Edit:
    if line.verb == "ban column":
        known = gone.get(name_key(line.rest))
        return Edit(line, column=known or find_feature(line.rest, vocabulary).name)
    if line.verb == "score":
        if event is None:
            raise InputError("only the review of a scorecard can set a cut-off")
        found = _CUTOFF.fullmatch(line.rest)
        if not found or (
            found["name"] and find_class(_unquote(found["name"], "a class"), vocabulary) != event
        ):
            raise InputError(f"expected `score >= NUMBER: {quote(vocabulary.classes[event])}`")
        return Edit(line, cutoff=int(found["cutoff"]))
    if line.verb == "otherwise":
        if event is not None:
            raise InputError(
                "a scorecard has no `otherwise`. Move its cut-off with `score >= NUMBER`"
            )
        if current is None:
            raise InputError("a new run chooses its own `otherwise`. Change it in a review")
        return Edit(line, label=find_class(line.rest, vocabulary))
    try:
        return _resolve_rules(line, vocabulary, current, event)
    except InputError as error:
        unknown = re.search(r"no column (['\"])(.*?)\1\.", str(error))
        if not unknown or name_key(unknown[2]) not in gone:
            raise
        if line.verb == "ban":
            return Edit(line)
        raise InputError(f"the column {unknown[2]!r} is banned or dropped in this run") from None


def _resolve_rules(
    line: Line, vocabulary: Vocabulary, current: Sequence[Rule] | None, event: int | None
) -> Edit:
    text, edit = line.rest, Edit(line)
    if line.verb == "rewrite":
        joint = _AS.search(_masked(text))
        if joint is None:
            raise InputError("expected `rewrite RULE as if ... then ...`")
        replacement, points = _parse(text[joint.end() :], vocabulary, event)
        text = text[: joint.start()].strip()
        edit = Edit(line, replacement=replacement, points=points)
    if number := _NUMBER.fullmatch(text):
        return edit._replace(rules=(_numbered(int(number["number"]), current),), by_number=True)
    if not (re.match(r"if\b", text, re.IGNORECASE) or _POINTS.fullmatch(text)):
        column = ", or `column` and a column's name" if line.verb == "ban" else ""
        raise InputError(f"expected `if ... then ...`, or `rule` and a rule's number{column}")
    if line.verb == "ban" and not re.search(r"\bthen\b", _masked(text), re.IGNORECASE):
        formula = parse_formula(text[text.lower().index("if") + 2 :], vocabulary)
        return Edit(line, tuple(Rule(clause, ANY_CLASS) for clause in formula))
    rules, points = _parse(text, vocabulary, event)
    return edit._replace(rules=rules, points=edit.points if edit.replacement else points)


def _parse(text: str, vocabulary: Vocabulary, event: int | None) -> tuple[tuple[Rule, ...], int]:
    """Also return the rule's points, or 0 if it names its class instead."""
    points = 0
    if scored := _POINTS.fullmatch(text):
        if event is None:
            raise InputError("only a scorecard's review takes points. Write `if ... then CLASS`")
        if not 0 < abs(points := int(scored["points"].replace("\u2212", "-"))) <= MOST_POINTS:
            raise InputError(f"a rule has 1 to {MOST_POINTS} points, for or against")
        outcome = vocabulary.classes[event if points > 0 else 1 - event]
        text = f"{scored['rule']} then {quote(outcome)}"
    rules = parse_rule(text, vocabulary)
    if not all(rule.clause for rule in rules):
        raise InputError("this rule holds for every row. Write `otherwise CLASS` for that")
    if points and len(rules) > 1:
        raise InputError("a row would get the points for each side of `or`. Write a rule for each")
    return rules, points


def _numbered(number: int, current: Sequence[Rule] | None) -> Rule:
    if current is None:
        raise InputError(
            "a new run has no numbered rules yet. Write the rule out, or give the "
            "standing-edits.txt that a review saves"
        )
    if not 1 <= number <= len(current):
        raise InputError(f"there is no rule {number}: the run has {len(current)}")
    return current[number - 1]


def _masked(text: str) -> str:
    """Blank out quoted names, so that words inside them are not taken for keywords."""
    return re.sub(_QUOTED, lambda quoted: "_" * len(quoted[0]), text)


@contextmanager
def _at(source: str, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _placed(source, number, str(error)) from None


def _placed(source: str, number: int, problem: str) -> InputError:
    stop = "" if problem.endswith((".", "?")) else "."
    return InputError(f"{source}, line {number}: {problem}{stop}")
