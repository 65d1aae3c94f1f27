"""Run jobs as Ray tasks. A machine that lacks a job's files asks for them, and keeps them."""

import secrets
import shutil
import tempfile
from collections import Counter, deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rulemeld.progress import log
from rulemeld.runtime.private_ray import gpu_share
from rulemeld.runtime.tuning import collect_garbage_rarely
from rulemeld.simulations.sweeps.jobs import Input, Job
from rulemeld.simulations.sweeps.results import Result

MAX_ATTEMPTS = 4  # a job may itself be what brings a worker down
_QUEUED = 1000  # beyond those running, so that a cluster which can grow sees a reason to
_CLEANING_SECONDS = 60

Parcels = Mapping[Input, Sequence[Any]]


def run_on_ray(
    jobs: Mapping[str, Job], workers: int | None
) -> Generator[tuple[str, Result], None, None]:
    """Yield each job's key and result as it ends. At most `workers` run at once."""
    store, sent = f"rulemeld-sweep-{secrets.token_hex(8)}", dict[Input, list[Any]]()
    waiting, running = deque(jobs), dict[Any, str]()
    losses: Counter[str] = Counter()
    resources = ray.cluster_resources()
    at_once = min(
        workers or inf, resources.get("CPU", 0), sum(j.reads_images for j in jobs.values())
    )
    share = gpu_share(resources.get("GPU", 0), at_once)
    try:
        while waiting or running:
            while waiting and len(running) < (workers or resources.get("CPU", 0) + _QUEUED):
                job = jobs[waiting[0]]
                task = _work_on_gpu.options(num_gpus=share) if share and job.reads_images else _work
                parcels = {given: sent[given] for given in job.inputs.values() if given in sent}
                running[task.remote(job, parcels, store)] = waiting.popleft()
            (ended,), _ = ray.wait(list(running))
            key = running.pop(ended)
            try:
                outcome = ray.get(ended)
                if isinstance(outcome, Input) and outcome not in sent:
                    log.info("Sending %s to the cluster.", outcome.path)
                    sent[outcome] = [ray.put(parcel) for parcel in outcome.parcels()]
            except RayTaskError as error:
                outcome = jobs[key].failed(f"The worker could not start it: {error.cause}")
            except RayError as error:
                outcome = _after_loss(jobs[key], error, losses[key])
                losses[key] += 1
            except OSError as error:
                outcome = jobs[key].failed(f"Its data could not be sent: {error}")
            if isinstance(outcome, Result):
                yield key, outcome
            else:
                waiting.appendleft(key)
    finally:
        if sent:
            _clean_up(list(running), store)


def _after_loss(job: Job, error: RayError, earlier_losses: int) -> Result | None:
    cause = type(error).__name__
    if earlier_losses + 1 == MAX_ATTEMPTS:
        return job.failed(
            f"It lost its worker {MAX_ATTEMPTS} times ({cause}). Memory may be short."
        )
    log.warning("A worker was lost (%s). Its cell runs again.", cause)
    return None


def _clean_up(running: list[Any], store: str) -> None:
    """Take the data off the cluster's disks."""
    with suppress(RayError, ConnectionError):
        for task in running:
            ray.cancel(task, force=True)
        removals = [
            _remove.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(store)
            for node in ray.nodes()
            if node["Alive"]
        ]
        ray.wait(removals, num_returns=len(removals), timeout=_CLEANING_SECONDS)


def _run(job: Job, parcels: Parcels, store: str) -> Result | Input:
    """Return the result, or else an input that has to be sent first."""
    collect_garbage_rarely()
    folder, places = Path(tempfile.gettempdir(), store), {}
    for path, given in job.inputs.items():
        place = given.find(folder)
        if place is None and given not in parcels:
            return given
        places[path] = str(place or given.unpack(map(ray.get, parcels[given]), folder))
    return job.run(places)


@ray.remote(num_cpus=1, max_retries=0)
def _work(job: Job, parcels: Parcels, store: str) -> Result | Input:
    return _run(job, parcels, store)


@ray.remote(num_cpus=1, max_retries=0, max_calls=1)
def _work_on_gpu(job: Job, parcels: Parcels, store: str) -> Result | Input:
    """A process keeps its first GPU, and its memory there, so each job gets a new one."""
    return _run(job, parcels, store)


@ray.remote(num_cpus=0, max_retries=0)
def _remove(store: str) -> None:
    shutil.rmtree(Path(tempfile.gettempdir(), store), ignore_errors=True)
