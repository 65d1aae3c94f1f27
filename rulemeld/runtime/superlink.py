"""Flower's SuperLink on loopback: start it, manage its nodes, and run an app on it.

A `home` is a private FLWR_HOME, whose one connection is that SuperLink.
"""

import json
import os
import tomllib
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import tomli_w
from flwr.proto import control_pb2 as requests
from flwr.supercore.control import ControlHttpClient

from rulemeld.errors import RunError
from rulemeld.runtime import processes
from rulemeld.storage import write_atomically

_CONNECTION = "rulemeld"
_APPS = {"serverapp": "rulemeld.server.app:app", "clientapp": "rulemeld.clients.app:app"}
_LONGEST_PROJECT_FILE = 1_000_000  # a bundle comes from the server, and may unpack to any size

Scalars = Mapping[str, str | int | float | bool]


@contextmanager
def running(
    options: processes.Command,
    home: Path,
    log_file: Path,
    authority: Path | None = None,
    **extra: str,
) -> Iterator[tuple[Popen[bytes], int]]:
    """Yield a SuperLink that installs nothing and serves only this user, and its port.

    It uses TLS if `authority` names a certificate. `extra` adds to its environment.
    """
    port = processes.free_port()
    write_home(home, port, authority)
    command: processes.Command = [
        *(*processes.PYTHON_MODULE, "rulemeld.runtime.guarded_superlink"),
        *("--host", "127.0.0.1", "--port", str(port)),
        *(("--ssl-ca-certfile", authority) if authority else ("--insecure",)),
        *("--disable-runtime-dependency-installation", *options),
    ]
    with processes.running(command, home, log_file, **extra) as process:
        processes.wait_for_port(port, process, log_file)
        yield process, port


def write_home(home: Path, port: int, authority: Path | None = None) -> None:
    """Make the SuperLink on this loopback port the home's default connection."""
    security = {"root-certificates": str(authority.resolve())} if authority else {"insecure": True}
    connections = {"default": _CONNECTION, _CONNECTION: {"address": f"127.0.0.1:{port}"} | security}
    home.mkdir(parents=True, exist_ok=True)
    write_atomically(home / "config.toml", tomli_w.dumps({"superlink": connections}))


class Control:
    """The Control API of a home's SuperLink. A call that fails raises `httpx.HTTPError`."""

    def __init__(self, home: Path, authority: Path) -> None:
        os.environ.update(processes.direct_loopback())
        config = tomllib.loads((home / "config.toml").read_text(encoding="utf-8"))
        self._client = ControlHttpClient.from_server_address(
            config["superlink"][_CONNECTION]["address"], False, authority.read_bytes(), []
        )

    def close(self) -> None:
        """Drop the connection."""
        self._client.close()

    def online_nodes(self) -> set[str]:
        """Return the names of the nodes whose heartbeats arrive."""
        nodes = self._client.ListNodes(requests.ListNodesRequest()).nodes_info
        return {node.name for node in nodes if node.status == "online"}

    def register(self, name: str, public_key: bytes) -> int:
        """Let in the holder of a key, given as PEM, and return its node id."""
        request = requests.RegisterNodeRequest(public_key=public_key, name=name)
        return self._client.RegisterNode(request).node_id

    def unregister(self, node_id: int) -> None:
        """Shut a node out. This SuperLink never takes its key again."""
        self._client.UnregisterNode(requests.UnregisterNodeRequest(node_id=node_id))

    def stop_runs(self) -> int:
        """Stop the runs that are under way, and return how many there were."""
        runs = self._client.ListRuns(requests.ListRunsRequest()).run_dict
        unfinished = [run_id for run_id, run in runs.items() if run.status.status != "finished"]
        for run_id in unfinished:
            self._client.StopRun(requests.StopRunRequest(run_id=run_id))
        return len(unfinished)


def write_thin_app(folder: Path, name: str, run_config: Scalars) -> None:
    """Write a Flower app that holds no code, but names the apps of the installed rulemeld.

    Flower lets `--run-config` set only the keys of `run_config`.
    """
    project = {
        "name": name,
        "version": version("rulemeld"),
        "description": "Runs the rulemeld that is installed at the server and at each site.",
        "license": "Apache-2.0",
        "dependencies": [],
    }
    app = {"publisher": "rulemeld", "components": _APPS, "config": run_config}
    folder.mkdir(exist_ok=True)
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    write_atomically(folder / "pyproject.toml", text)


def is_thin(bundle: bytes) -> bool:
    """Say whether a Flower app bundle names rulemeld's ClientApp and brings no code."""
    try:
        with zipfile.ZipFile(BytesIO(bundle)) as archive:
            names = archive.namelist()
            with archive.open("pyproject.toml") as file:
                project = tomllib.loads(file.read(_LONGEST_PROJECT_FILE).decode())
        client_app = project["tool"]["flwr"]["app"]["components"]["clientapp"]
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        return False
    return client_app == _APPS["clientapp"] and not any(name.endswith(".py") for name in names)


def flwr(home: Path, *arguments: str | Path) -> dict[str, Any]:
    """Run one `flwr` command against the home's SuperLink and return its JSON answer."""
    command: processes.Command = ["flwr", *arguments, "--format", "json"]
    with processes.started(command, home, {}, stdout=PIPE, stderr=PIPE) as process:
        output, errors = process.communicate()
    try:
        answer = json.loads(output)
    except ValueError:
        answer = {"error-message": (errors or output).decode(errors="replace")}
    if not answer.get("success"):  # `flwr` exits with 0 either way
        raise RunError(f"`flwr {arguments[0]}` failed: {answer.get('error-message', '').strip()}")
    return answer


@dataclass(frozen=True)
class Outcome:
    """How a run ended, in Flower's words, such as `finished:failed`."""

    status: str
    details: str

    @property
    def completed(self) -> bool:
        """Whether the ServerApp returned, rather than raised or was stopped."""
        return self.status == "finished:completed"


def run_app(
    app: Path,
    home: Path,
    on_line: Callable[[str], object],
    run_config: Scalars | None = None,
    federation_config: str | None = None,
) -> Outcome:
    """Submit the Flower app in a folder, pass on its log line by line, and await its end.

    `flwr run` exits with 0 when the ServerApp raises, so the status is asked for afterwards.
    If the wait is interrupted, the run is stopped.
    """
    options = ["--federation-config", federation_config] if federation_config else []
    overrides = home.resolve() / f"run-config.{os.getpid()}.toml"
    if run_config:  # as a file, because Flower's inline syntax cannot quote every string
        write_atomically(overrides, tomli_w.dumps(run_config))
        options += ["--run-config", str(overrides)]
    try:
        run_id = flwr(home, "run", app.resolve(), *options)["run-id"]
    finally:
        overrides.unlink(missing_ok=True)
    try:
        return _follow(run_id, home, on_line)
    except BaseException:
        with suppress(RunError):
            flwr(home, "stop", run_id)
        raise


def _follow(run_id: str, home: Path, on_line: Callable[[str], object]) -> Outcome:
    shown = 0
    while True:  # a broken stream starts again from the first line
        for number, line in enumerate(_log_lines(run_id, home)):
            if number >= shown:
                shown += 1
                on_line(line)
        run = flwr(home, "ls", "--run-id", run_id)["runs"][0]
        if run["status"].startswith("finished"):
            return Outcome(run["status"], run["status-details"] or "")


def _log_lines(run_id: str, home: Path) -> Iterator[str]:
    command, at_once = ["flwr", "log", run_id, "--stream"], {"PYTHONUNBUFFERED": "1"}
    with processes.started(command, home, at_once, stdout=PIPE, stderr=DEVNULL) as stream:
        yield from (line.decode(errors="replace").rstrip("\n") for line in stream.stdout or ())
