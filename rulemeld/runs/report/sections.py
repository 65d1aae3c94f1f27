"""Each rule as a card: in words, with its evidence overall and by site.

How good the rules are: beside the baselines, and class by class.
"""

from typing import NamedTuple

import numpy as np

from rulemeld.logic.printing import format_clause, format_rules
from rulemeld.runs.model import Evidence, SiteEvidence, StoredRule
from rulemeld.runs.record import RunRecord
from rulemeld.runs.wording import Phrase, phrase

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


_MOST_CLASSES_IN_A_TABLE = 12
_MIX_UPS = 12
_MOST_DOTS = 20_000
_SHADES = (0.05, 0.2, 0.5)
_NOTES = {
    "meld": "a search through the sites' summed counts",
    "lr-xfl": "the best of the rules that the sites' nets propose",
    "fedavg-logic": "all the rules that the sites' nets propose",
    "ddt": "the best single site's decision tree",
    "centralised": "the net's rules, had all rows been pooled",
}


class Baseline(NamedTuple):
    """`kind` is `own` for these rules, `site` for one site alone, and else `other`."""

    name: str
    note: str
    accuracy: float | None
    macro_f1: float | None = None
    literals: int | None = None
    kind: str = "other"


class ClassMetrics(NamedTuple):
    name: str
    rows: int
    recall: float | None
    precision: float | None


class Confusion(NamedTuple):
    """Few classes get a `table`; many get `mix_ups`, and `dots` as an SVG path for each shade."""

    classes: list[ClassMetrics]
    table: tuple[tuple[int, ...], ...] | None
    mix_ups: list[tuple[str, str, int, float]]
    dots: list[str]


def baselines(record: RunRecord) -> list[Baseline]:
    metrics, history = record.metrics, record.history
    own = metrics.test if metrics.test.rows else metrics.train
    note = "as edited" if history.reviews else _NOTES.get(metrics.strategy, "")
    lines = [Baseline("These rules", note, own.accuracy, own.macro_f1, metrics.literals, "own")]
    if own.model_accuracy is not None and metrics.strategy != "ddt":
        note = "stands behind the rules, and cannot be read"
        lines.append(Baseline("The net", note, own.model_accuracy))
    elif net := next((e.model_accuracy for e in history.comparison if e.name == "lr-xfl"), None):
        lines.append(Baseline("The net of lr-xfl", "cannot be read as rules", net))
    score = metrics.learner.get("rank_score")
    if isinstance(score, dict) and isinstance(accuracy := score.get("accuracy"), float):
        lines.append(Baseline("The rank score", "weighs all of an image's predicates", accuracy))
    for entry in history.comparison:
        figures = entry.accuracy, entry.macro_f1, entry.literals
        if entry.exchanges is not None:  # only a strategy has any
            if history.reviews or entry.name != metrics.strategy:
                lines.append(Baseline(entry.name, _NOTES.get(entry.name, ""), *figures))
        elif entry.name == "mean of the sites alone":
            lines.append(Baseline("A site alone", "the mean, had each learned by itself", *figures))
        elif entry.name.endswith(" alone"):
            lines.append(Baseline(entry.name, "", *figures, kind="site"))
    guess = f"always answers “{record.model.majority}”"
    return [
        *lines,
        Baseline("The majority class", guess, own.majority_accuracy, own.majority_macro_f1, 0),
    ]


def confusion(record: RunRecord) -> Confusion | None:
    table, names = record.metrics.test.confusion, record.model.classes
    if table is None:
        return None
    counts = np.array(table)
    actual, predicted = counts.sum(axis=1).tolist(), counts.sum(axis=0).tolist()
    classes = [
        ClassMetrics(name, rows, right / rows if rows else None, right / said if said else None)
        for name, right, rows, said in zip(
            names, counts.diagonal().tolist(), actual, predicted, strict=True
        )
    ]
    if len(names) <= _MOST_CLASSES_IN_A_TABLE:
        return Confusion(classes, table, [], [])
    cells = np.argwhere(counts)
    cells = cells[np.argsort(-counts[cells[:, 0], cells[:, 1]], kind="stable")][:_MOST_DOTS]
    filled = [(i, j, table[i][j], table[i][j] / actual[i]) for i, j in cells.tolist()]
    dots = [""] * (len(_SHADES) + 1)
    for i, j, _, share in filled:
        dots[sum(share > limit for limit in _SHADES)] += f"M{j} {i}h1v1h-1z"
    mix_ups = [(names[i], names[j], rows, share) for i, j, rows, share in filled if i != j]
    return Confusion(classes, None, mix_ups[:_MIX_UPS], dots)
