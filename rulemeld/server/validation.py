"""Score frozen rules at sites that took no part in learning them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from flwr.serverapp import Grid

from rulemeld.errors import InputError, listed
from rulemeld.learners.base import BaseLearner
from rulemeld.learners.own import stand_in
from rulemeld.logic.grammar import format_rules
from rulemeld.logic.spelling import key_for
from rulemeld.progress import log
from rulemeld.protocol.figures import Metrics, Participants, SiteFigures
from rulemeld.protocol.secure_sums import MIN_SITES
from rulemeld.runs import folder
from rulemeld.runs.disclosure import hidden_alike
from rulemeld.runs.measurement import Measurement, has_repeats
from rulemeld.runs.model import RuleModel
from rulemeld.runs.performance import spread_of
from rulemeld.runs.record import RunRecord, Validation
from rulemeld.server.bounded import NoisySites
from rulemeld.server.breakdown import (
    Breakdown,
    agree_on_subgroups,
    break_down,
    count_participants,
    score_query,
)
from rulemeld.server.federation import GridFederation
from rulemeld.settings.loading import given_in
from rulemeld.settings.run import Settings


def validation_settings(record: RunRecord, **changes: Any) -> Settings:
    """The run's settings, under which every row of a site is scored."""
    unsplit = {"test_fraction": 0, "fraction_train": 1, "out": None}
    given = {key: value for key, value in changes.items() if value}
    return record.settings.with_network(quorum=None).model_copy(update=unsplit | given)


def validate(
    grid: Grid,
    record: RunRecord,
    settings: Settings,
    learner: BaseLearner,
    sites: Collection[str] | int,
    *,
    simulated: bool = False,
    check: bool = True,
) -> Validation:
    """`sites` are the names of those to ask, or else how many nodes to wait for."""
    if settings.epsilon and not simulated:
        found, names = _noisily(grid, record, settings, sites)
        return _validation(record, found, names, simulated=False)
    settings = settings.model_copy(update={"epsilon": None})  # simulated rows are the user's own
    model = record.model
    count, only = (sites, None) if isinstance(sites, int) else (len(sites), sites)
    waiting = settings.with_network(quorum=count)
    if count < MIN_SITES:
        waiting = waiting.with_network(secure_sums=False)
    federation = GridFederation(grid, waiting, count, simulated=simulated, only=only)
    took_part = federation.describe().keys() & record.history.site_rows.keys()
    if len(took_part) == len(federation.site_rows):
        raise InputError("Every one of these sites took part in the run. Validate it at another.")
    is_table = learner.reads_tables and not federation.holds_images
    vocabulary = model.vocabulary.only(model.columns) if is_table else model.vocabulary
    federation = federation.leaving_out(took_part).changing(
        vocabulary=vocabulary, details=model.details, arrays=record.arrays
    )
    _check_classes(federation, model)
    may_sum_openly = count > 1 and settings.network.secure_sums is False
    if count < MIN_SITES and not simulated and (federation.requiring or not may_sum_openly):
        found = _site_by_site(federation, model)
    else:
        found = _in_all(federation, model, settings)
    for site, columns in found.doubted.items() if check else ():
        raise InputError(
            f"At {site}, {listed(columns)} is absent, or cannot be what the rules were learned "
            "from. Its operator can mend that with a mapping, or --no-check goes on regardless."
        )
    validation = _validation(record, found, tuple(federation.site_rows), simulated)
    return validation.model_copy(update={"unlabelled_rows": federation.unlabelled})


def _validation(
    record: RunRecord, found: Breakdown, sites: tuple[str, ...], simulated: bool
) -> Validation:
    return Validation(
        date=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        sites=sites,
        simulated=simulated,
        literals=record.model.form.literals,
        unlabelled_rows=0,
        **vars(found),
    )


def _noisily(
    grid: Grid, record: RunRecord, settings: Settings, sites: Collection[str] | int
) -> tuple[Breakdown, tuple[str, ...]]:
    """One noisy count, which costs the new sites as much as a run."""
    model, rules = record.model, record.model.form
    if settings.subgroup:
        raise InputError("A run with an epsilon has no figures for subgroups.")
    if (sites if isinstance(sites, int) else len(sites)) < (settings.honest_sites or MIN_SITES):
        settings = settings.with_network(secure_sums=None).model_copy(update={"honest_sites": None})
    account = "\n".join(format_rules(rules, model.vocabulary))
    asked = NoisySites(grid, settings, model.vocabulary, sites, account, simulated=False)
    (noisy,) = asked.count_matches([rules], {"all": 1})
    if took_part := sorted(record.history.site_rows.keys() & asked.names):
        raise InputError(f"{took_part[0]} took part in the run. Validate it at other sites alone.")
    measured = asked.measured(rules, noisy.tables[0], noisy.sd)
    metrics = measured.with_estimates(model.class_probabilities(), model.event, 1)
    return Breakdown(metrics, Participants(rows=metrics.rows), {}), asked.names


def _check_classes(federation: GridFederation, model: RuleModel) -> None:
    key = key_for(model.classes)
    for site, about in federation.descriptions.items():
        if strangers := [n for n in about.table.classes if key(n) not in map(key, model.classes)]:
            raise InputError(
                f"{site} has the classes {listed(strangers)}, and the rules only "
                f"{listed(model.classes)}. A mapping can recode them."
            )


def _in_all(federation: GridFederation, model: RuleModel, settings: Settings) -> Breakdown:
    subgroups = agree_on_subgroups(federation, model.vocabulary.features)
    repeats = has_repeats(federation.descriptions)
    measurement = Measurement(
        model.form, model.classes, "all", model.class_formulas, has_repeats=repeats
    )
    query = count_participants(federation, settings)
    counts, *totals = federation.total(query, *measurement.queries())
    whole = measurement.read(iter(totals)).with_estimates(
        model.class_probabilities(), model.event, settings.min_count
    )
    found = break_down(federation, model, whole, "all", (query, counts), subgroups)
    everyone = found.participants
    if whole.rows < settings.min_count:
        return replace(found, metrics=Metrics(rows=whole.rows))
    sites = {s: hidden_alike(m, everyone.sites.get(s)) for s, m in found.metrics.sites.items()}
    shown = found.metrics.model_copy(update={"sites": sites, "spread": spread_of(sites)})
    return replace(found, metrics=hidden_alike(shown, everyone))


def _site_by_site(federation: GridFederation, model: RuleModel) -> Breakdown:
    """A sum over so few sites would hide nothing, so they send only their own figures."""
    if federation.config.settings.subgroup:
        log.warning("Subgroups need a sum over more sites, and were left out of this validation.")
    answers: dict[str, SiteFigures] = federation.ask(score_query(model, "all", model.columns))
    sites = {site: answer.metrics for site, answer in answers.items()}
    participants = {site: answer.participants for site, answer in answers.items()}
    doubted = {site: answer.doubted for site, answer in answers.items() if answer.doubted}
    if len(answers) == 1:
        (only,) = answers.values()
        return Breakdown(only.metrics, only.participants, doubted)
    rows = sum(site.rows for site in sites.values())
    scored = [(site.accuracy, site.rows) for site in sites.values() if site.accuracy is not None]
    accuracy = fmean([a for a, _ in scored], [n for _, n in scored]) if scored else None
    whole = Metrics(rows=rows, accuracy=accuracy, sites=sites, spread=spread_of(sites))
    return Breakdown(whole, Participants(rows=rows, sites=participants), doubted)


def serve_validation(grid: Grid, run_config: Mapping[str, Any]) -> None:
    """In the ServerApp: validate the run that the key `validate` names, at the sites in `at`."""
    given = given_in(run_config)
    run = Path(given["validate"])
    record = folder.load_run(run)
    scored = record.at_size(int(given["max-literals"])) if "max-literals" in given else record
    subgroup = tuple(filter(None, str(given.get("subgroup", "")).split("\n")))
    settings = validation_settings(scored, subgroup=subgroup, group=given.get("group"))
    sites = str(given["at"]).split(",") if "at" in given else int(given["sites"])
    found = validate(
        grid, scored, settings, stand_in(settings), sites, check=bool(given.get("check", True))
    )
    folder.add_validation(run, found, report=bool(given.get("report", True)))
