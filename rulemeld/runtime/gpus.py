"""How Ray's workers share the GPUs. Ray hides them all from a worker that asks for none."""

from math import ceil

# Each process holds its own CUDA context, backbone and batch in the GPU's memory.
MOST_WORKERS_PER_GPU = 4


def gpu_share(gpus: float, workers: float) -> float:
    """The part of a GPU that each worker asks for, so that they spread evenly over all."""
    return 1 / min(ceil(workers / gpus), MOST_WORKERS_PER_GPU) if gpus and workers else 0


def local_resources() -> tuple[int, int]:
    """The cores and GPUs that a Ray started here would find, without starting it or torch."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Nvidia
    from ray._private.utils import get_num_cpus  # it heeds a container's limit

    gpus = Nvidia.get_current_node_num_accelerators()
    visible = Nvidia.get_current_process_visible_accelerator_ids()
    return int(get_num_cpus()), gpus if visible is None else min(gpus, len(visible))
