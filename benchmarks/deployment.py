"""The four heart-disease hospitals as real SuperNodes: agreement, cost and faults.

    RULEMELD_DATA=DIR python -m benchmarks.deployment [agreement] [faults]

Every run is compared, byte for byte, with the local engine's `model.json`. It needs HAProxy.
"""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rulemeld.clients.audit_log import AuditLog
from rulemeld.runs.folder import load_run
from tests.deployment.deployed import Deployment, deployment

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
SECURE = "--set", "network.secure-sums=true"
SHORT = "--set", "meld.steps=4", *SECURE
IN_THE_OPEN = "--set", "network.secure-sums=false"


def local_model(study: Deployment, name: str, *options: str) -> str:
    files = [site.data for site in study.sites.values()]
    run = study.start("simulate", *files, "--label", "disease", *options, "--out", name)
    assert run.wait() == 0, run.output
    return study.model(name)


def cpu_seconds(study: Deployment) -> float:
    """Of the server and the sites, with their children."""
    total = 0.0
    for command in (study.server, *study.nodes.values()):
        parent = psutil.Process(command.process.pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
    return total


def agreement(study: Deployment) -> None:
    expected = local_model(study, "local")
    for name, options in (("open", IN_THE_OPEN), ("secure", SECURE)):
        logs = {site: AuditLog(folder.folder) for site, folder in study.sites.items()}
        before = {site: sum(1 for _ in audit_log.entries()) for site, audit_log in logs.items()}
        start, cpu = time.monotonic(), cpu_seconds(study)
        run = study.start_run(name, *options)
        assert run.wait() == 0, run.output
        print(
            f"{name}: {'same' if study.model(name) == expected else 'OTHER'} model, "
            f"{load_run(study.root / name).metrics.exchanges} round trips, "
            f"{time.monotonic() - start:.0f} s, {cpu_seconds(study) - cpu:.0f} CPU s, "
            f"load {os.getloadavg()[0]:.1f}"
        )
        for site, audit_log in logs.items():
            entries = list(audit_log.entries())[before[site] :]
            sent, received = sum(e.bytes_out for e in entries), sum(e.bytes_in for e in entries)
            print(f"  {site}: {sent / 1e6:.2f} MB sent, {received / 1e6:.2f} MB received")


def faults(study: Deployment) -> None:
    expected = local_model(study, "local-short", *SHORT)

    def restart_site() -> None:
        study.nodes["va"].process.kill()
        time.sleep(10)
        study.nodes["va"] = study.start("site", "run", study.sites["va"].folder)

    def hang() -> None:
        """The client's next read of its policy never returns. Later ones do."""
        policy = study.sites["va"].policy_file
        kept = policy.rename(policy.with_name("kept"))
        os.mkfifo(policy)
        time.sleep(30)
        kept.replace(policy)

    cases = {
        "supernode": lambda: study.nodes["va"].descendant("runtime.supernode").kill(),
        "client": lambda: study.nodes["va"].descendant("deployment.runner").kill(),
        "site-command": restart_site,
        "serverapp": lambda: study.server.descendant("flwr-serverapp").kill(),
        "superlink": lambda: study.server.descendant("guarded_superlink").kill(),
        "hang": hang,
    }
    for name, strike in cases.items():
        options = *SHORT, "--set", "network.timeout=60"
        run = study.start_run(name, *options)
        finished = study.await_exchange(name, 4, run)
        stored, struck = [path.read_bytes() for path in finished], time.monotonic()
        strike()
        course = "finished by itself"
        if code := run.wait():
            course = f"exited with {code} after {time.monotonic() - struck:.0f} s, resumed"
            assert [path.read_bytes() for path in finished] == stored
            study.await_sites()
            run = study.start_run(name, *options, "--resume")
            assert run.wait() == 0 and "damaged" not in run.output, run.output
        print(f"{name}: {course}, {'same' if study.model(name) == expected else 'OTHER'} model")


def main() -> None:
    data = {name: Path(os.environ["RULEMELD_DATA"], "heart", f"{name}.csv") for name in HOSPITALS}
    parts = {"agreement": agreement, "faults": faults}
    with (
        tempfile.TemporaryDirectory() as root,
        deployment(Path(root), data, label="disease", network={"secure_sums": False}) as study,
    ):
        for name in sys.argv[1:] or parts:
            parts[name](study)


if __name__ == "__main__":
    main()
