"""Run a simulation on either engine: the same apps, in this process or on Flower's runtime."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from flwr.app import Context

from rulemeld.clients.app import make_client_app
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.image_folders import holds_images
from rulemeld.data.partitions import Partition, load_datasets
from rulemeld.data.sources import Source
from rulemeld.errors import InputError, RunError, listed
from rulemeld.importing import is_reference
from rulemeld.learners import LearnerFactory, make_learner
from rulemeld.learners.own import choose_learner
from rulemeld.progress import Relay, collect_warnings, log, muted
from rulemeld.runs.folder import claimed, load_run
from rulemeld.runs.record import RunRecord
from rulemeld.runtime.local_grid import LocalGrid
from rulemeld.runtime.private_ray import gpu_share, local_resources
from rulemeld.server.strategy import run_strategy
from rulemeld.settings.run import Settings
from rulemeld.strategies import STRATEGIES
from rulemeld.strategies.base import Strategy, partition_for_strategy
from rulemeld.strategies.own import choose_strategy
from rulemeld.vision.own_models import OwnModel, give, is_own, own_model


def simulate(
    sources: Mapping[str, Source],
    settings: Settings,
    test_data: "Source | None" = None,
    learner: LearnerFactory | None = None,
    strategy: Strategy | None = None,
) -> RunRecord:
    """Check everything that can be checked at once, and then run.

    `learner` and `strategy` are the user's own. Without them, the settings name them.
    """
    strategy = strategy or choose_strategy(settings)
    learner = learner or choose_learner(settings.learner)
    strategy.check(settings)
    if settings.strategy in STRATEGIES and (idle := strategy.idle_keys(settings)):
        log.warning(
            "%s does not use %s. Check --strategy and --rounds.", strategy.name, listed(idle)
        )
    with claimed(settings), collect_warnings() as warnings:
        # Flower's ServerApp reads the files again, and warns then.
        with muted() if settings.engine == "flower" else nullcontext():
            datasets = load_datasets(sources, settings, test_data)
            partitioned = partition_for_strategy(datasets, settings, learner(settings).reads_tables)
        if settings.engine == "local":
            return run_locally(partitioned, settings, strategy, warnings, learner)
        if is_own(settings.backbone) and not is_reference(str(settings.backbone)):
            raise InputError(
                "The flower engine runs in other processes, so it needs your model by name: "
                'backbone="package.module:function". Or use the local engine.'
            )
        in_memory = not all(isinstance(source, str | Path) for source in sources.values())
        if in_memory or test_data is not None:
            raise InputError(
                "The flower engine runs in other processes, so it needs data in files. "
                "Use the local engine for this run."
            )
    return _run_on_flower(settings, partitioned)  # whose ServerApp claims the folder


def run_locally(
    partitioned: Partition,
    settings: Settings,
    strategy: Strategy,
    warnings: Sequence[str] = (),
    learner: LearnerFactory = make_learner,
) -> RunRecord:
    """Run both apps in this process."""
    if settings.backbone:
        give(settings.backbone)
    grid = local_grid(partitioned, learner, own_model(settings.backbone))
    return run_strategy(grid, settings, strategy, learner(settings), partitioned, warnings)


def local_grid(
    partitioned: Partition, learner: LearnerFactory, model: OwnModel | None = None
) -> LocalGrid:
    """Return an in-process Grid with one node for each client dataset, and the user's model."""

    def own_dataset(context: Context, *_: object) -> ClientDataset:
        return partitioned.sites[int(context.node_config["partition-id"])]

    nodes = [
        {"partition-id": index, "name": site.name} for index, site in enumerate(partitioned.sites)
    ]
    return LocalGrid(make_client_app(learner, own_dataset, model), nodes)  # type: ignore[arg-type]


def federation_config(partitioned: Partition) -> str:
    """What Flower simulates: a node for each site, with a core, and for images a part of a GPU."""
    nodes = len(partitioned.sites)
    config = f"num-supernodes={nodes} client-resources-num-cpus=1"
    if holds_images(partitioned.sites[0].train):
        cores, gpus = local_resources()
        config += f" client-resources-num-gpus={float(gpu_share(gpus, min(cores, nodes)))}"
    return config


def _run_on_flower(settings: Settings, partitioned: Partition) -> RunRecord:
    """Run under a SuperLink of our own. Every process has ended when this returns."""
    if sys.platform == "win32":
        raise InputError("The flower engine needs Linux or macOS. Use the local engine, or WSL 2.")
    from rulemeld.runtime import processes, superlink  # the local engine starts without them

    with processes.short_scratch_folder() as scratch:
        out = Path(settings.out).absolute() if settings.out else scratch / "run"
        app, home, link_log = scratch / "app", scratch / "home", scratch / "superlink.log"
        settings = settings.with_absolute_paths().model_copy(update={"out": str(out)})
        config = scratch / "settings.json"
        config.write_text(settings.model_dump_json(by_alias=True), encoding="utf-8")
        superlink.write_thin_app(app, "rulemeld-simulation", {"config": str(config)})
        log.info(
            "Starting Flower's runtime with %d nodes. This takes a while.", len(partitioned.sites)
        )
        relay = Relay()
        own_ray = {"RAY_TMPDIR": str(scratch), "RAY_ADDRESS": "local"}
        with superlink.running(["--simulation"], home, link_log, None, **own_ray):
            federation = federation_config(partitioned)
            outcome = superlink.run_app(app, home, relay, federation_config=federation)
        if not outcome.completed:
            last_words = "\n".join(relay.other_lines[-15:])
            raise relay.error or RunError(f"Flower's run failed: {outcome.details}\n{last_words}")
        return load_run(out)
