"""Real Ray processes. Run these with no network but loopback, as `.ci/run` does."""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from rulemeld.runtime import processes
from tests.builders import noisy_task, write_csv
from tests.command_line import command
from tests.sweeps.cluster import busy_workers, can_hide_folders, two_nodes

SWEEP = """
[settings]
data = "private/rows.csv"
edits = "private/edits.txt"
sites = 3
[grid]
strategy = [
    { name = "lr-xfl", weighting = "private.ideas:by_rows" },
    { name = "meld", meld.steps = 6 },
]
seed = [0, 1, 2]
"""


@pytest.fixture
def serial(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("private").mkdir()
    write_csv(Path("private/rows.csv"), noisy_task(300))
    first_column = Path("private/rows.csv").read_text().partition(",")[0]
    Path("private/edits.txt").write_text(f"ban column {first_column}")
    Path("private/ideas.py").write_text("by_rows = lambda us: {u.site: u.rows for u in us}")
    Path("s.toml").write_text(SWEEP)
    command("sweep", "s.toml", "--serial", "--out", "serial")
    del sys.modules["private"], sys.modules["private.ideas"]
    return results("serial")


def results(folder):
    return pd.read_csv(f"{folder}/results.csv").drop(columns="cpu_seconds")


def start(*options, **extra):
    """Under `uv run`, Ray would send the cluster the whole working folder."""
    python = ["uv", "run", "--offline", "--no-project", "--python", sys.executable, "python"]
    return subprocess.Popen(
        [*python, "-m", "rulemeld", "sweep", "s.toml", "--out", "ray", *options],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **extra,
    )


@pytest.mark.skipif(not can_hide_folders(), reason="hiding a folder needs Linux's unshare")
def test_a_cluster_without_the_files_finishes_although_a_worker_is_killed(serial):
    with two_nodes(hidden=Path("private").absolute()) as (address, nodes, scratch):
        sweep = start(
            "--ray-address", address, env=processes.environment(scratch, TMPDIR=str(scratch))
        )
        while not (any(Path("ray/cells").glob("*.json")) and (busy := busy_workers(nodes))):
            assert sweep.poll() is None, sweep.communicate()[1]
            time.sleep(0.02)
        busy[0].kill()
        errors = sweep.communicate(timeout=300)[1]
        assert not list(scratch.glob("rulemeld-sweep-*"))
        assert list(scratch.rglob("ideas.py")) and not list(scratch.rglob("s.toml"))
    assert sweep.returncode == 0, errors
    assert "rows.csv to the cluster" in errors
    assert "A worker was lost" in errors
    pd.testing.assert_frame_equal(results("ray"), serial)


def test_an_address_at_which_nothing_listens_is_refused_at_once():
    Path("s.toml").write_text("")
    address = f"127.0.0.1:{processes.free_port()}"
    assert (
        "No Ray cluster answers" in command("sweep", "s.toml", "--ray-address", address, code=2).err
    )
    assert "takes HOST:PORT" in command("sweep", "s.toml", "--ray-address", "head", code=2).err


ASKING = """
import os, sys, grpc, ray
from ray.core.generated.gcs_service_pb2 import GetAllJobInfoRequest
from ray.core.generated.gcs_service_pb2_grpc import JobInfoGcsServiceStub
from rulemeld.runtime.private_ray import confine_ray

confine_ray(is_local=True)
started = ray.init("local", num_cpus=1, _temp_dir=sys.argv[1], object_store_memory=80_000_000)
channel = grpc.insecure_channel(started["gcs_address"])
for login in ([("authorization", "Bearer " + os.environ["RAY_AUTH_TOKEN"])], []):
    try:
        JobInfoGcsServiceStub(channel).GetAllJobInfo(GetAllJobInfoRequest(), 20, login)
        print("served")
    except grpc.RpcError as error:
        print(error.code().name)
"""


def test_a_local_ray_serves_only_those_who_have_its_token():
    with processes.short_scratch_folder() as scratch:
        printed = subprocess.check_output([sys.executable, "-c", ASKING, scratch], text=True)
    assert printed.split()[-2:] == ["served", "UNAUTHENTICATED"]
