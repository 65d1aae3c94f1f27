"""A run's last exchange: evidence and metrics for the rules, from rows that stay at the sites.

The same answers show which rules score well for the wrong reason.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rulemeld.learners.base import BaseLearner
from rulemeld.logic.grammar import format_clause
from rulemeld.logic.metrics import Counts, wilson_interval
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.progress import log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import Part
from rulemeld.protocol.scoring import CountMatches, SiteResult, SiteResults, TryRules
from rulemeld.runs.measurement import LocalMeasurement, Measurement
from rulemeld.runs.model import Evidence, RuleModel, SiteEvidence, StoredRule
from rulemeld.runs.record import (
    Curve,
    CurvePoint,
    History,
    LocalRule,
    RunMetrics,
    RunRecord,
    SiteMetrics,
    deciding_round,
)
from rulemeld.server.federation import GridFederation
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ReadingSettings
from rulemeld.strategies.base import Learned

_CELL_MEANINGS = {"missing", "decimal", "date_order"}


def evaluate(
    federation: GridFederation, settings: Settings, learner: BaseLearner, learned: Learned
) -> RunRecord:
    """Have the sites score what was learned, and return the run, as yet without its warnings."""
    config, own_metrics = learner.conclude(federation, learned.rules, learned.weights)
    has_model = learner.has_model(learned.weights) and not learned.rules_are_model
    points, majority, local_rules = _measure(federation, learned, has_model)
    chosen = points[learned.rules]
    model = RuleModel(
        classes=config.agreed.classes,
        majority=config.agreed.classes[majority],
        rules=chosen.rules,
        otherwise=chosen.otherwise,
        class_formulas=learned.class_formulas,
        learner=settings.learner,
        details=config.details,
        reading=ReadingSettings(**settings.reading.model_dump(include=_CELL_MEANINGS)),
        missing_codes={name: c.missing for name, c in settings.columns.items() if c.missing},
        codebook={name: own for name, own in settings.columns.items() if not own.drop},
        vocabulary=config.agreed,
    )
    unheard = (*learned.set_aside, *config.agreed.blanked_sites(model.columns))
    _warn_of_local_rules(model, federation.site_rows, unheard)
    test = chosen.test
    if learned.rules_are_model:
        test = test.model_copy(update={"model_accuracy": test.accuracy})
    metrics = RunMetrics(
        strategy=settings.strategy,
        sites=len(federation.site_rows),
        exchanges=federation.exchanges,
        literals=chosen.literals,
        unlabelled_rows=federation.unlabelled,
        test=test,
        train=chosen.train,
        site_tests=chosen.site_tests,
        learner=own_metrics,
    )
    history = History(
        site_rows=federation.site_rows,
        rounds=learned.rounds,
        set_aside=learned.set_aside,
        local_rules=local_rules,
    )
    curve = Curve(points=tuple(points[rules] for rules in learned.curve or ()))
    return RunRecord(model, metrics, history, curve, settings, learned.weights, config.arrays)


def _measure(
    federation: Federation, learned: Learned, has_model: bool
) -> tuple[dict[RuleList, CurvePoint], int, dict[str, dict[str, LocalRule]]]:
    """Return each list with its evidence and metrics, the majority class, and the sites' rules."""
    vocabulary, curve = federation.config.agreed, learned.curve or {}
    lists = tuple(dict.fromkeys([learned.rules, *curve]))

    if absent := federation.spared(vocabulary.blanked_sites(learned.rules.columns)):
        log.warning(
            "The rules need a column whose values at %s are of no use, so no figure counts the "
            "rows there.",
            ", ".join(absent),
        )

    def measurement(rules: RuleList, part: Part) -> Measurement:
        weights = learned.weights if has_model and part == "test" else None
        without = (*absent, *learned.set_aside) if part == "train" else absent
        return Measurement(
            rules, vocabulary.classes, part, learned.class_formulas, weights, without
        )

    pairs = [(measurement(rules, "train"), measurement(rules, "test")) for rules in lists]
    singles = _single_conditions(learned.rules)
    local = LocalMeasurement(deciding_round(learned.rounds), learned.trees, vocabulary)
    answers = federation.exchange(
        [
            CountMatches(),
            *(t for pair in pairs for m in pair for t in m.queries()),
            *local.queries(),
        ],
        [TryRules(lists=lists), TryRules(lists=lists, part="test"), TryRules(lists=singles)],
    )
    totals = iter(answers.totals)
    majority = int(next(totals).argmax())
    on_train, on_test, on_singles = (
        {site: own for site, own in by_site.items() if site not in absent}
        for by_site in answers.each
    )
    trusted: dict[str, SiteResults] = {
        s: r for s, r in on_singles.items() if s not in learned.set_aside
    }
    _warn_of_site_markers(singles, trusted, vocabulary)
    points = {}
    for index, (rules, (train, test)) in enumerate(zip(lists, pairs, strict=True)):
        matches, train_metrics = train.read(totals, majority)
        _, test_metrics = test.read(totals, majority)
        unneeded: dict[str, object] = {"classes": {}} if test_metrics.rows else {}
        by_site = {site: answer.results[index] for site, answer in on_train.items()}
        *lines, otherwise = _with_evidence(
            rules, matches, by_site, vocabulary.classes, federation.config.settings.min_count
        )
        tested = {site: answer.results[index] for site, answer in on_test.items()}
        points[rules] = CurvePoint(
            literals=rules.literals,
            validation_score=curve.get(rules),
            rules=tuple(lines),
            otherwise=otherwise,
            train=train_metrics.model_copy(update={"confusion": None, **unneeded}),
            test=test_metrics,
            site_tests={
                site: SiteMetrics(
                    rows=result.rows, accuracy=result.accuracy, macro_f1=result.macro_f1
                )
                for site, result in tested.items()
            },
        )
    return points, majority, local.read(totals, points[learned.rules].test)


def _with_evidence(
    rules: RuleList,
    matches: Counts,
    by_site: Mapping[str, SiteResult],
    classes: Sequence[str],
    min_count: int,
) -> list[StoredRule]:
    """Return the rules, with `otherwise` last. `matches` counts rows by (deciding rule, class)."""
    lines = []
    for position, (clause, label) in enumerate((*rules.rules, ((), rules.otherwise))):
        sites = {
            site: SiteEvidence(support=r.support[position], precision=r.precision[position])
            for site, r in by_site.items()
        }
        evidence = _evidence(matches[position], label, classes, min_count, sites)
        lines.append(StoredRule(when=clause, then=classes[label], evidence=evidence))
    return lines


def _evidence(
    counts: Counts,
    label: int,
    classes: Sequence[str],
    min_count: int,
    sites: dict[str, SiteEvidence],
) -> Evidence:
    support, correct = int(counts.sum()), int(counts[label])
    probability = (correct + 1 / len(classes)) / (support + 1)
    if support < min_count:
        rough = float(np.clip(round(probability, 1), 0.1, 0.9))
        return Evidence(
            support=None, precision=None, interval=None, probability=rough, rivals={}, sites=sites
        )
    low, high = wilson_interval(correct, support)
    return Evidence(
        support=support,
        precision=round(correct / support, 4),
        interval=(round(low, 4), round(high, 4)),
        probability=round(probability, 4),
        rivals={
            classes[other]: round(counts[other] / (support - correct), 2)
            for other in np.flatnonzero(counts).tolist()
            if other != label
        },
        sites=sites,
    )


_MAX_EXAMINED = 64
_ENOUGH_ROWS = 20


def _single_conditions(rules: RuleList) -> tuple[RuleList, ...]:
    """Each rule and each of its conditions on its own, with the same class on both sides."""
    whole = [rule for rule in rules.rules if len(rule.clause) > 1]
    parts = [Rule((condition,), rule.label) for rule in rules.rules for condition in rule.clause]
    examined = list(dict.fromkeys([*parts, *whole]))[:_MAX_EXAMINED]
    return tuple(RuleList((rule,), rule.label) for rule in examined)


def _warn_of_site_markers(
    singles: tuple[RuleList, ...], answers: Mapping[str, SiteResults], vocabulary: Vocabulary
) -> None:
    """Warn of a condition that goes with the label between sites, but not within them."""
    for index, single in enumerate(singles):
        results = {
            s: a.results[index] for s, a in answers.items() if a.results[index].rows >= _ENOUGH_ROWS
        }
        fractions = {site: _fraction(result) for site, result in results.items()}
        if (
            fractions
            and max(fractions.values()) - min(fractions.values()) >= 0.7
            and _is_confounded(list(results.values()))
        ):
            most, least = (
                max(fractions, key=fractions.__getitem__),
                min(fractions, key=fractions.__getitem__),
            )
            log.warning(
                "`%s` may merely tell the sites apart: it holds for about %.0f%% of the rows at %s "
                "and %.0f%% at %s, and says little about the label within a site.",
                format_clause(single.clauses[0], vocabulary),
                100 * fractions[most],
                most,
                100 * fractions[least],
                least,
            )


def _warn_of_local_rules(
    model: RuleModel, site_rows: Mapping[str, int], set_aside: Collection[str]
) -> None:
    """Warn of a rule that applies, or is right, at one site only."""
    trusted = {site: rows for site, rows in site_rows.items() if site not in set_aside}
    for rule in model.rules[:_MAX_EXAMINED] if len(trusted) > 1 else ():
        if site := _only_site(rule, trusted):
            log.warning(
                "The rule `%s` holds at %s only: at the other sites it seldom applies, or is "
                "far less often right.",
                format_clause(rule.when, model.vocabulary),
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


def _only_site(rule: StoredRule, site_rows: Mapping[str, int]) -> str | None:
    """Name the site, if one gives nearly all of the rule's support, or alone makes it right."""
    shown = {
        site: (found.support, found.precision)
        for site, found in rule.evidence.sites.items()
        if site in site_rows and found.support is not None and found.precision is not None
    }
    total, all_rows = rule.evidence.support or 0, sum(site_rows.values())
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
