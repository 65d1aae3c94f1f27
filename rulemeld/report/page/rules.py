"""Each rule as a card: in words, with its evidence overall and by site."""

from typing import NamedTuple

from rulemeld.logic.printing import format_clause, format_rules
from rulemeld.report.page.wording import Phrase, phrase
from rulemeld.runs.model import Evidence, SiteEvidence, StoredRule
from rulemeld.runs.record import RunRecord

# Beyond these, a browser labours over the page. model.json has it all.
MOST_RULES = 2_000
_MOST_SITE_CELLS = 20_000


class Card(NamedTuple):
    """`number` is None for `otherwise`. `sites` are those with enough rows to show."""

    number: int | None
    text: str
    conditions: list[Phrase]
    outcome: str
    evidence: Evidence
    sites: dict[str, SiteEvidence]
    lists_sites: bool
    edit: str | None
    warnings: list[int]


def cards(record: RunRecord) -> list[Card]:
    model = record.model
    numbered = [*enumerate(model.rules[:MOST_RULES], start=1), (None, model.otherwise)]
    edits, room = set(record.history.edits), _MOST_SITE_CELLS
    texts, made = format_rules(model.rule_list, model.vocabulary), []
    for number, rule in numbered:
        sites = {
            site: found
            for site, found in rule.evidence.sites.items()
            if found.support is not None and found.precision is not None
        }
        room -= len(sites)
        text = texts[number - 1 if number else -1]
        made.append(
            Card(
                number,
                text,
                [phrase(condition, model.vocabulary) for condition in rule.when],
                rule.then,
                rule.evidence,
                sites,
                lists_sites=room >= 0 or number is None,
                edit=next((verb for verb in ("pin", "add") if f"{verb} {text}" in edits), None),
                warnings=_warnings_about(rule, record),
            )
        )
    return made


def _warnings_about(rule: StoredRule, record: RunRecord) -> list[int]:
    """The positions of the warnings that quote the rule or a condition, or name its column."""
    if not rule.when or not record.history.warnings:
        return []
    clauses = [rule.when, *((condition,) for condition in rule.when)]
    marks = [f"`{format_clause(clause, record.model.vocabulary)}`" for clause in clauses]
    marks += [f"The column {condition.column!r}" for condition in rule.when]
    return [
        position
        for position, warning in enumerate(record.history.warnings)
        if any(mark in warning for mark in marks)
    ]
