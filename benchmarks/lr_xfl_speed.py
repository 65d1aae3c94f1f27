"""The whole MIMIC command beside `import torch`, and rule extraction beside torch-explain's.

pip install --no-deps torch-explain==1.5.1
python -m benchmarks.lr_xfl_speed
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import numpy as np
import torch
from torch_explain.logic.nn.entropy import explain_class
from torch_explain.nn import EntropyLinear

import rulemeld
from benchmarks.reporting import cpu_time, print_table
from benchmarks.tables import TASKS
from rulemeld.data.conform import class_positions, conform
from rulemeld.data.sources import load_table
from rulemeld.learners.entropy import EntropyLearner, net_inputs
from rulemeld.logic.rows import Rows

REPEATS = 5
SITE_ROWS = 142


def seconds(command: Sequence[str]) -> tuple[float, float]:
    """Return a command's wall time and CPU time."""

    def clocks() -> np.ndarray:
        return np.array(
            [time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
        )

    start = clocks()
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return tuple(clocks() - start)


def whole_command() -> None:
    (data,) = TASKS["MIMIC"].arguments()["data"]
    with tempfile.TemporaryDirectory() as out:
        ours = ["-m", "rulemeld", "simulate", data, "--strategy", "lr-xfl", "--rounds", "10"]
        commands = [*ours, "--out", out, "--overwrite"], ["-c", "import torch"]
        run, torch_import = np.median(
            [list(map(seconds, commands)) for _ in range(REPEATS)], axis=0
        )
    rows = [
        ["rulemeld simulate", *run],
        ["import torch", *torch_import],
        ["ratio", *run / torch_import],
    ]
    print_table(["", "seconds", "CPU seconds"], rows)


def as_torch(weights: dict[str, np.ndarray], temperature: float) -> torch.nn.Module:
    classes, hidden, concepts = weights["weight"].shape
    layer, unit = EntropyLinear(concepts, hidden, classes, temperature), torch.nn.Linear(hidden, 1)
    layer.weight.data = torch.tensor(weights["weight"])
    layer.bias.data = torch.tensor(weights["bias"])[:, None]
    unit.weight.data = torch.tensor(weights["unit"])[None]
    return torch.nn.Sequential(layer, torch.nn.LeakyReLU(), unit)


def extraction() -> None:
    """Both explain both classes at each of ten sites, from the same weights and rows."""
    arguments = TASKS["MIMIC"].arguments()
    run = rulemeld.simulate(**arguments, strategy="lr-xfl")
    brief, weights, vocabulary = run._brief, run._record.weights, run._model.vocabulary
    table = load_table(arguments["data"][0], brief.settings)
    labels = class_positions(table, vocabulary.label, vocabulary.classes)
    everyone = Rows(conform(table, vocabulary.features), labels, 2)
    learner, model = (
        EntropyLearner(brief.settings),
        as_torch(weights, brief.settings.net.temperature),
    )
    top = brief.settings.lr_xfl.sample_rules
    ours = theirs = 0.0
    for site in (
        np.random.default_rng(0).permutation(everyone.size)[: 10 * SITE_ROWS].reshape(10, -1)
    ):
        rows = everyone.take(site)
        # Each starts from the net's inputs, which training has already made.
        inputs, every = torch.tensor(net_inputs(rows, vocabulary)), torch.arange(SITE_ROWS)
        targets = torch.nn.functional.one_hot(torch.tensor(rows.labels))
        # torch-explain calls a logit above 0 a prediction. The shared bias, which a softmax
        # ignores, is set so that this agrees with the larger logit as far as it can.
        model[2].bias.data -= model(inputs).mean().detach()
        ours += cpu_time(lambda rows=rows: learner.explain(rows, weights, brief, None))[1]
        start = time.process_time()
        for label in range(2):
            explain_class(model, inputs, targets, every, every, label, topk_explanations=top)
        theirs += time.process_time() - start
    headings = ["rulemeld, ms a site", "torch-explain, ms a site", "ratio"]
    print_table(headings, [[100 * ours, 100 * theirs, round(theirs / ours)]])


if __name__ == "__main__":
    torch.set_num_threads(1)
    whole_command()
    extraction()
