"""Start and stop Flower's own programs, and learn how a submitted run really ended."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from rulemeld.errors import RunError

CONNECTION = "rulemeld"
NO_PHONING_HOME = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_PR_SET_PDEATHSIG = 1
_LONGEST_START = 300
_LONGEST_TEMP_PATH = 24

Command = Sequence[str | Path]


def environment(home: Path, **extra: str) -> dict[str, str]:
    """Return the variables under which Flower keeps its state in `home` and stays offline."""
    # Flower starts its own helpers by bare name, so they must be first on the path.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    own = {"PATH": path, "FLWR_HOME": str(home), **NO_PHONING_HOME, **direct_loopback()}
    return {**os.environ, **own, **extra}


def direct_loopback() -> dict[str, str]:
    """Return the variables that keep traffic within this machine away from a web proxy."""
    hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    listed = ",".join(dict.fromkeys(filter(None, [*hosts, "127.0.0.1", "localhost"])))
    return {"no_proxy": listed, "NO_PROXY": listed}


def start(command: Command, home: Path, log_file: Path, **extra: str) -> subprocess.Popen[bytes]:
    """Start a program in `home`, in a process group of its own, appending to `log_file`."""
    home.mkdir(parents=True, exist_ok=True)
    with log_file.open("ab") as output:
        return subprocess.Popen(
            command,
            cwd=home,
            env=environment(home.resolve(), **extra),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=_ending_with_parent(),
        )


def _ending_with_parent() -> Callable[[], object] | None:
    """On Linux, have the kernel stop a child whose parent was killed without warning."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def stop(process: subprocess.Popen[bytes], patience: float = 10) -> None:
    """Ask a process to end, and then kill whatever is left of it and its descendants."""
    family: list[psutil.Process] = []
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(patience)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    # The group also holds the orphans of a process that had died earlier.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def running(
    command: Command, home: Path, log_file: Path, **extra: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Keep a program running for the length of a `with` block."""
    process = start(command, home, log_file, **extra)
    try:
        yield process
    finally:
        stop(process)


@contextmanager
def short_scratch_folder() -> Iterator[Path]:
    """Ray puts sockets under its folder, and a socket's path may have only about 100 bytes."""
    root = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="rm", dir=root, ignore_cleanup_errors=True) as name:
        yield Path(name)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=2):
        return True
    return False


def wait_for_port(
    port: int, process: subprocess.Popen[bytes], log_file: Path, host: str = "127.0.0.1"
) -> None:
    """Return once the process listens on this port; else quote the end of its log."""
    deadline = time.monotonic() + _LONGEST_START
    while not is_listening(port, host):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RunError(f"Nothing opened port {port}. {log_file} ends:\n{tail(log_file)}")
        time.sleep(0.1)


def tail(log_file: Path, lines: int = 8) -> str:
    with log_file.open("rb") as file:
        file.seek(max(0, log_file.stat().st_size - 16_384))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


def write_home(home: Path, port: int, root_certificate: Path | None = None) -> None:
    """Make `home` an FLWR_HOME whose default connection is the SuperLink on this loopback port."""
    security = (
        f"root-certificates = {_toml(str(root_certificate.resolve()))}"
        if root_certificate
        else "insecure = true"
    )
    home.mkdir(parents=True, exist_ok=True)
    draft = home / f"config.{os.getpid()}.tmp"
    draft.write_text(
        f'[superlink]\ndefault = "{CONNECTION}"\n\n'
        f'[superlink.{CONNECTION}]\naddress = "127.0.0.1:{port}"\n{security}\n',
        encoding="utf-8",
    )
    draft.replace(home / "config.toml")


def read_address(home: Path) -> str:
    """Return the address that `write_home` stored."""
    config = tomllib.loads((home / "config.toml").read_text(encoding="utf-8"))
    return config["superlink"][CONNECTION]["address"]


def flwr(home: Path, *arguments: str | Path) -> dict[str, Any]:
    """Run one `flwr` command against the home's SuperLink and return its JSON answer."""
    done = subprocess.run(
        ["flwr", *arguments, "--format", "json"],
        cwd=home,
        env=environment(home.resolve()),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        answer = {"error-message": done.stderr or done.stdout}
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
        return self.status == "finished:completed"


def run_app(
    app: Path,
    home: Path,
    on_line: Callable[[str], object],
    run_config: Mapping[str, str | int | float | bool] | None = None,
    federation_config: str | None = None,
) -> Outcome:
    """Submit the Flower app in a folder, pass on its log line by line, and await its end.

    `flwr run` exits with 0 when the ServerApp raises, so the status is asked for afterwards.
    If the wait is interrupted, the run is stopped.
    """
    options = ["--federation-config", federation_config] if federation_config else []
    overrides = home.resolve() / f"run-config.{os.getpid()}.toml"
    if run_config:  # as a file, because Flower's inline syntax cannot quote every string
        lines = (f"{_toml(key)} = {_toml(value)}\n" for key, value in run_config.items())
        overrides.write_text("".join(lines), encoding="utf-8")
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
    with subprocess.Popen(
        ["flwr", "log", run_id, "--stream"],
        cwd=home,
        env=environment(home.resolve(), PYTHONUNBUFFERED="1"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=_ending_with_parent(),  # an open stream would keep the SuperLink from ending
        text=True,
    ) as stream:
        try:
            yield from (line.rstrip("\n") for line in stream.stdout or ())
        finally:
            stream.kill()


def _toml(value: str | int | float | bool) -> str:
    return json.dumps(value, ensure_ascii=False)
