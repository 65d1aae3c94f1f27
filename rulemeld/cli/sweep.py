"""`rulemeld sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rulemeld.cli.options import option, read_assignment, split_assignment
from rulemeld.errors import InputError, RunError
from rulemeld.locking import locked
from rulemeld.progress import log

if TYPE_CHECKING:
    from rulemeld.simulations.sweeps.plan import Sweep
    from rulemeld.simulations.sweeps.running import SweepRun


def register(app: typer.Typer) -> None:
    """Add the command."""
    app.command("sweep", help="Run a grid of simulations on Ray, and tabulate the results.")(_sweep)


def _sweep(
    file: Annotated[Path, typer.Argument(help="The sweep file, in TOML.")],
    out: Annotated[
        Path | None, option("FOLDER", "For the results (runs/ and the file's name).")
    ] = None,
    ray_address: Annotated[
        str | None, option("ADDRESS", "A running Ray cluster (else Ray starts here).")
    ] = None,
    workers: Annotated[int | None, option("N", "Most cells at once (one for each core).")] = None,
    serial: Annotated[bool, option("", "Run in this process, without Ray.", "--serial")] = False,
    only: Annotated[
        list[str] | None, option("AXIS=ENTRY", "Run only this entry of an axis; repeatable.")
    ] = None,
    assignments: Annotated[
        list[str] | None, option("KEY=VALUE", "A setting for every cell; repeatable.", "--set")
    ] = None,
    overwrite: Annotated[bool, option("", "Run finished cells again.", "--overwrite")] = False,
) -> None:
    from rulemeld.simulations.sweeps import plan, running

    if serial and (ray_address or workers):
        raise InputError("--serial runs without Ray, so leave out --ray-address and --workers.")
    if workers is not None and workers < 1:
        raise InputError(f"--workers should be at least 1, but is {workers}.")
    kept = [split_assignment(text, "--only", "AXIS=ENTRY") for text in only or ()]
    sweep = plan.read_sweep(file, [read_assignment(text) for text in assignments or ()], kept)
    out = out or Path("runs", file.stem)
    with locked(out):
        run = running.SweepRun(sweep, out)
        try:
            run.finish(running.Workers(serial, ray_address, workers), overwrite=overwrite)
        except (KeyboardInterrupt, SystemExit):  # the second is SIGTERM
            log.info("Stopped. The same command%s goes on.", " without --overwrite" * overwrite)
            _report(sweep, run, out)
            raise
        _report(sweep, run, out)
    errors = [result.error for _, cell, result in run.ended if cell.is_wanted]
    if failed := len(errors) - errors.count(None):
        raise RunError(
            f"{failed} of {len(errors)} cells failed. {out / 'results.csv'} says why, and the "
            "same command tries them again."
        )


def _report(sweep: "Sweep", run: "SweepRun", out: Path) -> None:
    from rulemeld.simulations.sweeps import page, tables

    if run.ended:
        results = tables.Tables(sweep, run.ended)
        written = page.write_outputs(results, out)
        print(results.as_text(), flush=True)
        log.info("Open %s in a browser for the plots.", written)
