"""Time and memory to read large CSV files, beside pandas and any other checkout of rulemeld.

python benchmarks/reading.py [ROWS] [CHECKOUT]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

RULEMELD = """
from rulemeld.data.reading import read_table
from rulemeld.settings.tables import ReadingSettings
read_table(sys.argv[1], ReadingSettings(), {})"""
PANDAS = "import pandas\npandas.read_csv(sys.argv[1], sep=sys.argv[2], decimal=sys.argv[3])"
REPORT = """
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(f"{time.process_time():.1f} s of CPU, {int(peak) / 2**20:.2f} GiB at peak")
"""
RANDOM = np.random.default_rng(0)


def numbers(rows: int, columns: int) -> dict[str, pa.Array]:
    """Measurements with six decimals, of which one in a hundred is empty."""
    values = RANDOM.normal(50, 20, (columns, rows)).round(6)
    return {f"x{i}": pa.array(v, mask=RANDOM.random(rows) < 0.01) for i, v in enumerate(values)}


def records(rows: int) -> dict[str, object]:
    """What a registry exports: an identifier, dates, categories, counts and measurements."""
    seconds = pd.to_datetime(RANDOM.integers(0, 1_700_000_000, rows), unit="s")
    return {
        "id": [f"P{row:08}" for row in range(rows)],
        "seen": seconds,
        "born": seconds.date,
        **{f"word{i}": RANDOM.choice(["east", "west", "NA", "north"], rows) for i in range(5)},
        **{f"count{i}": RANDOM.integers(0, 90, rows) for i in range(5)},
        **numbers(rows, 5),
    }


def main(rows: int = 1_000_000, other: str | None = None) -> None:
    here = Path(__file__).parents[1]
    readers = {"rulemeld": (RULEMELD, here), "pandas": (PANDAS, here)}
    readers |= {other: (RULEMELD, Path(other))} if other else {}
    tables = {
        "50 measurements": (lambda: numbers(rows, 50), ",", "."),
        "18 mixed columns": (lambda: records(rows), ",", "."),
        "10 with decimal commas": (lambda: numbers(rows, 10), ";", ","),
        "2,000 columns, a thousandth of the rows": (lambda: numbers(rows // 1000, 2000), ",", "."),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for title, (make, separator, mark) in tables.items():
            options = csv.WriteOptions(delimiter=separator, quoting_style="none")
            csv.write_csv(pa.table(make()), path, options)
            path.write_bytes(path.read_bytes().replace(b".", mark.encode()))
            print(f"{title}, {path.stat().st_size / 1e6:.0f} MB")
            for name, (code, checkout) in readers.items():
                script = f"import sys, time\n{code}{REPORT}"
                command = [sys.executable, "-c", script, path, separator, mark]
                print(
                    f"  {name}: {subprocess.check_output(command, text=True, cwd=checkout)}", end=""
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])
