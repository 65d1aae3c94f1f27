"""A client weighting of your own, in the noise sweep beside the built-in strategies and FedMedian.

python examples/own_weighting.py [OPTIONS OF rulemeld sweep]
"""

import os
import subprocess
import sys
from pathlib import Path

SWEEP = """
title = "Weighing sites by their loss"
reference = "lr-xfl"
figures = ["model_accuracy", "macro_f1", "noisy_weight", "majority_accuracy"]

[settings]
data = "breast-cancer"
sites = 5
rounds = 5

[grid]
noisy-sites = [0, 0.4, 0.8]
strategy = [
    { name = "by loss", weighting = "own_weighting:by_loss" },
    { name = "FedMedian", aggregator = "FedMedian" },
    "lr-xfl",
    "fedavg-logic",
    "ddt",
]
seed = [0, 1, 2]
"""


def by_loss(updates):
    """Shuffled labels are hard to fit, so trust the sites whose nets fit their rows best."""
    least = min(update.loss for update in updates)
    return {u.site: u.rows * ((least + 0.01) / (u.loss + 0.01)) ** 4 for u in updates}


if __name__ == "__main__":
    Path("runs").mkdir(exist_ok=True)
    Path("runs/own-weighting.toml").write_text(SWEEP)
    # The sweep imports this file by name. In your own folder, that needs no PYTHONPATH.
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    command = [sys.executable, "-m", "rulemeld", "sweep", "runs/own-weighting.toml", *sys.argv[1:]]
    sys.exit(subprocess.call(command, env=os.environ | {"PYTHONPATH": path}))
