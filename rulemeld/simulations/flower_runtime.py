"""Run a simulation on Flower's multi-process runtime, under a SuperLink of its own."""

from pathlib import Path

from rulemeld.errors import RunError
from rulemeld.progress import log
from rulemeld.runs.folder import load_run
from rulemeld.runs.record import RunRecord
from rulemeld.runtime import superlink
from rulemeld.runtime.log_lines import Relay
from rulemeld.runtime.processes import short_scratch_folder
from rulemeld.settings.run import Settings


def run_on_flower(settings: Settings, nodes: int) -> RunRecord:
    """Run with so many simulated nodes. Every process has ended when this returns."""
    with short_scratch_folder() as scratch:
        out = Path(settings.out).absolute() if settings.out else scratch / "run"
        app, home, link_log = scratch / "app", scratch / "home", scratch / "superlink.log"
        settings = settings.with_absolute_paths().model_copy(update={"out": str(out)})
        config = scratch / "settings.json"
        config.write_text(settings.model_dump_json(by_alias=True), encoding="utf-8")
        superlink.write_thin_app(app, "rulemeld-simulation", {"config": str(config)})
        log.info("Starting Flower's runtime with %d nodes. This takes a while.", nodes)
        relay = Relay()
        with superlink.running(["--simulation"], home, link_log, RAY_TMPDIR=str(scratch)):
            federation = f"num-supernodes={nodes} client-resources-num-cpus=1"
            outcome = superlink.run_app(app, home, relay, federation_config=federation)
        if not outcome.completed:
            last_words = "\n".join(relay.other_lines[-15:])
            raise relay.error or RunError(f"Flower's run failed: {outcome.details}\n{last_words}")
        return load_run(out)
