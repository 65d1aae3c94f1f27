"""`rulemeld review`: score an expert's edits at the sites, and save the next version."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rulemeld.cli.apply import RunArgument, SizeOption, open_run
from rulemeld.cli.simulate import MOST_RULES_SHOWN, option
from rulemeld.errors import InputError
from rulemeld.progress import log

if TYPE_CHECKING:
    from rulemeld.runs.record import RunRecord


def register(app: typer.Typer) -> None:
    app.command()(review)


def review(
    run: RunArgument,
    edits: Annotated[Path, option("FILE", "Lines such as `ban rule 2`.")],
    out: Annotated[Path | None, option("RUN", "The new version's folder (RUN-v2).")] = None,
    max_literals: SizeOption = None,
    data: Annotated[
        list[str] | None, option("DATA", "Where the simulated data is now; repeatable.")
    ] = None,
    test_data: Annotated[str | None, option("DATA", "Where the test data is now.")] = None,
    study: Annotated[
        Path | None, option("STUDY", "The study to ask (the one that RUN lies in).")
    ] = None,
    overwrite: Annotated[bool, option("", "Replace the run in --out.", "--overwrite")] = False,
    no_report: Annotated[bool, option("", "Do not write report.html.", "--no-report")] = False,
) -> None:
    """Score an expert's edits at the sites, and save a new version."""
    from rulemeld.data.edits_file import read_edits
    from rulemeld.data.partitions import name_sources
    from rulemeld.runs.report.page import write_page
    from rulemeld.runs.summary import list_rules, summarise_review
    from rulemeld.server.reviewing import check_destination, next_folder
    from rulemeld.server.running import save
    from rulemeld.simulations.review import review_simulated

    opened = open_run(run, max_literals)
    out = out or next_folder(run, opened.record)
    check_destination(run, out, overwrite=overwrite)
    study = study or (None if data or opened.record.history.checksums else _study_of(run))
    if study is None:
        record = review_simulated(
            opened, read_edits(edits), name_sources(data) if data else None, test_data
        )
        save(record, out, report=False)
    elif data or test_data or opened.record.history.checksums:
        raise InputError("--study is for a run at real sites, and --data for a simulated one.")
    else:
        paths = {"review": run, "edits": edits, "out": out}
        config = {key: str(path.absolute()) for key, path in paths.items()}
        size = "" if max_literals is None else max_literals
        record = _review_at_study(
            opened.record, study, config | {"max-literals": size, "overwrite": overwrite}
        )
    history = record.history
    print(f"# Version {history.version}\n{list_rules(record.model, MOST_RULES_SHOWN)}\n")
    print(summarise_review(history.reviews[-1]), flush=True)
    if not no_report:
        write_page(record, out)
    log.info("Saved version %d in %s", history.version, out)


def _study_of(run: Path) -> Path:
    for parent in run.resolve().parents:
        if (parent / "study.toml").is_file():
            return parent
    raise InputError(f"{run} was made at real sites. Name their study's folder with --study.")


def _review_at_study(
    parent: "RunRecord", study: Path, config: dict[str, str | int | bool]
) -> "RunRecord":
    from rulemeld.data.edits_file import read_edits
    from rulemeld.deployment.study import Study
    from rulemeld.deployment.submission import submit
    from rulemeld.progress import muted
    from rulemeld.runs.folder import load_run
    from rulemeld.server.reviewing import Draft

    with muted():  # a typo should not cost a trip to the server, which warns of the rest
        Draft.of(parent, read_edits(str(config["edits"])))
    submit(Study(study), config | {"report": False})
    return load_run(Path(str(config["out"])))
