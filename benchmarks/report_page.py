"""What report.html adds to a command: the CPU time of a process's first page, and its size.

Usage: python benchmarks/report_page.py RUN
"""

import sys
import time
from pathlib import Path

from rulemeld.runs.folder import load_run
from rulemeld.runs.report.page import render


def main(run: Path) -> None:
    record = load_run(run)
    start = time.process_time()
    page = render(record)  # this imports Jinja2 and compiles the templates
    seconds = time.process_time() - start
    print(
        f"{len(record.model.rules)} rules, {len(record.model.classes)} classes, "
        f"{record.metrics.sites} sites: {seconds:.2f} s, {len(page.encode()) / 1000:.0f} kB"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
