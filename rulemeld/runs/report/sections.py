"""What the page shows of a run: the rules as cards, baselines, mistakes, sites and charts.

The templates read these tuples by attribute name, which no type checker sees.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rulemeld.logic.formulas import Clause, Condition
from rulemeld.logic.grammar import format_clause, format_rule, format_rules
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.training import Round
from rulemeld.runs.model import Band, Evidence, SiteEvidence, StoredCard
from rulemeld.runs.record import RunRecord
from rulemeld.runs.report.charts import Chart, line_chart

# Beyond these, a browser labours over the page. model.json has it all.
MOST_RULES = 2_000
_MOST_SITE_FIGURES = 20_000
_MOST_DOTS = 20_000

_MOST_CLASSES_IN_A_TABLE = 12  # more do not fit across the page
_RISK_COLUMNS, _FEW_SCORES = 3, 8
_MIX_UPS = 12
_SHADES = (0.05, 0.2, 0.5)  # the fractions of a class at which its dots darken
_WIDE_RANGE = 40  # conditions; beyond, the small sizes would crowd a linear axis

_RELATIONS = {"=": "is", "!=": "is not", "is missing": "is missing", "is present": "is recorded"}
_OF_NUMBERS = {">": "is above", ">=": "is at least", "<": "is below", "<=": "is at most"}
_OF_DATES = {">": "is after", ">=": "is on or after", "<": "is before", "<=": "is on or before"}
_NOTES = {
    "meld": "a search through the sites' summed counts",
    "scorecard": "rules that add points, from the same counts",
    "lr-xfl": "the best of the rules that the sites' nets propose",
    "fedavg-logic": "all the rules that the sites' nets propose",
    "ddt": "the best single site's decision tree",
    "centralised": "the net's rules, had all rows been pooled",
}


class Phrase(NamedTuple):
    """A condition in words: `age`, `is above`, `55`."""

    subject: str
    relation: str
    value: str | None


def phrase(condition: Condition, vocabulary: Vocabulary) -> Phrase:
    """Word a condition in the data's own names and units."""
    feature = vocabulary.by_name[condition.column]
    op, value = feature.spell(condition)
    relation = (_RELATIONS | (_OF_DATES if feature.kind == "date" else _OF_NUMBERS))[op]
    if value is not None and feature.unit:
        value += f" {feature.unit}"
    return Phrase(feature.display_name or feature.name, relation, value)


class Card(NamedTuple):
    """A rule as shown. `number` is None for `otherwise`; `sites` are those with enough rows."""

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
    """A card for each of the first `MOST_RULES` rules, and the last for `otherwise`."""
    model = record.model
    if model.otherwise is None:
        return []
    numbered = [*enumerate(model.rules[:MOST_RULES], start=1), (None, model.otherwise)]
    edits, room = set(record.history.edits), _MOST_SITE_FIGURES
    texts, made = format_rules(model.form, model.vocabulary), []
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
                warnings=_warnings_about(rule.when, record),
            )
        )
    return made


class ScoredRule(NamedTuple):
    """A scorecard's rule as shown."""

    conditions: list[Phrase]
    points: int
    edit: str | None
    warnings: list[int]


def scored_rules(record: RunRecord) -> Iterator[ScoredRule]:
    """None, unless the model is a scorecard."""
    form, vocabulary, edits = record.model.form, record.model.vocabulary, record.history.edits
    for rule, points in zip(form.rules, form.points or (), strict=False):
        text = format_rule(rule, vocabulary)
        yield ScoredRule(
            [phrase(condition, vocabulary) for condition in rule.clause],
            points,
            next((verb for verb in ("pin", "add") if f"{verb} {text}" in edits), None),
            _warnings_about(rule.clause, record),
        )


def risk_columns(card: StoredCard) -> list[list[tuple[int, float, Band | None, int]]]:
    """Each score, its risk, and its band with the lines that this spans. No band is split."""
    columns: list[list[tuple[int, float, Band | None, int]]] = []
    longest = max(len(card.risks) / _RISK_COLUMNS, _FEW_SCORES)
    for band in card.bands or [None]:
        risks = [own for own in card.risks if band is None or band.low <= own[0] <= band.high]
        if not columns or (len(columns[-1]) >= longest and len(columns) < _RISK_COLUMNS):
            columns.append([])
        columns[-1] += [(*own, band, len(risks) * (own == risks[0])) for own in risks]
    return columns


def _warnings_about(when: Clause, record: RunRecord) -> list[int]:
    """The positions of the warnings that quote the rule or a condition, or name its column."""
    if not when or not record.history.warnings:
        return []
    clauses = [when, *((condition,) for condition in when)]
    marks = [f"`{format_clause(clause, record.model.vocabulary)}`" for clause in clauses]
    marks += [f"The column {condition.column!r}" for condition in when]
    return [
        position
        for position, warning in enumerate(record.history.warnings)
        if any(mark in warning for mark in marks)
    ]


def private_warnings(record: RunRecord) -> tuple[str, ...]:
    """The warnings that name a file or quote a cell. Unmarked ones are known by their file."""
    history, settings = record.history, record.settings
    if history.private_warnings is not None:
        return history.private_warnings
    files = [Path(own).name for own in (*settings.data, settings.test_data, settings.edits) if own]
    marks = [*files, "the DataFrame", "No other site has any of the values"]
    return tuple(text for text in history.warnings if any(mark in text for mark in marks))


def shareable(record: RunRecord) -> RunRecord:
    """The run with one line in place of its private warnings."""
    private = private_warnings(record)
    warnings = [text for text in record.history.warnings if text not in private]
    if private:
        warnings.append(
            f"There were {len(private):,} note(s) on the input files, such as of cells that "
            "could not be read. "
            "They may quote a cell or a path, so only `rulemeld show` lists them."
        )
    return record.with_history(warnings=tuple(warnings))


class Baseline(NamedTuple):
    """A method to compare. `kind` is `own` for these rules, `site` for a lone site, or `other`."""

    name: str
    note: str
    accuracy: float | None
    macro_f1: float | None = None
    literals: int | None = None
    kind: str = "other"


class ClassMetrics(NamedTuple):
    """One class on the test rows. None stands for a division by zero."""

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
    """These rules first, then whatever else the run measured, and the majority class last."""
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
            lines.append(
                Baseline(
                    "A site alone",
                    "the mean, had each learned by itself, on all sites' test rows",
                    *figures,
                )
            )
        elif entry.name.endswith(" alone"):
            lines.append(Baseline(entry.name, "", *figures, kind="site"))
    guess = f"always answers “{own.majority or record.model.majority}”"
    return [
        *lines,
        Baseline("The majority class", guess, own.majority_accuracy, own.majority_macro_f1, 0),
    ]


def confusion(record: RunRecord) -> Confusion | None:
    """The test rows' `(true, predicted)` counts, laid out; None without test rows."""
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
    for i, j, _, fraction in filled:
        dots[sum(fraction > limit for limit in _SHADES)] += f"M{j} {i}h1v1h-1z"
    mix_ups = [(names[i], names[j], rows, fraction) for i, j, rows, fraction in filled if i != j]
    return Confusion(classes, None, mix_ups[:_MIX_UPS], dots)


class AggregationWeight(NamedTuple):
    """A site's say: the `mean` over the rounds, or without rounds its fraction of the rows."""

    name: str
    rows: int
    mean: float
    last: float | None
    failed_gate: int
    is_set_aside: bool


def aggregation_weights(record: RunRecord) -> list[AggregationWeight]:
    """One line for each site, those that were set aside included."""
    history, rounds = record.history, record.history.rounds
    counting = {s: rows for s, rows in history.site_rows.items() if s not in history.set_aside}
    total = max(sum(counting.values()), 1)
    lines = []
    for site, rows in history.site_rows.items():
        mean, last = counting.get(site, 0) / total, None
        if by_round := [played.weights.get(site, 0.0) for played in rounds]:
            mean, last = fmean(by_round), by_round[-1]
        failed = sum(site in played.failed_gate for played in rounds)
        lines.append(AggregationWeight(site, rows, mean, last, failed, site in history.set_aside))
    return lines


def curve_chart(record: RunRecord) -> Chart | None:
    """Score against size, with the chosen size marked."""
    points, settings = record.curve.points, record.settings
    series = {"on validation rows": [(p.literals, p.validation_score) for p in points]}
    if not settings.costs:
        figure = settings.objective.replace("-", "_")
        series["on the test rows"] = [(p.literals, getattr(p.test, figure)) for p in points]
    is_wide = bool(points) and points[-1].literals > _WIDE_RANGE
    return line_chart(series, record.metrics.literals, logarithmic=is_wide)


def rounds_chart(record: RunRecord) -> Chart | None:
    """Validation scores by round, with the kept round marked."""
    rounds = record.history.rounds
    return line_chart(
        {
            "the net's accuracy": [(r.number, r.validation_accuracy) for r in rounds],
            "the selected rules' mean score": [(r.number, _mean_score(r)) for r in rounds],
        },
        next((played.number for played in rounds if played.kept), None),
    )


def _mean_score(played: Round) -> float | None:
    scores = [choice.score for choice in played.classes.values() if choice.score is not None]
    return fmean(scores) if scores else None
