"""A run's last exchange: evidence and metrics for the rules, from rows that stay at the sites."""

from collections.abc import Mapping, Sequence

import numpy as np

from rulemeld.learners.base import BaseLearner
from rulemeld.logic.metrics import Counts, wilson_interval
from rulemeld.logic.rules import RuleList
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import Part
from rulemeld.protocol.scoring import CountMatches, SiteResult, SiteResults, TryRules
from rulemeld.runs.measurement import Measurement
from rulemeld.runs.model import Evidence, RuleModel, SiteEvidence, StoredRule
from rulemeld.runs.record import Curve, CurvePoint, History, RunMetrics, RunRecord, SiteMetrics
from rulemeld.server import suspicion
from rulemeld.server.federation import GridFederation
from rulemeld.settings.run import ReadingSettings, Settings
from rulemeld.strategies.base import Learned

_CELL_MEANINGS = {"missing", "decimal", "date_order"}


def evaluate(
    federation: GridFederation, settings: Settings, learner: BaseLearner, learned: Learned
) -> RunRecord:
    """Have the sites score what was learned, and return the run, as yet without its warnings."""
    config, own_metrics = learner.conclude(federation, learned.rules)
    has_model = learner.has_model(learned.weights) and not learned.rules_are_model
    points, majority = _measure(federation, learned, has_model)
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
        vocabulary=config.agreed,
    )
    suspicion.warn_of_local_rules(model, federation.site_rows, learned.set_aside)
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
    )
    curve = Curve(points=tuple(points[rules] for rules in learned.curve or ()))
    return RunRecord(model, metrics, history, curve, settings, learned.weights, config.arrays)


def _measure(
    federation: Federation, learned: Learned, has_model: bool
) -> tuple[dict[RuleList, CurvePoint], int]:
    """Return each rule list with its evidence and metrics, and the majority class."""
    vocabulary, curve = federation.config.agreed, learned.curve or {}
    lists = tuple(dict.fromkeys([learned.rules, *curve]))

    def measurement(rules: RuleList, part: Part) -> Measurement:
        weights = learned.weights if has_model and part == "test" else None
        without = learned.set_aside if part == "train" else ()
        return Measurement(
            rules, len(vocabulary.classes), part, learned.class_formulas, weights, without
        )

    pairs = [(measurement(rules, "train"), measurement(rules, "test")) for rules in lists]
    singles = suspicion.single_conditions(learned.rules)
    answers = federation.exchange(
        [
            CountMatches(),
            *(t for pair in pairs for m in pair for t in m.queries()),
        ],
        [TryRules(lists=lists), TryRules(lists=lists, part="test"), TryRules(lists=singles)],
    )
    totals = iter(answers.totals)
    majority = int(next(totals).argmax())
    on_train, on_test, on_singles = answers.each
    trusted: dict[str, SiteResults] = {
        s: r for s, r in on_singles.items() if s not in learned.set_aside
    }
    suspicion.warn_of_site_markers(singles, trusted, vocabulary)
    points = {}
    for index, (rules, (train, test)) in enumerate(zip(lists, pairs, strict=True)):
        matches, train_metrics = train.read(totals, majority)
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
            train=train_metrics.model_copy(update={"confusion": None}),
            test=test.read(totals, majority)[1],
            site_tests={
                site: SiteMetrics(
                    rows=result.rows, accuracy=result.accuracy, macro_f1=result.macro_f1
                )
                for site, result in tested.items()
            },
        )
    return points, majority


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
