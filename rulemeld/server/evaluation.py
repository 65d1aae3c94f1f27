"""A run's last exchanges: evidence and metrics for the rules, from rows that stay at the sites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rulemeld.data.codebook import chosen_event
from rulemeld.data.subgroups import Subgroups
from rulemeld.learners.base import BaseLearner
from rulemeld.logic.constraints import Constraints
from rulemeld.logic.metrics import Counts
from rulemeld.logic.optimism import breadth_of
from rulemeld.logic.rules import RuleList
from rulemeld.logic.scorecard import Form
from rulemeld.logic.vocabulary import Vocabulary, event_of
from rulemeld.progress import log
from rulemeld.protocol.columns import CountMissing
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.figures import Metrics
from rulemeld.protocol.queries import Part
from rulemeld.protocol.scoring import SiteResult, SiteResults, TryRules
from rulemeld.runs.disclosure import hide_in_line
from rulemeld.runs.measurement import LocalMeasurement, Measurement, has_repeats
from rulemeld.runs.model import RuleModel, class_probabilities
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
from rulemeld.server import site_markers
from rulemeld.server.breakdown import break_down, count_participants
from rulemeld.server.evidence import Witnesses, without_evidence
from rulemeld.server.federation import GridFederation
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ReadingSettings
from rulemeld.strategies.base import Learned

_CELL_MEANINGS = {"missing", "decimal", "date_order", "last_year"}


@dataclass(frozen=True)
class _Scored:
    """Each list with its evidence and metrics, and what else the same exchange counted."""

    points: dict[Form, CurvePoint]
    majority: str
    local_rules: dict[str, dict[str, LocalRule]]
    participants: tuple[CountMissing, Counts]


def evaluate(
    federation: GridFederation,
    settings: Settings,
    learner: BaseLearner,
    learned: Learned,
    constraints: Constraints,
    subgroups: Sequence[Subgroups] | None,
) -> RunRecord:
    """Have the sites score what was learned, and return the run, as yet without its warnings.

    Without `subgroups`, which may be empty, there are no figures for each site either.
    """
    config, own_metrics = learner.conclude(federation, learned.rules, learned.weights)
    has_model = learner.has_model(learned.weights) and not learned.rules_are_model
    if absent := federation.spared(config.agreed.blanked_sites(learned.rules.columns)):
        log.warning(
            "The rules need a column whose values at %s are of no use, so no figure counts the "
            "rows there.",
            ", ".join(absent),
        )
    witnesses = Witnesses(
        federation.config.agreed,
        constraints,
        breadth_of(settings.strategy),
        settings.min_count,
        learned.set_aside,
    )
    scored = _measure(federation, settings, learned, witnesses, has_model, absent)
    chosen = scored.points[learned.rules]
    model = model_of(chosen, scored.majority, config.agreed, settings).model_copy(
        update={"class_formulas": learned.class_formulas, "details": config.details}
    )
    test, participants = chosen.test, None
    if learned.rules_are_model:
        test = test.model_copy(update={"model_accuracy": test.accuracy})
    if subgroups is not None:
        found = break_down(federation, model, test, "test", scored.participants, subgroups, absent)
        test, participants = found.metrics, found.participants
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
        participants=participants,
    )
    unused = (name for name in scored.participants[0].columns if name not in config.agreed.by_name)
    history = History(
        unused_columns=tuple(unused),
        site_rows=federation.site_rows,
        rounds=learned.rounds,
        set_aside=learned.set_aside,
        balanced=learned.balanced,
        local_rules=scored.local_rules,
    )
    curve = Curve(points=tuple(scored.points[rules] for rules in learned.curve or ()))
    record = RunRecord(model, metrics, history, curve, settings, learned.weights, config.arrays)
    if participants and not test.rows and len(model.classes) == 2:
        # A site's precision for each rule would add up to its hidden count of a class.
        hiding = [s for s, rows in participants.sites.items() if None in rows.classes.values()]
        return without_evidence(record, hiding)
    return record


def model_of(
    point: CurvePoint, majority: str, vocabulary: Vocabulary, settings: Settings
) -> RuleModel:
    """A list with its evidence, and all that is needed to apply it."""
    return RuleModel(
        classes=vocabulary.classes,
        majority=majority,
        chosen_event=chosen_event(settings, vocabulary),
        **point.stated,
        class_formulas=False,
        allows_for_choice=True,
        learner=settings.learner,
        details={},
        reading=ReadingSettings(**settings.reading.model_dump(include=_CELL_MEANINGS)),
        missing_codes={name: c.missing for name, c in settings.columns.items() if c.missing},
        codebook={name: entry for name, entry in settings.columns.items() if not entry.drop},
        vocabulary=vocabulary,
    )


def _measure(
    federation: Federation,
    settings: Settings,
    learned: Learned,
    witnesses: Witnesses,
    has_model: bool,
    absent: tuple[str, ...],
) -> _Scored:
    vocabulary, curve, least = federation.config.agreed, learned.curve or {}, settings.min_count
    lists = tuple(dict.fromkeys([learned.rules, *curve]))
    repeats = has_repeats(federation.descriptions)

    def measurement(rules: Form, part: Part) -> Measurement:
        weights = learned.weights if has_model and part == "test" else None
        without = (*absent, *learned.set_aside) if part == "train" else absent
        return Measurement(
            rules, vocabulary.classes, part, learned.class_formulas, weights, without, repeats
        )

    pairs = [(measurement(rules, "train"), measurement(rules, "test")) for rules in lists]
    singles = site_markers.single_conditions(learned.rules)
    local = LocalMeasurement(deciding_round(learned.rounds), learned.trees, vocabulary)
    everyone = count_participants(federation, settings)
    answers = federation.exchange(
        [everyone, *(t for pair in pairs for m in pair for t in m.queries()), *local.queries()],
        [TryRules(lists=lists), TryRules(lists=lists, part="test"), TryRules(lists=singles)],
    )
    totals = iter(answers.totals)
    participants = everyone, next(totals)
    on_train, on_test, on_singles = (
        {site: answer for site, answer in by_site.items() if site not in absent}
        for by_site in answers.each
    )
    site_markers.warn_of_site_markers(singles, _trusted(on_singles, learned), vocabulary)
    points, majority = {}, ""
    for index, (rules, measurements) in enumerate(zip(lists, pairs, strict=True)):
        train, test = (m.read(totals) for m in measurements)
        if rules == learned.rules:
            majority = train.metrics.majority or vocabulary.classes[0]
        if rules == learned.rules and isinstance(rules, RuleList):
            trusted = _results(_trusted(on_train, learned), index)
            supports = train.matches.sum(axis=1).tolist()
            site_markers.warn_of_local_rules(rules, supports, trusted, vocabulary)
        stored = witnesses.evidence(rules, train.matches, train.pairs, _results(on_train, index))
        lines = stored.lines
        unneeded: dict[str, object] = {"confusion": None}
        if test.metrics.rows:
            unneeded["classes"] = {}
        if lines[-1].evidence.support is None and train.matches[-1].any():
            unneeded["coverage"] = None  # which would tell that support
        probabilities = class_probabilities(lines, vocabulary.classes)
        chosen = stored.card.event if stored.card else chosen_event(settings, vocabulary)
        event = event_of(vocabulary.classes, majority, chosen)
        points[rules] = CurvePoint(
            literals=rules.literals,
            validation_score=curve.get(rules),
            **stored.stated,
            train=train.metrics.model_copy(update=unneeded),
            test=test.with_estimates(
                probabilities, event, least if rules == learned.rules else None
            ),
            site_tests=site_metrics(_results(on_test, index), test.metrics, least),
        )
    return _Scored(points, majority, local.read(totals, points[learned.rules].test), participants)


def site_metrics(
    results: Mapping[str, SiteResult], whole: Metrics, least: int
) -> dict[str, SiteMetrics]:
    """Each site's accuracy and macro-F1, less those from which a hidden site's would follow."""
    shown = {s: None if r.accuracy is None else r.rows for s, r in results.items() if r.rows}
    if whole.rows > sum(result.rows for result in results.values()):
        shown[""] = None  # the sites that keep their evidence back
    hidden = hide_in_line(shown, whole.rows, least)
    return {
        site: SiteMetrics(
            rows=result.rows,
            accuracy=None if site in hidden else result.accuracy,
            macro_f1=None if site in hidden else result.macro_f1,
        )
        for site, result in results.items()
    }


def _trusted(answers: Mapping[str, SiteResults], learned: Learned) -> dict[str, SiteResults]:
    return {site: answer for site, answer in answers.items() if site not in learned.set_aside}


def _results(answers: Mapping[str, SiteResults], index: int) -> dict[str, SiteResult]:
    return {site: answer.results[index] for site, answer in answers.items()}
