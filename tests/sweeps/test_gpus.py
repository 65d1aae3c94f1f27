"""A Ray that is told of GPUs hands them out as it would real ones. Run with loopback only."""

import json
import subprocess
import sys

import pytest

from rulemeld.data.partitions import load_datasets, partition
from rulemeld.runtime import private_ray, processes
from rulemeld.settings.loading import load_settings
from rulemeld.simulations import engines
from tests.vision.conftest import paint  # noqa: F401

SWEEP = """
import json, sys, ray
from flwr.simulation.ray_transport.ray_actor import pool_size_from_resources
from rulemeld.settings.run import Settings
from rulemeld.simulations.sweeps.jobs import Input, Job
from rulemeld.simulations.sweeps.ray_tasks import run_on_ray

class Reporting(Job):
    def run(self, places):
        share = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
        return self.failed(f"{share} of {ray.get_gpu_ids()}")

ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False, _temp_dir=sys.argv[1],
         object_store_memory=10**8)
sources = "photos", "digits-parity", "iris"
jobs = {data: Reporting.of(Settings(data=data), Input.at) for data in sources}
found = {key: result.error for key, result in run_on_ray(jobs, None)}
print(json.dumps(found | {"clients": pool_size_from_resources({"num_cpus": 1, "num_gpus": 0.5})}))
"""


def test_image_cells_share_a_gpu_and_table_cells_take_none(tmp_path):
    (tmp_path / "photos").mkdir()
    with processes.short_scratch_folder() as scratch:
        own = processes.environment(
            scratch, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", CUDA_VISIBLE_DEVICES="0"
        )
        script = [sys.executable, "-c", SWEEP, str(scratch)]
        printed = subprocess.check_output(script, cwd=tmp_path, env=own, text=True, timeout=300)
    assert json.loads(printed.splitlines()[-1]) == {
        "photos": "0.5 of ['0']",
        "digits-parity": "0.5 of ['0']",
        "iris": "0 of []",
        "clients": 2,
    }


@pytest.mark.parametrize(
    ("cores", "found", "sites", "share"),
    [
        (8, 0, 4, 0.0),
        (8, 1, 2, 0.5),
        (2, 1, 9, 0.5),
        (8, 2, 2, 1.0),
        (8, 2, 3, 0.5),
        (64, 1, 9, 0.25),
    ],
)
def test_flowers_clients_share_the_gpus(tmp_path, paint, monkeypatch, cores, found, sites, share):  # noqa: F811
    def config(data):
        settings = load_settings(sites=sites)
        return engines.federation_config(
            partition(load_datasets({"": data}, settings), settings, 0)
        )

    monkeypatch.setattr(engines, "local_resources", lambda: (cores, found))
    assert config(paint(tmp_path / "photos", 4)).endswith(f" client-resources-num-gpus={share}")
    assert "gpus" not in config("iris")


@pytest.mark.parametrize(("visible", "expected"), [("", 0), ("2", 1), ("0,1,2,3,4", 4)])
def test_only_visible_gpus_count(monkeypatch, visible, expected):
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Nvidia

    monkeypatch.setattr(Nvidia, "get_current_node_num_accelerators", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert private_ray.local_resources()[1] == expected
