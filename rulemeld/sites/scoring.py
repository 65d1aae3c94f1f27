"""A site's counts of how rules and models do on its rows."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from rulemeld.learners.base import BriefedSite, Handlers
from rulemeld.logic import metrics
from rulemeld.logic.dnf import Clause
from rulemeld.logic.rows import Rows, pack
from rulemeld.logic.rules import RuleList
from rulemeld.protocol.payloads import Counted
from rulemeld.protocol.scoring import (
    CountJoins,
    CountMatches,
    CountModel,
    SiteResult,
    SiteResults,
    TryRules,
)


def match_counts(rows: Rows, clauses: Sequence[Clause]) -> metrics.Counts:
    shape = len(clauses) + 1, rows.classes
    return metrics.cross_count(rows.first_match(clauses), rows.labels, shape)


def _count_matches(site: BriefedSite, question: CountMatches) -> Counted:
    return Counted.of(match_counts(site.rows(question.part), question.ordered))


def _count_joins(site: BriefedSite, question: CountJoins) -> Counted:
    rows = site.rows(question.part)
    matching = [rows.matching_any(formula) for formula in question.formulas]
    counts = []
    for label, connector, members in question.joins:
        combine = operator.and_ if connector == "and" else operator.or_
        covered = reduce(combine, (matching[member] for member in members))
        counts.append(split(covered, rows.of_class[label]))
    return Counted.of(np.array(counts, np.int64).reshape(-1, 2))


def _count_model(site: BriefedSite, question: CountModel) -> Counted:
    rows = site.rows(question.part)
    if not rows.size:
        return Counted.zeros(question.shape(site.brief))
    predicted = site.learner.classify(rows, question.arrays, site.brief)
    fired = [0] * rows.classes
    if question.formulas is not None:
        fired = [rows.matching_any(formula) for formula in question.formulas]
    elif question.rules is not None:
        decided = question.rules.predict(rows)
        fired = [pack(decided == label) for label in range(rows.classes)]
    counts = []
    for label, (members, firing) in enumerate(zip(rows.of_class, fired, strict=True)):
        chosen = pack(predicted == label)
        counts.append([chosen.bit_count(), (chosen & members).bit_count(), *split(firing, chosen)])
    return Counted.of(counts)


def split(covered: int, members: int) -> tuple[int, int]:
    """Count the covered rows among the members, and among the others."""
    hits = (covered & members).bit_count()
    return hits, covered.bit_count() - hits


def _try_rules(site: BriefedSite, question: TryRules) -> SiteResults:
    rows, least = site.rows(question.part), site.brief.settings.min_count
    return SiteResults(results=tuple(_result(rules, rows, least) for rules in question.lists))


def _result(rules: RuleList, rows: Rows, least: int) -> SiteResult:
    matches = match_counts(rows, rules.clauses)
    confusion = rules.confusion(matches)
    support = matches.sum(axis=1).tolist()
    correct = matches[np.arange(len(matches)), rules.outcomes].tolist()
    is_shown = rows.size >= least
    agreement = metrics.agreement(confusion) if is_shown else None
    return SiteResult(
        rows=rows.size,
        accuracy=round(metrics.accuracy(confusion), 3) if is_shown else None,
        macro_f1=round(metrics.macro_f1(confusion), 3) if is_shown else None,
        informedness=round(agreement[0], 3) if agreement else None,
        informedness_error=max(round(agreement[1], 3), 0.001) if agreement else None,
        support=tuple(n if n >= least else None for n in support),
        precision=tuple(
            round(k / n, 2) if n >= least else None for k, n in zip(correct, support, strict=True)
        ),
    )


HANDLERS: Handlers = {
    CountMatches: _count_matches,
    CountJoins: _count_joins,
    CountModel: _count_model,
    TryRules: _try_rules,
}
