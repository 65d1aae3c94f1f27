"""`report.html`."""

from pathlib import Path

from rulemeld.runs.record import RunRecord


PAGE = "report.html"


def write_page(record: RunRecord, folder: Path) -> Path:
    return folder / PAGE


def refresh_page(folder: Path) -> None:
    pass
