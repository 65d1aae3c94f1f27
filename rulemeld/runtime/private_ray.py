"""Keep a Ray that starts in this process on loopback, closed to other logins, and silent.

Also how its workers share the GPUs.
"""

import os
import secrets
import sys
from math import ceil
from pathlib import Path

# Each process holds its own CUDA context, backbone and batch in the GPU's memory.
MOST_WORKERS_PER_GPU = 4


def confine_ray(*, is_local: bool) -> None:
    """Call this before `ray.init`. Ray reads its variables on import, which may be past."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if is_local:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback, also on Linux
        if "RAY_AUTH_MODE" not in os.environ:  # only its children learn the token
            os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    from ray._private import node, ray_constants
    from ray._raylet import Config  # type: ignore[attr-defined]

    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # it ships the whole working folder
    if is_local:
        ray_constants.ENABLE_RAY_CLUSTER = False
        Config.initialize("")  # reads the variables again
        # Without a dashboard, all that this server does is ask which cloud it is on.
        node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]


def confine_flowers_ray() -> None:
    """The same in Flower's simulation, which imports the ClientApp before it starts Ray.

    `RAY_ADDRESS` names a cluster of the user's own.
    """
    if Path(sys.argv[0]).stem == "flwr-simulation":
        confine_ray(is_local=os.environ.setdefault("RAY_ADDRESS", "local") == "local")


def gpu_share(gpus: float, workers: float) -> float:
    """The part of a GPU that each worker asks for, so that they spread evenly over all.

    Ray hides every GPU from a worker that asks for none.
    """
    return 1 / min(ceil(workers / gpus), MOST_WORKERS_PER_GPU) if gpus and workers else 0


def local_resources() -> tuple[int, int]:
    """The cores and GPUs that a Ray started here would find, without starting it or torch."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Nvidia
    from ray._private.utils import get_num_cpus  # it heeds a container's limit

    gpus = Nvidia.get_current_node_num_accelerators()
    visible = Nvidia.get_current_process_visible_accelerator_ids()
    return int(get_num_cpus()), gpus if visible is None else min(gpus, len(visible))
