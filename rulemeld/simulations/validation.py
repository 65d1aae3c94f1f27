"""Validate a run at simulated sites, each of which is one more file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rulemeld.clients.inference import OpenedRun
from rulemeld.data.datasets import ClientDataset, checksums, hold_out, label_rows, pool
from rulemeld.data.partitions import (
    Partition,
    load_datasets,
    mappings_for,
    name_sources,
    split_by_column,
)
from rulemeld.data.people import count_shared
from rulemeld.data.sources import Source, load_table
from rulemeld.errors import InputError
from rulemeld.progress import muted
from rulemeld.runs.record import Validation
from rulemeld.server.validation import validate, validation_settings
from rulemeld.settings.loading import load_settings
from rulemeld.settings.tables import FileMapping
from rulemeld.simulations.engines import local_grid


def validate_simulated(
    run: OpenedRun,
    sources: Mapping[str, Source],
    reading: dict[str, Any],
    *,
    site_column: str | None = None,
    mappings: Mapping[str, Any] | None = None,
    group: str | None = None,
    subgroup: Sequence[str] = (),
    check: bool = True,
) -> Validation:
    """Each file is read and checked as `evaluate` would. `site_column` splits a single one."""
    run.ready_backbone()
    record = run.record
    own = mappings_for(sources, None, load_settings(mappings=mappings))
    tables = {
        name: run.read(source, reading, own.get(name), check=check)
        for name, source in sorted(sources.items())
    }
    sites = [run.labelled(name, table) for name, table in tables.items()]
    if site_column is not None:
        sites = split_by_column(sites, site_column)
    for site in sites:
        if site.name in record.history.site_rows:
            raise InputError(
                f"A site named {site.name} took part in the run. Validate it on other data, "
                "under another name."
            )
    for name, source in sources.items():
        _refuse_training_file(run, name, source, own.get(name))
    _refuse_training_rows(run, sites)
    settings = validation_settings(record, subgroup=tuple(subgroup))
    if not subgroup:  # the run's own subgroups apply where the data has their columns
        known = [name for name in settings.subgroup if all(site.train.find(name) for site in sites)]
        settings = settings.model_copy(update={"subgroup": tuple(known)})
    arranged: tuple[ClientDataset, ...] = tuple(run.arranged(site, group) for site in sites)
    learner = run.learner_for(settings)
    grid = local_grid(Partition(arranged), lambda _: learner, run.own_model)
    return validate(grid, record, settings, learner, len(sites), simulated=True, check=False)


def _refuse_training_file(
    run: OpenedRun, name: str, source: Source, mapping: FileMapping | None
) -> None:
    """A file of the run is known by its checksum, whatever it is called now."""
    settings, found = run.record.settings, {}
    with muted(), suppress(InputError):
        site = hold_out(
            label_rows(name, load_table(source, settings, mapping=mapping), settings), settings
        )
        found = checksums([site], run.model.vocabulary)
    for other, checksum in run.record.history.checksums.items():
        if checksum == found.get(name):
            raise InputError(f"{name} holds the rows of {other}, which took part in the run.")


def _refuse_training_rows(run: OpenedRun, sites: Sequence[ClientDataset]) -> None:
    """While the run's files are where they were, any sizeable part of them is known too."""
    settings, learned = run.record.settings, []
    with muted(), suppress(InputError):
        if settings.data and run.record.history.checksums:
            datasets = load_datasets(name_sources(settings.data), settings, is_new_run=False)
            learned = [own.train for own in datasets]
    for site in sites if learned else ():
        if shared := count_shared(pool(learned, ""), site.train, site.label):
            raise InputError(
                f"{site.name} holds {shared:,} of the rows that the rules were learned from."
            )
