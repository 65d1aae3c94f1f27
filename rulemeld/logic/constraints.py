"""What an expert's edits do to a finished list, and what they demand of later searches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from rulemeld.logic.edits import Edit, Edits
from rulemeld.logic.formulas import Condition, count_literals
from rulemeld.logic.grammar import format_clause, format_rule, quote
from rulemeld.logic.rules import ANY_CLASS, Rule, RuleList, covers, distinct, normal, uses
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.progress import log


@dataclass(frozen=True)
class Constraints:
    """An expert's demands on a search. `pinned` rules open the list; `offered` ones compete."""

    pinned: tuple[Rule, ...] = ()
    offered: tuple[Rule, ...] = ()
    banned: tuple[Rule, ...] = ()
    banned_columns: tuple[str, ...] = ()

    @property
    def pinned_literals(self) -> int:
        """How much of a list's size the pinned rules take."""
        return count_literals(rule.clause for rule in self.pinned)

    @property
    def conditions(self) -> set[Condition]:
        """Those of the rules that the expert wrote."""
        return {condition for rule in self.pinned + self.offered for condition in rule.clause}

    def allows(self, rule: Rule) -> bool:
        """A ban also covers every narrower rule, except those that the expert wrote."""
        is_banned = uses(rule, self.banned_columns) or any(covers(b, rule) for b in self.banned)
        return not is_banned or self.is_written(rule)

    def is_written(self, rule: Rule) -> bool:
        """Whether the rule is the expert's own."""
        return bool(self._written) and normal(rule) in self._written

    @cached_property
    def _written(self) -> frozenset[Rule]:
        return frozenset(map(normal, self.pinned + self.offered))


def apply_edits(before: RuleList, edits: Sequence[Edit]) -> RuleList:
    """Pinned rules go first, rewritten ones keep their place, and added ones go last."""
    replaced = {normal(r): e.replacement for e in _of(edits, "rewrite") for r in e.rules}
    bans = _of(edits, "ban", "ban column")
    added = [rule for edit in _of(edits, "add") for rule in edit.rules]
    rules = [rule for edit in _of(edits, "pin") for rule in edit.rules]
    for rule in before.rules:
        if normal(rule) in replaced:
            rules += replaced[normal(rule)]
        elif not any(_strikes(ban, rule) for ban in bans):
            rules.append(rule)
    labels = [before.otherwise, *(edit.label for edit in _of(edits, "otherwise"))]
    return RuleList(distinct([*rules, *added]), labels[-1])


def check_targets(
    file: Edits, edits: Sequence[Edit], rules: Sequence[Rule], vocabulary: Vocabulary
) -> None:
    """A rule that is named but not there is most likely a slip of the pen."""
    present = set(map(normal, rules))
    for edit in _of(edits, "rewrite"):
        for rule in edit.rules:
            if normal(rule) not in present:
                nearest = _nearest(rule, rules, vocabulary)
                raise file.error(edit.line, f"the run has no such rule.{nearest}")
    for edit in _of(edits, "ban", "ban column"):
        if not any(_strikes(edit, rule) for rule in rules):
            nearest = _nearest(edit.rules[0], rules, vocabulary) if edit.rules else ""
            log.warning("%s", file.error(edit.line, f"this ban removes no rule.{nearest}"))


def constrain(edits: Sequence[Edit], earlier: Constraints | None = None) -> Constraints:
    """Return what a search must respect. Where they disagree, edits overrule earlier ones."""
    earlier = earlier or Constraints()
    wanted = {normal(rule) for edit in edits for rule in edit.wanted}
    unwanted = [edit for edit in edits if edit.unwanted or edit.column]

    def standing(rules: Iterable[Rule]) -> list[Rule]:
        return [rule for rule in rules if not any(_strikes(edit, rule) for edit in unwanted)]

    pinned = distinct(
        [*(r for e in _of(edits, "pin", "rewrite") for r in e.wanted), *standing(earlier.pinned)]
    )
    offered = [*standing(earlier.offered), *(r for e in _of(edits, "add") for r in e.wanted)]
    columns = [c for c in earlier.banned_columns if not any(uses(rule, [c]) for rule in wanted)]
    columns += [edit.column for edit in edits if edit.column]
    banned = distinct([*earlier.banned, *(rule for edit in edits for rule in edit.unwanted)])
    return Constraints(
        pinned,
        distinct([*pinned, *offered])[len(pinned) :],
        tuple(rule for rule in banned if normal(rule) not in wanted and not uses(rule, columns)),
        tuple(dict.fromkeys(columns)),
    )


def format_constraints(constraints: Constraints, vocabulary: Vocabulary) -> tuple[str, ...]:
    """Write constraints as the lines of an edits file."""
    return (
        *(f"pin {_text(rule, vocabulary)}" for rule in constraints.pinned),
        *(f"add {_text(rule, vocabulary)}" for rule in constraints.offered),
        *(f"ban {_text(rule, vocabulary)}" for rule in constraints.banned),
        *(f"ban column {quote(column)}" for column in constraints.banned_columns),
    )


def read_constraints(lines: Sequence[str], vocabulary: Vocabulary) -> Constraints:
    """The reverse of `format_constraints`."""
    file = Edits.of("\n".join(lines), "the edits in history.json")
    hidden = {line.rest: line.rest for line in file.column_bans}
    return constrain(file.resolve(vocabulary, hidden=hidden))


def _of(edits: Iterable[Edit], *verbs: str) -> list[Edit]:
    return [edit for edit in edits if edit.line.verb in verbs]


def _strikes(edit: Edit, rule: Rule) -> bool:
    """A ban that is written out reaches narrower rules too; a number names just one."""
    if edit.column:
        return uses(rule, [edit.column])
    if edit.by_number or edit.replacement:
        return normal(rule) in map(normal, edit.rules)
    return any(covers(ban, rule) for ban in edit.rules)


def _text(rule: Rule, vocabulary: Vocabulary) -> str:
    if rule.label == ANY_CLASS:
        return f"if {format_clause(rule.clause, vocabulary)}"
    return format_rule(rule, vocabulary)


def _nearest(rule: Rule, rules: Sequence[Rule], vocabulary: Vocabulary) -> str:
    texts = [format_rule(normal(other), vocabulary) for other in rules]
    close = get_close_matches(_text(rule, vocabulary), texts, n=1)
    return f" Did you mean rule {texts.index(close[0]) + 1}, `{close[0]}`?" if close else ""
