"""What the commands that ask sites call and print. It needs Flower, so they import it late."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from rulemeld.clients.inference import OpenedRun
from rulemeld.data.edits_file import read_edits
from rulemeld.data.partitions import name_sources
from rulemeld.errors import InputError
from rulemeld.locking import locked
from rulemeld.progress import log
from rulemeld.runs.folder import add_validation, destination, refresh_page, save_run
from rulemeld.runs.forms import writer_of
from rulemeld.runs.record import RunRecord
from rulemeld.runs.report.page import PAGE, write_page
from rulemeld.runs.summary import format_table, summarise, summarise_review
from rulemeld.runs.views import evidence
from rulemeld.server.reviewing import check_destination, next_folder
from rulemeld.settings.run import Settings
from rulemeld.simulations.comparison import compare, run_folder
from rulemeld.simulations.engines import simulate
from rulemeld.simulations.review import review_simulated
from rulemeld.simulations.validation import validate_simulated

_MOST_RULES_SHOWN = 40  # about a screen; the run folder has them all


def run_simulation(settings: Settings) -> None:
    """Simulate, and always save the run."""
    with destination(settings) as out:
        unreported = settings.model_copy(update={"out": str(out), "report": False})
        record = simulate(name_sources(settings.data), unreported)
    announce(record, out, report=settings.report)


def announce(record: RunRecord, out: Path, *, report: bool) -> None:
    """Print a saved run, and only then write its page, so that the rules are not kept waiting."""
    try:
        print(summarise(record, _MOST_RULES_SHOWN), flush=True)
    finally:  # whether or not anything reads stdout
        log.info("Saved the run in %s", out)
        if report:
            with locked(out):
                log.info("Open %s in a browser for the full report.", write_page(record, out))


def run_comparison(settings: Settings) -> None:
    """Print a row for each strategy and baseline. Runs are saved only if `out` is set."""
    headings = ["", "accuracy", "macro-F1", "conditions", "model", "Eq. 6", "fidelity", "exchanges"]
    with nullcontext() if settings.out is None else locked(Path(settings.out)):
        records = compare(name_sources(settings.data), settings)
        has_pages = settings.out is not None and settings.report
        for name, record in records.items() if has_pages else ():
            write_page(record, run_folder(settings, name))
    entries = records[settings.strategy].history.comparison
    print("# On the test rows of all sites")
    print(format_table(headings, [list(dict(entry).values()) for entry in entries]))
    print(f"\n{evidence.comparison(records[settings.strategy]).text()}", end="", flush=True)
    if has_pages:
        page = run_folder(settings, settings.strategy) / PAGE
        log.info("Open %s in a browser for the full report.", page)


def run_validation(
    run: Path,
    opened: OpenedRun,
    data: list[str] | None,
    study: Path | None,
    sites: Sequence[str],
    *,
    as_json: bool,
    **options: Any,
) -> None:
    """Validate at simulated sites if there is `data`, and else at real ones, and print that."""
    if data:
        found = validate_simulated(opened, name_sources(data), **options)
        record = add_validation(run, found, report=False)
    else:
        from rulemeld.deployment import submission

        if study is None and opened.record.history.checksums:
            raise InputError("Name a file for each new site, or the --study of real ones.")
        keys = {"group": options["group"] or "", "subgroup": "\n".join(options["subgroup"])}
        keys["check"] = options["check"]
        if opened.record.curve.points:
            keys["max-literals"] = opened.record.metrics.literals
        study = study or submission.study_of(run)
        record = submission.validate_at_study(study, run, opened.record, sites, keys)
    refresh_page(run)
    found = record.metrics.validations[-1]
    if as_json:
        print(json.dumps(found.metrics.model_dump()), flush=True)
    else:
        print(f"# External validation at {', '.join(found.sites)}")
        print(evidence.list_figures(found.metrics, "new"), flush=True)
    log.info("Added the validation to %s", run)


def run_review(
    run: Path,
    edits: Path,
    out: Path | None,
    max_literals: int | None,
    data: list[str] | None,
    test_data: str | None,
    study: Path | None,
    backbone: str | None,
    overwrite: bool,
    report: bool,
) -> None:
    """Score the edits at the kind of sites, simulated or real, that made the run."""
    opened = OpenedRun.open(run, max_literals, backbone)
    is_simulated = bool(data or opened.record.history.checksums)
    with ExitStack() as stack:
        out = out or stack.enter_context(next_folder(run, opened.record))
        if is_simulated and study is None:
            stack.enter_context(locked(out))
            check_destination(run, out, overwrite=overwrite)
            sources = name_sources(data) if data else None
            record = review_simulated(opened, read_edits(edits), sources, test_data)
            save_run(record, out, report=False)
        else:
            from rulemeld.deployment import submission  # a simulation does without its TLS and HTTP

            study = study or submission.study_of(run)
            if is_simulated or test_data or backbone:
                raise InputError(
                    "--study is for a run at real sites, and --data and --backbone for a "
                    "simulated one."
                )
            check_destination(run, out, overwrite=overwrite)
            record = submission.review_at_study(
                study,
                run,
                opened.record,
                edits,
                out,
                max_literals=max_literals,
                overwrite=overwrite,
            )
        if report:
            write_page(record, out)
    history = record.history
    log.info("Saved version %d in %s", history.version, out)
    print(f"# Version {history.version}")
    print(writer_of(record.model).text(record.model, _MOST_RULES_SHOWN), end="\n\n")
    print(summarise_review(history.reviews[-1]))
