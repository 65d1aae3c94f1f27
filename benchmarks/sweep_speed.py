"""The whole `rulemeld sweep` command without Ray, and on one and two workers, in wall time.

python -m benchmarks.sweep_speed
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.reporting import print_table

SWEEP = """
[grid]
data = ["breast-cancer", "wine"]
noisy-sites = [0, 0.4]
strategy = ["meld", "lr-xfl", "fedavg-logic"]
seed = [5000, 5001, 5002, 5003]
"""


def main() -> None:
    walls, results = {}, []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.toml").write_text(SWEEP)
        for number, how in enumerate(("--workers=1", "--workers=2", "--serial")):
            command = ["-m", "rulemeld", "sweep", "sweep.toml", how, f"--out={number}"]
            start = time.perf_counter()
            subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
            walls[how] = time.perf_counter() - start
            results.append(pd.read_csv(Path(folder, str(number), "results.csv")))
    figures = [result.drop(columns="cpu_seconds") for result in results]
    rows = [
        [
            how,
            wall,
            walls["--workers=1"] / wall,
            result["cpu_seconds"].sum(),
            own.equals(figures[0]),
        ]
        for (how, wall), result, own in zip(walls.items(), results, figures, strict=True)
    ]
    print_table(["", "wall s", "speed-up", "CPU s in cells", "same results"], rows)


if __name__ == "__main__":
    main()
