"""A stored run as tables and figures. None of them needs the data or a user's code."""

from collections.abc import Callable
from dataclasses import replace

from rulemeld.errors import InputError, suggest
from rulemeld.logic.grammar import find_class
from rulemeld.runs.record import RunRecord
from rulemeld.runs.views import evidence
from rulemeld.runs.views.class_rules import by_class, by_site
from rulemeld.runs.views.thresholds import draw, histogram, predicates
from rulemeld.runs.views.view import View

VIEWS: dict[str, Callable[[RunRecord], View]] = {
    "participants": evidence.participants,
    "flow": evidence.flow,
    "performance": lambda record: evidence.performance(evidence.scopes(record)),
    "diagnostics": lambda record: evidence.diagnostics(evidence.scopes(record)),
    "spread": lambda record: evidence.spread(evidence.scopes(record)),
    "calibration": lambda record: evidence.calibration(evidence.scopes(record)),
    "net-benefit": lambda record: evidence.net_benefit(evidence.scopes(record)),
    "comparison": evidence.comparison,
    "classes": by_class,
    "sites": by_site,
    "thresholds": histogram,
    "predicates": predicates,
}
FORMATS = {"text": View.text, "csv": View.csv, "latex": View.latex, "svg": draw}


def view_of(record: RunRecord, name: str | None, class_name: str | None = None) -> View:
    """Return one of `VIEWS`, for all classes or for one."""
    if name is not None and name not in VIEWS:
        raise InputError(f"There is no view {name!r}. {suggest(name, VIEWS)}")
    view = None if name is None else VIEWS[name](record)
    if view and class_name is None:
        return view
    if view is None or view.columns[0] != "class":
        raise InputError("--class needs --view classes, sites, diagnostics or net-benefit.")
    try:
        label = find_class(str(class_name), record.model.vocabulary)
    except InputError as error:
        raise InputError(f"In this run {error}") from None
    wanted = record.model.classes[label]
    return replace(view, lines=[line for line in view.lines if line[0] == wanted])


def write(view: View, to: str) -> str:
    """Return the view in one of `FORMATS`. Only text has room for what the run lacks."""
    if to not in FORMATS:
        raise InputError(f"A view cannot be exported to {to!r}. {suggest(to, FORMATS)}")
    written = FORMATS[to](view)
    if to != "text":
        view.warn()
    return written
