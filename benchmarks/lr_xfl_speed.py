"""lr-xfl beside the same work on torch, in CPU time on one thread.

pip install --no-deps torch-explain==1.5.1
python -m benchmarks.lr_xfl_speed [mimic] [cub] [command]
"""

import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from statistics import median

import numpy as np
import torch

import rulemeld
from benchmarks import torch_peers
from benchmarks.reporting import cpu_time, print_table, run_parts
from benchmarks.tables import TASKS, cub_table
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.partitions import load_datasets, partition
from rulemeld.data.sources import Source
from rulemeld.learners.entropy_net import EntropyLearner
from rulemeld.settings.loading import load_settings
from rulemeld.settings.run import Settings
from rulemeld.simulations.engines import simulate

REPEATS = 5
PATIENCE = 400  # torch-explain is stopped after so many times our CPU time
AUTHORS = {"temperature": 0.7, "entropy_weight": 1e-4}


def torch_rows(source: Source, settings: Settings) -> list[torch_peers.SiteRows]:
    """Each site's training rows as rulemeld deals them, and last the server's."""

    def tensors(site: ClientDataset) -> torch_peers.SiteRows:
        *concepts, labels = site.train.columns.values()
        inputs = np.column_stack([column.values for column in concepts])
        return torch.tensor(inputs, dtype=torch.float32), torch.tensor(labels.values).long()

    partitioned = partition(load_datasets({"all": source}, settings), settings, 0.1)
    return [tensors(site) for site in (*partitioned.sites, partitioned.validation())]


class _OutOfTime(BaseException):
    """SymPy catches ordinary exceptions."""


def _give_up(*_: object) -> None:
    raise _OutOfTime


def mimic() -> None:
    headings = ["net", "rulemeld, s", "torch-explain, s", "its rounds done", "ratio"]
    for name, net in {"the authors'": {"hidden": 20, **AUTHORS}, "the default": {}}.items():
        print_table(headings, [[name, *_mimic(net)]])


def _mimic(net_settings: dict[str, float]) -> list[float]:
    """Ours is the whole run from the file, and theirs only the rounds, or as many as fit.

    Both join three sample rules, torch-explain's default. With ten, one round takes it minutes.
    We run before each of their rounds, since a shared machine's speed drifts.
    """
    (data,) = TASKS["MIMIC"].arguments()["data"]
    given = {"strategy": "lr-xfl", "rounds": 10, "net": net_settings, "lr_xfl": {"sample_rules": 3}}
    settings = load_settings(**given)
    *sites, validation = torch_rows(data, settings)
    torch_peers.train(torch_peers.new_net(2, 90, settings.net), sites[0], settings.net)  # imports
    rulemeld.simulate(data, **given)
    net, ours, theirs, done = torch_peers.new_net(2, 90, settings.net), [], 0.0, 0
    signal.signal(signal.SIGPROF, _give_up)
    while done < 10:
        ours.append(cpu_time(lambda: rulemeld.simulate(data, **given))[1])
        start = time.process_time()
        try:
            signal.setitimer(signal.ITIMER_PROF, max(PATIENCE * median(ours) - theirs, 0.01))
            torch_peers.lr_xfl_round(net, sites, validation, settings.net, settings.lr_xfl)
        except _OutOfTime:
            break
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            theirs += time.process_time() - start
        done += 1
    return [median(ours), theirs, done, round(theirs / median(ours))]


def cub() -> None:
    """All but training counts as extraction and the server's step, even reading the table."""
    rounds, training = 3, []

    class Timed(EntropyLearner):
        def train(self, *arguments):
            weights, seconds = cpu_time(lambda: EntropyLearner.train(self, *arguments))
            training.append(seconds)
            return weights

    table = cub_table()
    settings = load_settings(strategy="lr-xfl", rounds=rounds, net={"epochs": 50, **AUTHORS})
    *sites, _ = torch_rows(table, settings)
    whole = cpu_time(lambda: simulate({"all": table}, settings, learner=Timed))[1]
    rows = [["rulemeld, a whole round", whole / rounds, 1.0]]
    for name, layer in (
        ("eager torch, weights scaled", torch_peers.FoldedEntropyLinear),
        ("eager torch, torch-explain's layer", torch_peers.EntropyLinear),
    ):
        net = torch_peers.new_net(200, 108, settings.net, layer)
        torch_peers.train(net, sites[0], settings.net.model_copy(update={"epochs": 1}))
        start = time.process_time()
        for site in sites:
            torch_peers.train(net, site, settings.net)
        seconds = time.process_time() - start
        rows.append([f"{name}, training only", seconds, whole / rounds / seconds])
    print_table(["", "CPU seconds", "rulemeld's fraction"], rows)
    print(f"All but training takes {1 - sum(training) / whole:.3f} of rulemeld's round.\n")


def seconds(arguments: Sequence[str]) -> float:
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def command() -> None:
    """The whole MIMIC command, with its imports and its report, beside `import torch`."""
    (data,), rows = TASKS["MIMIC"].arguments()["data"], []
    with tempfile.TemporaryDirectory() as out:
        for strategy in ("lr-xfl", "meld"):
            ours = ["-m", "rulemeld", "simulate", data, "--strategy", strategy]
            both = [*ours, "--out", out, "--overwrite"], ["-c", "import torch"]
            run, loading = np.median([list(map(seconds, both)) for _ in range(REPEATS)], axis=0)
            rows.append([strategy, run, loading, run / loading])
    print_table(["", "rulemeld simulate, s", "import torch, s", "ratio"], rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    run_parts(__doc__, mimic, cub, command)
