"""Every strategy, each site alone and the majority class, on the same test rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.clients.inference import OpenedRun
from rulemeld.data.conform import class_positions
from rulemeld.data.datasets import ClientDataset, schema_of
from rulemeld.data.partitions import Partition, load_datasets, partition, pool_sites
from rulemeld.data.sources import Source
from rulemeld.errors import InputError
from rulemeld.learners.own import choose_learner
from rulemeld.logic import metrics
from rulemeld.logic.rows import Rows
from rulemeld.logic.schema import names_in, reconcile
from rulemeld.logic.spelling import category_key
from rulemeld.logic.table import Column, Table
from rulemeld.progress import advance, collect_warnings, log, muted
from rulemeld.runs.disclosure import hide_in_line
from rulemeld.runs.folder import check_free, save_run
from rulemeld.runs.record import Entry, OwnRows, RunRecord, SiteMetrics
from rulemeld.settings.loading import override
from rulemeld.settings.run import Settings
from rulemeld.simulations.engines import run_locally, simulate
from rulemeld.strategies import STRATEGIES
from rulemeld.strategies.base import partition_for_strategy
from rulemeld.strategies.own import choose_strategy
from rulemeld.vision.own_models import own_model

Labels = NDArray[np.integer]


def compare(sources: Mapping[str, Source], settings: Settings) -> dict[str, RunRecord]:
    """Return each strategy's run, with the whole comparison in its history.

    With `settings.out`, each is kept in a folder of its name under it, as yet without its page.
    """
    if not settings.test_fraction and settings.test_data is None:
        raise InputError("A comparison needs test rows: give --test-data, or a --test-fraction.")
    learner = choose_learner(settings.learner)
    each = {name: _settings_for(name, settings) for name in (*STRATEGIES, settings.strategy)}
    for own in each.values():
        choose_strategy(own).check(own)
        if own.out is not None:
            check_free(Path(own.out), overwrite=own.overwrite, resume=own.resume)
    records = {}
    with collect_warnings() as warnings:
        datasets = load_datasets(sources, settings)
        of_the_data = list(warnings)
        count = len(reconcile({site.name: schema_of(site) for site in datasets}).classes)
        each = {
            name: own
            for name, own in each.items()
            if name == settings.strategy or count <= (choose_strategy(own).most_classes or count)
        }
        for done, (name, own) in enumerate(each.items()):
            advance("Strategies", done, len(each))
            if own.engine == "local":
                partitioned = partition_for_strategy(datasets, own, learner(own).reads_tables)
                records[name] = run_locally(
                    partitioned, own, choose_strategy(own), of_the_data, learner
                )
            else:
                records[name] = simulate(sources, own)
        advance("Strategies", len(each), len(each))
    chosen = records[settings.strategy]
    dropped, test = chosen.settings.drop, chosen.metrics.test  # with the banned columns
    with muted():
        sites = partition([site.without(dropped) for site in datasets], settings, 0).sites
    own = each[settings.strategy].model_copy(update={"drop": dropped})
    everyone = pool_sites(sites, "the test rows")
    classes = chosen.model.classes
    truth = class_positions(everyone.test, everyone.label, classes)
    by_site = dict(_sites_alone(sites, everyone.test, own, classes))
    alone = [
        Entry(
            name=f"{name} alone",
            literals=literals,
            **_score(truth, predicted, len(classes)).model_dump(exclude={"rows"}),
        )
        for name, (predicted, literals) in by_site.items()
    ]
    means = np.array([(entry.accuracy, entry.macro_f1) for entry in alone]).mean(axis=0).tolist()
    entries = (
        *(_entry(name, record) for name, record in records.items()),
        *alone,
        Entry(name="mean of the sites alone", accuracy=means[0], macro_f1=means[1]),
        Entry(
            name="majority class",
            accuracy=test.majority_accuracy,
            macro_f1=test.majority_macro_f1,
            literals=0,
        ),
    )
    owners = np.repeat([site.name for site in sites], [len(site.test) for site in sites])
    own_rules = np.zeros(len(truth), np.intp)
    for name, (predicted, _) in by_site.items():
        own_rules[owners == name] = predicted[owners == name]
    for name, record in records.items():
        shared = _predict(record, everyone.test)
        gains = _own_rows(owners, truth, own_rules, shared, len(classes), settings.min_count)
        records[name] = record.with_history(comparison=entries, own_rows=tuple(gains))
    for name, record in records.items() if settings.out is not None else ():
        save_run(record, run_folder(settings, name), report=False)
    return records


def run_folder(settings: Settings, strategy: str) -> Path:
    """Where a comparison keeps one strategy's run. Not every disk allows a colon in a name."""
    return Path(str(settings.out), strategy.replace(":", "."))


def _settings_for(name: str, settings: Settings) -> Settings:
    """Leave out what only another strategy can heed. Hooks and sampling are the chosen one's."""
    strategy = choose_strategy(settings.model_copy(update={"strategy": name}))
    update: dict[str, object] = {
        "strategy": name,
        "out": settings.out and str(run_folder(settings, name)),
        "report": False,
    }
    if name != settings.strategy:
        update |= {"weighting": None, "aggregator": None, "fraction_train": 1}
    if strategy.pools_rows:
        update["leave_site_out"] = False
    if not strategy.controls_size:
        update |= {"max_literals": None, "costs": {}, "objective": "macro-f1"}
    if settings.rounds is not None and settings.rounds < strategy.least_rounds:
        update["rounds"] = None
    return settings.model_copy(update=update)


def _entry(name: str, record: RunRecord) -> Entry:
    run = record.metrics
    own = run.test.model_dump(include=set(Entry.model_fields))
    return Entry(name=name, literals=run.literals, exchanges=run.exchanges, **own)


def _score(truth: Labels, predicted: Labels, classes: int) -> SiteMetrics:
    confusion = metrics.cross_count(truth, predicted, (classes, classes))
    return SiteMetrics(
        rows=len(truth), accuracy=metrics.accuracy(confusion), macro_f1=metrics.macro_f1(confusion)
    )


def _own_rows(
    owners: NDArray[Any], truth: Labels, alone: Labels, shared: Labels, classes: int, least: int
) -> Iterator[OwnRows]:
    """A line for each site, and one for all, in which each row gets its own site's rules."""
    sizes = Counter(owners.tolist())
    hidden = hide_in_line(
        {site: rows if rows >= least else None for site, rows in sizes.items()}, len(truth), least
    )
    for site, rows in [
        *((site, owners == site) for site in sizes),
        ("all sites", owners == owners),
    ]:
        scores = [_score(truth[rows], own[rows], classes) for own in (alone, shared)]
        if site in hidden:
            scores = [SiteMetrics(rows=sizes[site], accuracy=None, macro_f1=None)] * 2
        yield OwnRows(site=site, rows=int(rows.sum()), alone=scores[0], shared=scores[1])


def _opened(record: RunRecord) -> OpenedRun:
    given = record.settings
    return OpenedRun(record.model, record, choose_learner(given.learner), own_model(given.backbone))


def _predict(record: RunRecord, table: Table) -> Labels:
    opened = _opened(record)
    encoded = opened.learner.encode(table, opened.config)
    return record.model.form.predict(Rows(encoded, np.zeros(len(table), np.intp)))


def _sites_alone(
    sites: Sequence[ClientDataset], test: Table, settings: Settings, classes: Sequence[str]
) -> Iterator[tuple[str, tuple[Labels, int]]]:
    """Train on one site's rows with the chosen strategy, and predict everybody's test rows."""
    # An expert's rules may name categories that one site has never seen.
    alone = override(
        settings,
        out=None,
        engine="local",
        resume=False,
        edits=None,
        leave_site_out=False,
        subgroup=(),
        event=None,
    )
    for done, site in enumerate(sites, start=1):
        try:
            with muted():
                names, literals = _predict_alone(site, test, alone)
        except InputError as error:
            log.info("%s alone can only guess its commonest class. %s", site.name, error)
            labels = site.train.columns[site.label].cells()
            commonest = max(names_in(site.train.columns[site.label]), key=labels.count)
            names, literals = [commonest] * len(test), 0
        advance("Sites alone", done, len(sites))
        yield (
            site.name,
            (class_positions(Table("", {"": Column.of_text(names)}), "", classes), literals),
        )


def _predict_alone(site: ClientDataset, test: Table, settings: Settings) -> tuple[list[str], int]:
    untested = replace(site, test=site.train.take(np.arange(0)))
    held = set(map(category_key, names_in(site.train.columns[site.label])))
    costs = {name: cost for name, cost in settings.costs.items() if category_key(name) in held}
    if settings.costs:  # a site cannot be given the cost of a class that it lacks
        settings = settings.model_copy(
            update={"costs": costs, "objective": "macro-f1" if costs else "accuracy"}
        )
    settings = settings.model_copy(update={"weighting": None, "aggregator": None})  # one site
    strategy, learner = choose_strategy(settings), choose_learner(settings.learner)
    record = run_locally(Partition((untested,)), settings, strategy, learner=learner)
    predictions, _ = _opened(record).predict(test)
    return [record.model.classes[label] for label in predictions.labels], record.metrics.literals
