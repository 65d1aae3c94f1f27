"""Every strategy, each site alone and the majority class, on the same test rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rulemeld.data.conform import class_positions
from rulemeld.data.dealing import Deal, deal, load_holdings, pool_sites
from rulemeld.data.holdout import SiteData
from rulemeld.data.sources import Source
from rulemeld.errors import InputError
from rulemeld.learners.registry import make_learner
from rulemeld.logic import metrics
from rulemeld.logic.schema import names_in
from rulemeld.logic.table import Column, Table
from rulemeld.progress import advance, collect_warnings, log, muted
from rulemeld.protocol.payloads import Brief
from rulemeld.runs.folder import check_free
from rulemeld.runs.record import RunRecord
from rulemeld.settings.run import Settings
from rulemeld.simulations.engines import run_locally, simulate
from rulemeld.strategies.registry import STRATEGIES, strategy_type


class Entry(NamedTuple):
    """One line of a comparison."""

    name: str
    accuracy: float | None
    macro_f1: float | None
    literals: int | None = None
    model_accuracy: float | None = None
    rule_accuracy: float | None = None
    rule_fidelity: float | None = None
    exchanges: int | None = None


def compare(sources: Mapping[str, Source], settings: Settings) -> list[Entry]:
    """With `settings.out`, each strategy's run is kept in a folder of its name under it."""
    if not settings.test_fraction and settings.test_data is None:
        raise InputError("A comparison needs test rows: give --test-data, or a --test-fraction.")
    strategy_type(settings.strategy)
    each = {name: _settings_for(name, settings) for name in STRATEGIES}
    for own in each.values():
        if own.out is not None:
            check_free(Path(own.out), overwrite=own.overwrite, resume=own.resume)
    records = {}
    with collect_warnings():
        for done, (name, own) in enumerate(each.items()):
            advance("Strategies", done, len(each))
            records[name] = simulate(sources, own)
        advance("Strategies", len(each), len(each))
        with muted():
            sites = deal(load_holdings(sources, settings), settings, 0).sites
    chosen = records[settings.strategy]
    test = chosen.metrics.test
    alone = list(_sites_alone(sites, each[settings.strategy], chosen.model.classes))
    means = np.mean([(entry.accuracy, entry.macro_f1) for entry in alone], axis=0).tolist()
    return [
        *(_entry(name, record) for name, record in records.items()),
        *alone,
        Entry("mean of the sites alone", *means),
        Entry("majority class", test.majority_accuracy, test.majority_macro_f1, 0),
    ]


def _settings_for(name: str, settings: Settings) -> Settings:
    """Leave out what only another strategy can heed."""
    strategy = STRATEGIES[name]
    update: dict[str, object] = {
        "strategy": name,
        "out": settings.out and str(Path(settings.out, name)),
    }
    if not strategy.controls_size:
        update |= {"max_literals": None, "costs": {}, "objective": "macro-f1"}
    if settings.rounds is not None and settings.rounds < strategy.least_rounds:
        update["rounds"] = None
    return settings.model_copy(update=update)


def _entry(name: str, record: RunRecord) -> Entry:
    run, test = record.metrics, record.metrics.test
    paper = test.model_accuracy, test.rule_accuracy, test.rule_fidelity
    return Entry(name, test.accuracy, test.macro_f1, run.literals, *paper, run.exchanges)


def _sites_alone(
    sites: Sequence[SiteData], settings: Settings, classes: Sequence[str]
) -> Iterator[Entry]:
    """Train on one site's rows with the chosen strategy, and test on everybody's test rows."""
    everyone = pool_sites(sites, "the test rows")
    truth = class_positions(everyone.test, everyone.label, classes)
    alone = settings.model_copy(update={"out": None, "engine": "local", "resume": False})
    for done, site in enumerate(sites, start=1):
        try:
            with muted():
                names, literals = _predict_alone(site, everyone.test, alone)
        except InputError as error:
            log.info("%s alone can only guess its commonest class. %s", site.name, error)
            labels = site.train.columns[site.label].cells()
            commonest = max(names_in(site.train.columns[site.label]), key=labels.count)
            names, literals = [commonest] * len(truth), 0
        predicted = class_positions(Table("", {"": Column.of_text(names)}), "", classes)
        confusion = metrics.cross_count(truth, predicted, (len(classes), len(classes)))
        advance("Sites alone", done, len(sites))
        yield Entry(
            f"{site.name} alone", metrics.accuracy(confusion), metrics.macro_f1(confusion), literals
        )


def _predict_alone(site: SiteData, test: Table, settings: Settings) -> tuple[list[str], int]:
    untested = replace(site, test=site.train.take(np.arange(0)))
    record = run_locally(Deal((untested,)), settings, [])
    model = record.model
    brief = Brief(
        settings=settings, vocabulary=model.vocabulary, details=model.details, arrays=record.arrays
    )
    labels = make_learner(settings).predict(model, test, brief).labels
    return [model.classes[label] for label in labels], record.metrics.literals
