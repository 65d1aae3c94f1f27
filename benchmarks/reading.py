"""Time and memory to read a large CSV of numbers, beside pandas on the same file.

python benchmarks/reading.py [ROWS] [COLUMNS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

READERS = {
    "rulemeld": "from rulemeld.data.reading import read_table\n"
    "from rulemeld.settings.reading import ReadingSettings\n"
    "rows = len(read_table(sys.argv[1], ReadingSettings(), {}))",
    "pandas": "import pandas\nrows = len(pandas.read_csv(sys.argv[1]))",
}
REPORT = """
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(f"{rows:,} rows, {time.process_time():.1f} s of CPU, {int(peak) / 2**20:.2f} GiB at peak")
"""


def write_numbers(path: Path, rows: int, columns: int) -> None:
    """Write measurements with six decimals, of which one in a hundred is empty."""
    random = np.random.default_rng(0)
    schema = pa.schema([(f"x{i}", pa.float64()) for i in range(columns)])
    with csv.CSVWriter(path, schema) as writer:
        for start in range(0, rows, 100_000):
            values = random.normal(50, 20, (columns, min(100_000, rows - start))).round(6)
            arrays = [pa.array(row, mask=random.random(len(row)) < 0.01) for row in values]
            writer.write(pa.record_batch(arrays, schema))


def main(rows: int = 1_000_000, columns: int = 50) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "numbers.csv")
        write_numbers(path, rows, columns)
        print(f"{path.stat().st_size / 1e6:.0f} MB")
        for name, code in READERS.items():
            command = [sys.executable, "-c", f"import sys, time\n{code}{REPORT}", path]
            print(f"{name}: {subprocess.check_output(command, text=True).strip()}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
