"""Warn of rules that score well because they tell the sites apart, or hold at one only."""

from collections.abc import Mapping, Sequence

import numpy as np

from rulemeld.logic.grammar import format_clause
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.scorecard import Form
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.progress import log
from rulemeld.protocol.scoring import SiteResult, SiteResults

_MAX_EXAMINED = 64
_ENOUGH_ROWS = 20


def single_conditions(rules: Form) -> tuple[RuleList, ...]:
    """Each rule and each of its conditions on its own, with the same class on both sides."""
    whole = [rule for rule in rules.rules if len(rule.clause) > 1]
    parts = [Rule((condition,), rule.label) for rule in rules.rules for condition in rule.clause]
    examined = list(dict.fromkeys([*parts, *whole]))[:_MAX_EXAMINED]
    return tuple(RuleList((rule,), rule.label) for rule in examined)


def warn_of_site_markers(
    singles: tuple[RuleList, ...], answers: Mapping[str, SiteResults], vocabulary: Vocabulary
) -> None:
    """Warn of a condition that goes with the label between sites, but not within them."""
    for index, single in enumerate(singles):
        results = {site: answer.results[index] for site, answer in answers.items()}
        fractions = {site: _fraction(r) for site, r in results.items() if r.rows >= _ENOUGH_ROWS}
        if not fractions:
            continue
        most, least = (end(fractions, key=fractions.__getitem__) for end in (max, min))
        differs = fractions[most] - fractions[least] >= 0.7
        if differs and _is_confounded([results[site] for site in fractions]):
            log.warning(
                "`%s` may merely tell the sites apart: it holds for about %.0f%% of the rows at %s "
                "and %.0f%% at %s, and says little about the label within a site.",
                format_clause(single.clauses[0], vocabulary),
                100 * fractions[most],
                most,
                100 * fractions[least],
                least,
            )


def warn_of_local_rules(
    rules: RuleList,
    supports: Sequence[int],
    by_site: Mapping[str, SiteResult],
    vocabulary: Vocabulary,
) -> None:
    """Warn of a rule that applies, or is right, at one site only. All these sites are trusted."""
    for line, clause in enumerate(rules.clauses[:_MAX_EXAMINED] if len(by_site) > 1 else ()):
        if site := _only_site(line, supports[line], by_site):
            log.warning(
                "The rule `%s` holds at %s only: at the other sites it seldom applies, or is "
                "far less often right.",
                format_clause(clause, vocabulary),
                site,
            )


def _fraction(result: SiteResult) -> float:
    holds, fails = result.support
    return holds / result.rows if holds is not None else 1 - (fails or result.rows) / result.rows


def _is_confounded(results: list[SiteResult]) -> bool:
    """Whether the condition makes under half the difference within sites that it makes overall."""
    support = np.array([[n or 0 for n in result.support] for result in results], float)
    precision = np.array([[p or 0 for p in result.precision] for result in results], float)
    pooled = (support * precision).sum(axis=0) / np.maximum(support.sum(axis=0), 1)
    weight = support.prod(axis=1) / np.maximum(support.sum(axis=1), 1)
    within = weight @ (precision[:, 0] - precision[:, 1]) / max(weight.sum(), 1e-9)
    return bool(within < (pooled[0] - pooled[1]) / 2 or weight.sum() == 0)


def _only_site(line: int, total: int, by_site: Mapping[str, SiteResult]) -> str | None:
    """Name the site, if one gives nearly all of the rule's support, or alone makes it right."""
    shown = {
        site: (support, precision)
        for site, result in by_site.items()
        if (support := result.support[line]) is not None
        and (precision := result.precision[line]) is not None
    }
    site_rows = {site: result.rows for site, result in by_site.items()}
    all_rows = sum(site_rows.values())
    for site, (support, precision) in shown.items():
        elsewhere = total - support
        expected = support * (all_rows - site_rows[site]) / site_rows[site]
        if support < _ENOUGH_ROWS:
            continue
        if expected >= _ENOUGH_ROWS and elsewhere < 0.05 * expected:
            return site
        others = [other for name, other in shown.items() if name != site]
        is_wrong_elsewhere = all(p < 0.5 and p < precision - 0.35 for _, p in others)
        if precision > 0.7 and is_wrong_elsewhere and sum(n for n, _ in others) >= _ENOUGH_ROWS:
            return site
    return None
