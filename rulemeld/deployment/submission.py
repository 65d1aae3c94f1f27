"""Send a run, a review or a validation to a study's SuperLink, and end as it ended."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from rulemeld.data.edits_file import read_edits
from rulemeld.deployment import files, link
from rulemeld.deployment.study import Study, check_settings
from rulemeld.errors import InputError, RunError, suggest
from rulemeld.progress import Relay, log, muted
from rulemeld.protocol.roster import ROSTER_KEY, Roster
from rulemeld.runs.folder import check_free, exchange_files, load_run
from rulemeld.runs.record import RunRecord
from rulemeld.runtime.superlink import Control, Scalars, run_app
from rulemeld.server.reviewing import Draft
from rulemeld.settings.run import Settings
from rulemeld.storage import write_atomically


def run_study(study: Study, settings: Settings) -> RunRecord:
    """Learn rules at the study's sites, and leave the run, without its page, in `settings.out`."""
    out = Path(str(settings.out)).absolute()
    check_settings(settings)
    check_free(out, overwrite=settings.overwrite, resume=settings.resume)
    config = study.home / "settings.json"
    settings = settings.with_absolute_paths().model_copy(update={"report": False})
    with _turn(study):
        write_atomically(config, settings.model_dump_json(by_alias=True))
        try:
            _submit(study, {"config": str(config), "out": str(out)})
        except RunError as error:
            if not exchange_files(out):
                raise
            raise RunError(
                f"{error}\nAdd --resume to go on from the last finished exchange."
            ) from None
    return load_run(out)


def review_at_study(
    folder: Path,
    run: Path,
    parent: RunRecord,
    edits: Path,
    out: Path,
    *,
    max_literals: int | None,
    overwrite: bool,
) -> RunRecord:
    """Score edits to `parent`, the record in `run`, and leave the next version in `out`."""
    with muted():  # a typo should not cost a trip to the server, which warns of the rest
        Draft.of(parent, read_edits(edits.absolute()))
    run_config: Scalars = {
        "review": str(run.absolute()),
        "edits": str(edits.absolute()),
        "out": str(out.absolute()),
        "max-literals": "" if max_literals is None else max_literals,
        "overwrite": overwrite,
        "report": False,
    }
    study = Study(folder)
    with _turn(study):
        _submit(study, {**run_config, **_only(study, parent.history.site_rows)})
    return load_run(out)


def validate_at_study(
    folder: Path, run: Path, record: RunRecord, sites: Sequence[str], options: Scalars
) -> RunRecord:
    """Score a run at these admitted sites, or at all that took no part, and return it with that."""
    study = Study(folder)
    new = [site.name for site in study.sites() if site.name not in record.history.site_rows]
    for name in sites:
        if name not in new:
            raise InputError(
                f"{name!r} took part in the run, or is not admitted. {suggest(name, new)}"
            )
    if not new:
        raise InputError(
            f"Every site of {folder} took part in the run. `rulemeld study admit` adds another."
        )
    job: Scalars = {"validate": str(run.absolute()), "at": ",".join(sites or new), "report": False}
    with _turn(study):
        _submit(study, {**job, **options, **_only(study, sites or new)})
    return load_run(run)


def _only(study: Study, names: Collection[str]) -> Scalars:
    """The keys by which a job is for some of the admitted sites alone."""
    roster = Roster(site for site in study.sites() if site.name in names)
    if not roster.keys:
        raise InputError(f"{study.folder} has none of the sites that took part in the run.")
    return {"sites": len(roster.keys), ROSTER_KEY: roster.text}


def study_of(run: Path) -> Path:
    """Return the study folder that a run folder lies in."""
    for parent in run.resolve().parents:
        if (parent / "study.toml").is_file():
            return parent
    raise InputError(f"{run} was made at real sites. Name their study's folder with --study.")


@contextmanager
def _turn(study: Study) -> Iterator[None]:
    if not study.sites():
        raise InputError(f"{study.folder} has no sites yet. `rulemeld study admit` adds them.")
    with files.locked(study.home / "run.lock", f"{study.folder} has a run under way already."):
        study.refresh()
        yield


def _submit(study: Study, run_config: Scalars) -> None:
    """Run the study's app with these keys changed. Its log is passed on, and its error raised."""
    relay = Relay()
    with _served(study):
        with closing(Control(study.home, study.authority)) as control:
            if control.stop_runs():  # one whose command was killed would write to the same folder
                log.info("Stopping an earlier run that was still under way.")
        try:
            outcome = run_app(study.app, study.home, relay, run_config)
        except RunError as error:
            log.debug("Lost the run.", exc_info=error)
            raise RunError(f"Lost touch with the study's server. See {study.link_log}.") from None
    if not outcome.completed:
        write_atomically(study.folder / "failed-run.log", "\n".join([*relay.other_lines, ""]))
        raise relay.error or RunError(
            f"The run ended as {outcome.status}: {outcome.details.rstrip('.')}. "
            f"See {study.folder / 'failed-run.log'}."
        )


@contextmanager
def _served(study: Study) -> Iterator[None]:
    while study.is_served():
        if link.is_up(study):
            yield
            return
        time.sleep(0.5)  # it is starting or stopping
    log.info("Serving the study at %s for the length of this run.", study.spec.address)
    with link.Link.open(study) as own:
        threading.Thread(target=own.watch, daemon=True).start()
        yield
