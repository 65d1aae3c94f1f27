"""Start programs that stay offline, wait for their ports, and stop them with all they started."""

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from rulemeld.errors import RunError
from rulemeld.importing import WORKING_FOLDER, working_folder

NO_PHONING_HOME = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_WATCHDOG = "read _; kill -9 0"  # kills its process group once its input is closed
_LONGEST_START = 300  # seconds; a busy machine is slow to import Flower and Ray
_LONGEST_TEMP_PATH = 24  # Ray adds the rest of a socket's path

Command = Sequence[str | Path]
PYTHON_MODULE = sys.executable, "-P", "-m"  # -P: import nothing from the working directory


def environment(home: Path, **extra: str) -> dict[str, str]:
    """Return the variables under which Flower keeps its state in `home` and stays offline."""
    # Flower starts its own helpers by bare name, so they must be first on the path.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    own = {"PATH": path, "FLWR_HOME": str(home), **NO_PHONING_HOME, **direct_loopback()}
    return {**os.environ, **own, WORKING_FOLDER: str(working_folder()), **extra}


def direct_loopback() -> dict[str, str]:
    """Return the variables that keep traffic within this machine away from a web proxy."""
    hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    listed = ",".join(dict.fromkeys(filter(None, [*hosts, "127.0.0.1", "localhost"])))
    return {"no_proxy": listed, "NO_PROXY": listed}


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
    process.wait()


@contextmanager
def started(
    command: Command, home: Path, extra: Mapping[str, str], **streams: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a program in `home` for the length of a `with` block. `extra` adds to its environment.

    All that it starts is in one process group, which ends with this process, however that ends.
    """
    with (
        subprocess.Popen(["sh", "-c", _WATCHDOG], stdin=subprocess.PIPE, process_group=0) as dog,
        subprocess.Popen(
            command,
            cwd=home,
            env=environment(home.resolve(), **extra),
            stdin=subprocess.DEVNULL,
            process_group=dog.pid,
            **streams,
        ) as process,
    ):
        try:
            yield process
        finally:
            stop(process)


@contextmanager
def running(
    command: Command, home: Path, log_file: Path, **extra: str
) -> Iterator[subprocess.Popen[bytes]]:
    """As `started`, with the program's output appended to `log_file`."""
    home.mkdir(parents=True, exist_ok=True)
    with (
        log_file.open("ab") as output,
        started(command, home, extra, stdout=output, stderr=output) as process,
    ):
        yield process


@contextmanager
def short_scratch_folder() -> Iterator[Path]:
    """Ray puts sockets under its folder, and a socket's path may have only about 100 bytes."""
    root = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="rm", dir=root, ignore_cleanup_errors=True) as name:
        yield Path(name)


def free_port() -> int:
    """Return a loopback port on which nothing listens just now."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    """Say whether a TCP connection to the port succeeds."""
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
            raise RunError(f"Nothing opened port {port}. {log_file} ends:\n{_tail(log_file)}")
        time.sleep(0.1)


def _tail(log_file: Path, lines: int = 8) -> str:
    with log_file.open("rb") as file:
        file.seek(max(0, log_file.stat().st_size - 16_384))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
