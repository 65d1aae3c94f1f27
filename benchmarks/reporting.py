"""Print results as Markdown, and keep the rows behind them."""

import csv
import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for line in (headings, ["---"] * len(headings), *rows):
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in line)
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def save_rows(name: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Write benchmarks/results/NAME.csv."""
    path = Path(__file__).parent / "results" / f"{name}.csv"
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow({k: round(v, 4) if isinstance(v, float) else v for k, v in row.items()})


def cpu_time(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def run_parts(usage: str | None, *parts: Callable[[], object]) -> None:
    """Run the parts that the command line names, or else all."""
    by_name = {part.__name__: part for part in parts}
    if not by_name.keys() >= set(sys.argv[1:]):
        sys.exit(usage)
    logging.disable(logging.WARNING)
    for name in sys.argv[1:] or by_name:
        by_name[name]()
