"""Bring a simulated run's sites back, to review its rules."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rulemeld.clients.inference import OpenedRun
from rulemeld.data.datasets import checksums
from rulemeld.data.partitions import load_datasets, name_sources
from rulemeld.data.sources import Source, is_built_in
from rulemeld.errors import InputError
from rulemeld.logic.edits import Edits
from rulemeld.progress import log, muted
from rulemeld.runs.record import RunRecord
from rulemeld.server.reviewing import Draft, review
from rulemeld.settings.run import Settings
from rulemeld.simulations.engines import local_grid
from rulemeld.strategies.base import partition_for_strategy

_ADVICE = "with --data and --test-data (in Python, `data=` and `test_data=`)"


def review_simulated(
    run: OpenedRun,
    edits: Edits,
    sources: Mapping[str, Source] | None = None,
    test_data: "Source | None" = None,
) -> RunRecord:
    """Without `sources`, the data must be where and as the run found it."""
    run.ready_backbone()
    draft = Draft.of(run.record, edits)
    parent, settings, learner = run.record, run.record.settings, run.learner_for(draft.settings)
    is_given = sources is not None or test_data is not None
    _check_present(settings, data=sources is None, test_data=test_data is None)
    try:
        with muted():
            named = sources or name_sources(settings.data)
            datasets = load_datasets(named, settings, test_data, is_new_run=False)
            # There may be more files than the run had.
            dealt = settings.model_copy(update={"sites": None} if len(datasets) > 1 else {})
            partitioned = partition_for_strategy(datasets, dealt, learner.reads_tables)
    except InputError as error:
        if is_given:
            raise
        problem = f"The run's data has changed. {error}" if settings.data else _changed(parent, [])
        raise InputError(problem) from None
    found = checksums(partitioned.sites, parent.model.vocabulary)
    history = parent.history
    if found.keys() > history.site_rows.keys():  # the others have joined since
        found = {site: found[site] for site in history.site_rows}
    differing = [site for site in found if found[site] != history.checksums.get(site)]
    # The checksums of a run that was split by position cover that split, and so cannot be tested.
    if history.split == "content" and (differing or found.keys() != history.checksums.keys()):
        if not is_given:
            raise InputError(_changed(parent, differing))
        warning = (
            "This is not the data that the run was made from. Some of its test rows may be rows "
            "that the rules were learned from."
        )
        log.warning(warning)
        draft = replace(draft, is_mixed=True)
        history = history.model_copy(
            update={"checksums": found, "warnings": (*history.warnings, warning)}
        )
    parent = replace(parent, history=history, settings=_placed(settings, sources, test_data))
    return review(
        local_grid(partitioned, lambda _: learner, run.own_model),
        replace(draft, parent=parent),
        learner,
        len(partitioned.sites),
        simulated=True,
    )


def _check_present(settings: Settings, *, data: bool, test_data: bool) -> None:
    for source in (*(settings.data if data else ()), settings.test_data if test_data else None):
        if source is not None and not is_built_in(source) and not Path(source).exists():
            raise InputError(
                f"The run was made from {source}, which is no longer there. "
                f"Put it back, or say where the data is now {_ADVICE}."
            )


def _changed(parent: RunRecord, sites: list[str]) -> str:
    data = parent.settings.data
    if not data:
        return f"The run's data did not come from files. Give it again {_ADVICE}."
    named = name_sources(data)
    files = [str(named[site]) for site in sites if site in named] or data
    test_data = f" or {parent.settings.test_data}" if parent.settings.test_data else ""
    return (
        f"The rows in {', '.join(files)}{test_data} are not those that the run was made from, so "
        f"its test rows are lost. Restore the data, or name the data to review on {_ADVICE}."
    )


def _placed(
    settings: Settings, sources: Mapping[str, Source] | None, test_data: "Source | None"
) -> Settings:
    """Remember where the data is now, for the next review."""
    update: dict[str, object] = {}
    if sources is not None:
        update["data"] = tuple(str(s) for s in sources.values() if isinstance(s, str | Path))
    if test_data is not None:
        update["test_data"] = str(test_data) if isinstance(test_data, str | Path) else None
    return settings.model_copy(update=update)
