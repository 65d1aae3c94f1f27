"""`report.html`: one page, with no script and nothing to fetch, for readers of any trade."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rulemeld.runs import wording
from rulemeld.runs.folder import load_run
from rulemeld.runs.record import RunRecord
from rulemeld.runs.report import charts, sections
from rulemeld.storage import write_atomically

if TYPE_CHECKING:
    from jinja2 import Environment

PAGE = "report.html"
_GALLERY = "gallery/index.html"
# Their names end in .md because a Flower app bundle may not hold .html or .css files.
_TEMPLATES = Path(__file__).with_name("templates")


def write_page(record: RunRecord, folder: Path) -> Path:
    """Write the page into the run's folder, and return its path."""
    write_atomically(folder / PAGE, render(record, _GALLERY if _has_gallery(folder) else None))
    return folder / PAGE


def refresh_page(folder: Path) -> None:
    """Write the page again, if the run has one, so that it links to a new gallery."""
    if (folder / PAGE).is_file():
        write_page(load_run(folder), folder)


def render(record: RunRecord, gallery: str | None = None) -> str:
    model, metrics = record.model, record.metrics
    is_of_images = model.learner == "visionlogic"
    view = {
        **vars(record),
        "figures": metrics.test if metrics.test.rows else metrics.train,
        "is_of_images": is_of_images,
        "row": "image" if is_of_images or "concept_extractor" in metrics.learner else "row",
        "gallery": gallery,
        "sources": [Path(source).name for source in record.settings.data],
        "bans": [e.removeprefix("ban ") for e in record.history.edits if e.startswith("ban ")],
        "cards": sections.cards(record),
        "baselines": sections.baselines(record),
        "confusion": sections.confusion(record),
        "curve_chart": charts.curve_chart(record),
        "rounds_chart": charts.rounds_chart(record),
        "site_weights": charts.site_weights(record),
    }
    return environment().get_template("page.html.md").render(view)


def _has_gallery(folder: Path) -> bool:
    """An older gallery belongs to a run that this one has replaced."""
    try:
        return (folder / _GALLERY).stat().st_mtime >= (folder / "metrics.json").stat().st_mtime
    except OSError:
        return False


@cache
def environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    pages = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a page is rendered once, so compiling costs more than it saves
    )
    pages.filters |= wording.FILTERS
    return pages
