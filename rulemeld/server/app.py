"""The one ServerApp. It takes its settings from Flower's run config."""

import time
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from rulemeld.data.partitions import Partition, load_datasets, name_sources
from rulemeld.errors import InputError, RunError
from rulemeld.learners import make_learner
from rulemeld.learners.base import Learner
from rulemeld.progress import collect_warnings
from rulemeld.runs.folder import check_free
from rulemeld.runs.summary import summarise
from rulemeld.runtime.flower import retry_downloads_sooner
from rulemeld.runtime.log_lines import printed_log
from rulemeld.server.reviewing import serve_review
from rulemeld.server.running import default_folder, run_strategy
from rulemeld.server.transport import is_deployed
from rulemeld.settings.loading import from_run_config
from rulemeld.settings.run import Settings
from rulemeld.strategies import strategy_type
from rulemeld.strategies.simulated import partition_for_strategy

_SIMULATION_KEYS = (
    *("data", "test_data", "validation_fraction", "site_column", "partition", "noisy_sites"),
    "engine",
)

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    retry_downloads_sooner()
    with printed_log():
        if context.run_config.get("review"):
            serve_review(grid, context.run_config)
        else:
            _learn(grid, from_run_config(context.run_config))


def _learn(grid: Grid, settings: Settings) -> None:
    out = Path(settings.out or default_folder(settings)).absolute()
    check_free(out, overwrite=settings.overwrite, resume=settings.resume)
    settings = settings.model_copy(update={"out": str(out)})
    strategy_type(settings.strategy).check(settings)
    learner = make_learner(settings)
    with collect_warnings() as warnings:
        nodes = 0 if is_deployed(grid) else _count_simulated_nodes(grid, settings)
        partitioned = _partition(settings, learner, nodes) if nodes else None
    if partitioned is None:
        check_for_real_sites(settings)
        if settings.sites is None:
            raise InputError("Say how many real sites to wait for, with --run-config sites=N.")
    record = run_strategy(grid, settings, learner, partitioned, warnings)
    print(summarise(record), flush=True)
    print(f"Saved the run in {out}", flush=True)


def check_for_real_sites(settings: Settings) -> None:
    """Refuse what only a simulation can do."""
    for key in _SIMULATION_KEYS:
        if getattr(settings, key) not in (Settings.model_fields[key].default, 0):
            raise InputError(
                f"The setting {key.replace('_', '-')!r} belongs to a simulation: real sites name "
                "their own data, and the server has none. Remove it."
            )
    if strategy_type(settings.strategy).pools_rows:
        raise InputError(f"{settings.strategy} pools all rows, so it cannot run at real sites.")


def _count_simulated_nodes(grid: Grid, settings: Settings) -> int:
    """Ask the first node that connects. Real nodes answer 0."""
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


def _partition(settings: Settings, learner: Learner, nodes: int) -> Partition:
    """Deal as the simulated nodes will. A single table is spread over however many there are."""
    datasets = load_datasets(name_sources(settings.data), settings)
    pools_rows = strategy_type(settings.strategy).pools_rows
    if len(datasets) == 1 and settings.sites is None and not pools_rows:
        settings = settings.model_copy(update={"sites": nodes})
    partitioned = partition_for_strategy(datasets, learner, settings)
    if len(partitioned.sites) != nodes:
        raise InputError(
            f"This run has {len(partitioned.sites)} site(s), but Flower simulates {nodes} nodes. "
            f'Add --federation-config "num-supernodes={len(partitioned.sites)}".'
        )
    return partitioned
