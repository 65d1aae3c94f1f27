"""Run a simulation on Flower's multi-process runtime, under a SuperLink of its own."""

import os
from pathlib import Path

from rulemeld.data.sources import is_built_in
from rulemeld.errors import RunError
from rulemeld.progress import log
from rulemeld.runs.folder import load_run
from rulemeld.runs.record import RunRecord
from rulemeld.runtime import processes
from rulemeld.runtime.log_lines import Relay
from rulemeld.settings.run import Settings

# The app only names the installed components, so Flower has nothing to bundle or install.
_THIN_APP = """\
[project]
name = "rulemeld-simulation"
version = "1.0.0"
description = "Runs the installed rulemeld."
license = "Apache-2.0"
dependencies = []

[tool.flwr.app]
publisher = "rulemeld"

[tool.flwr.app.components]
serverapp = "rulemeld.server.app:app"
clientapp = "rulemeld.clients.app:app"

[tool.flwr.app.config]
config = ""
"""


def run_on_flower(settings: Settings, nodes: int) -> RunRecord:
    with processes.short_scratch_folder() as scratch:
        out = Path(settings.out).absolute() if settings.out else scratch / "run"
        app, home, link_log = scratch / "app", scratch / "home", scratch / "superlink.log"
        app.mkdir()
        (app / "pyproject.toml").write_text(_THIN_APP, encoding="utf-8")
        config = scratch / "settings.json"
        config.write_text(_for_other_processes(settings, out), encoding="utf-8")
        port = processes.free_port()
        processes.write_home(home, port)
        log.info("Starting Flower's runtime with %d nodes. This takes a while.", nodes)
        command = [
            *("flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"),
            *("--port", str(port), "--disable-runtime-dependency-installation"),
        ]
        relay = Relay()
        with processes.running(command, home, link_log, RAY_TMPDIR=str(scratch)) as superlink:
            processes.wait_for_port(port, superlink, link_log)
            outcome = processes.run_app(
                app,
                home,
                relay,
                run_config={"config": str(config)},
                federation_config=f"num-supernodes={nodes} client-resources-num-cpus=1",
            )
        if not outcome.completed:
            last_words = "\n".join(relay.other_lines[-15:])
            raise relay.error or RunError(f"Flower's run failed: {outcome.details}\n{last_words}")
        return load_run(out)


def _for_other_processes(settings: Settings, out: Path) -> str:
    """They start in another folder, so paths must be absolute."""

    def absolute(source: str | None) -> str | None:
        return source if source is None or is_built_in(source) else os.path.abspath(source)  # noqa: PTH100

    update = {
        "data": tuple(map(absolute, settings.data)),
        "test_data": absolute(settings.test_data),
        "edits": absolute(settings.edits),
        "out": str(out),
    }
    return settings.model_copy(update=update).model_dump_json(by_alias=True)
