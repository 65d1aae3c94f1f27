"""`report.html`: one page, with no script and nothing to fetch, for readers of any trade.

The functions after `environment` are the templates' filters, which word names and figures.
"""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from rulemeld.logic.grammar import format_rules, quote
from rulemeld.protocol.figures import Estimate
from rulemeld.runs.forms import writer_of
from rulemeld.runs.record import RunRecord
from rulemeld.runs.report import evidence, sections
from rulemeld.runs.summary import counted
from rulemeld.runs.views.evidence import comparison
from rulemeld.storage import write_atomically

if TYPE_CHECKING:
    from jinja2 import Environment

PAGE = "report.html"
_NOTHING = "\N{EN DASH}"
_GALLERY = "gallery/index.html"
# The rounds of every other strategy, a user's own included, are LR-XFL's.
_BASELINES = ("fedavg-logic", "centralised", "ddt")
# Their names end in .md because a Flower app bundle may not hold .html or .css files.
_TEMPLATES = Path(__file__).with_name("templates")


def write_page(record: RunRecord, folder: Path) -> Path:
    """Write the page into the run's folder, and return its path."""
    write_atomically(folder / PAGE, render(record, _GALLERY if _has_gallery(folder) else None))
    return folder / PAGE


def render(record: RunRecord, gallery: str | None = None) -> str:
    """Return the page as HTML. `gallery` is a relative link, if there is a gallery."""
    record = sections.shareable(record)
    model, metrics = record.model, record.metrics
    is_of_images = model.learner == "visionlogic"
    view = {
        **vars(record),
        "scored": metrics.test if metrics.test.rows else metrics.train,
        "is_of_images": is_of_images,
        "row": "image" if is_of_images or "concept_extractor" in metrics.learner else "row",
        "judges_sites": metrics.strategy not in _BASELINES,
        "gallery": gallery,
        "sources": [Path(source).name for source in record.settings.data],
        "bans": [e.removeprefix("ban ") for e in record.history.edits if e.startswith("ban ")],
        **evidence.page_parts(record),
        "own_rows": record.history.own_rows and evidence.in_words(comparison(record)),
        "rules_template": writer_of(model).TEMPLATE,
        "texts": format_rules(model.form, model.vocabulary),
        "cards": sections.cards(record),
        "scored_rules": list(sections.scored_rules(record)),
        "risk_columns": model.card and sections.risk_columns(model.card),
        "baselines": sections.baselines(record),
        "confusion": sections.confusion(record),
        "curve_chart": sections.curve_chart(record),
        "rounds_chart": sections.rounds_chart(record),
        "aggregation_weights": sections.aggregation_weights(record),
    }
    return environment().get_template("page.html.md").render(view)


def _has_gallery(folder: Path) -> bool:
    """An older gallery belongs to a run that this one has replaced."""
    try:
        return (folder / _GALLERY).stat().st_mtime >= (folder / "history.json").stat().st_mtime
    except OSError:
        return False


@cache
def environment() -> "Environment":
    """The templates and their filters, which a sweep's page uses too."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # slow to import

    pages = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a page is rendered once, so compiling costs more than it saves
    )
    pages.filters |= {
        f.__name__: f
        for f in (name, hook, prose, percent, figure, counted, change, signed, heading, estimate)
    }
    return pages


def name(text: str) -> Markup:
    """Users' text, set apart so that right-to-left writing cannot reorder what surrounds it."""
    return Markup("<bdi>%s</bdi>") % (text if text.isprintable() and text.strip() else quote(text))


def hook(text: str) -> Markup:
    """The name of a user's code, less the brackets that mark an object in the settings."""
    return Markup("<code>%s</code>") % name(text.strip("<>"))


def prose(text: str) -> Markup:
    """A warning, with the rules that it quotes in backticks set as code."""
    visible = "".join(char if char.isprintable() else quote(char)[1:-1] for char in text)
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(visible))))


def percent(fraction: float | None, digits: int = 0) -> str:
    """A fraction in per cent, which rounding never turns into a certainty."""
    if fraction is None:
        return _NOTHING
    step = 10**-digits
    if 0 < 100 * fraction < step:
        return f"<{step}%"
    if 0 < 100 * (1 - fraction) < step - 1e-9:
        return f">{100 - step}%"
    return f"{fraction:.{digits}%}"


def figure(value: Any) -> str:
    """Any value of `metrics.json`, with three decimals for a float."""
    if value is None:
        return _NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.3f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(figure, value))
    return f"{value:,}" if isinstance(value, int) else str(value)


def change(after: float | None, before: float | None) -> str:
    """The difference of two fractions in percentage points, with its sign."""
    if after is None or before is None:
        return _NOTHING
    return f"{100 * (after - before):+z.1f}".replace("-", "\N{MINUS SIGN}")


def signed(number: int, plus: str = "-") -> str:
    """A whole number with a true minus sign, and with a plus if that is given."""
    return f"{number:{plus}}".replace("-", "\N{MINUS SIGN}")


def heading(key: str) -> Markup:
    """A table's heading, which may be empty."""
    return name(key) if key else Markup()


def estimate(value: Any) -> Markup:
    """A figure, with its interval or its share of the rows beneath."""
    if isinstance(value, Estimate):
        return Markup("%s<small>%s to %s</small>") % (
            f"{value.value:z.3f}",
            f"{value.low:z.2f}",
            f"{value.high:z.2f}",
        )
    if isinstance(value, evidence.Share):
        return Markup("%s<small>%s</small>") % (figure(value.rows), percent(value.fraction))
    return escape(figure(value))
