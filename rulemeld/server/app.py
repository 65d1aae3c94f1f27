"""The one ServerApp. It takes its settings from Flower's run config."""

import time
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from rulemeld.data.partitions import Partition, load_datasets, name_sources
from rulemeld.errors import InputError, RunError
from rulemeld.learners.base import BaseLearner
from rulemeld.learners.own import choose_learner
from rulemeld.locking import locked
from rulemeld.progress import collect_warnings, printed_log
from rulemeld.protocol.roster import ROSTER_KEY
from rulemeld.runs.folder import HANDOVER_SECONDS, check_free, destination
from rulemeld.runs.summary import summarise
from rulemeld.runtime.flower import retry_downloads_sooner, started_as_simulation
from rulemeld.server.reviewing import serve_review
from rulemeld.server.strategy import run_strategy
from rulemeld.server.validation import serve_validation
from rulemeld.settings.loading import from_run_config
from rulemeld.settings.run import Settings
from rulemeld.strategies.base import Strategy, partition_for_strategy
from rulemeld.strategies.own import choose_strategy
from rulemeld.vision.own_models import give

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Learn rules, or review or validate a run if the run config names one."""
    retry_downloads_sooner()
    with printed_log():
        if context.run_config.get("review"):
            serve_review(grid, context.run_config)
        elif context.run_config.get("validate"):
            serve_validation(grid, context.run_config)
        else:
            for_sites_only = {ROSTER_KEY: ""}
            settings = from_run_config(context.run_config | for_sites_only)
            with destination(settings) as out, locked(out, HANDOVER_SECONDS):
                _learn(grid, settings, out.absolute())


def _learn(grid: Grid, settings: Settings, out: Path) -> None:
    check_free(out, overwrite=settings.overwrite, resume=settings.resume)
    settings = settings.model_copy(update={"out": str(out)})
    strategy, learner = choose_strategy(settings), choose_learner(settings.learner)(settings)
    strategy.check(settings)
    if settings.backbone:
        give(settings.backbone)
    with collect_warnings() as warnings:
        nodes = _count_simulated_nodes(grid, settings) if started_as_simulation(grid) else 0
        partitioned = _partition(settings, strategy, learner, nodes) if nodes else None
    if partitioned is None:
        strategy.check_for_real_sites(settings)
        if settings.sites is None:
            raise InputError("Say how many real sites to wait for, with --run-config sites=N.")
    record = run_strategy(grid, settings, strategy, learner, partitioned, warnings)
    print(summarise(record), flush=True)
    print(f"Saved the run in {out}", flush=True)


def _count_simulated_nodes(grid: Grid, settings: Settings) -> int:
    """Flower tells only the nodes how many they are, so ask the first that connects."""
    deadline = time.monotonic() + settings.network.timeout
    while not (nodes := list(grid.get_node_ids())):
        if time.monotonic() > deadline:
            raise RunError("No site connected.")
        time.sleep(0.2)
    query = Message(RecordDict(), nodes[0], "query.headcount")
    for reply in grid.send_and_receive([query], timeout=settings.network.timeout):
        if reply.has_content():
            return int(str(reply.content["headcount"]["nodes"]))
    return 0


def _partition(
    settings: Settings, strategy: Strategy, learner: BaseLearner, nodes: int
) -> Partition:
    """Partition as the simulated nodes will. One table is spread over however many there are."""
    datasets = load_datasets(name_sources(settings.data), settings)
    if len(datasets) == 1 and settings.sites is None and not strategy.pools_rows:
        settings = settings.model_copy(update={"sites": nodes})
    partitioned = partition_for_strategy(datasets, settings, learner.reads_tables)
    if len(partitioned.sites) != nodes:
        raise InputError(
            f"This run has {len(partitioned.sites)} site(s), but Flower simulates {nodes} nodes. "
            f'Add --federation-config "num-supernodes={len(partitioned.sites)}".'
        )
    return partitioned
