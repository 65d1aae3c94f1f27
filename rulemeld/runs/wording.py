"""Figures, names and conditions as the page says them."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from rulemeld.logic.formulas import Condition
from rulemeld.logic.printing import quote
from rulemeld.logic.table import format_date, format_number
from rulemeld.logic.vocabulary import Vocabulary

if TYPE_CHECKING:
    from markupsafe import Markup

NOTHING = "\N{EN DASH}"

_RELATIONS = {"=": "is", "!=": "is not", "is missing": "is missing", "is present": "is recorded"}
_OF_NUMBERS = {">": "is above", ">=": "is at least", "<": "is below", "<=": "is at most"}
_OF_DATES = {">": "is after", ">=": "is on or after", "<": "is before", "<=": "is on or before"}


class Phrase(NamedTuple):
    subject: str
    relation: str
    value: str | None


def phrase(condition: Condition, vocabulary: Vocabulary) -> Phrase:
    feature, value = vocabulary.by_name[condition.column], condition.value
    is_date = feature.kind == "date"
    relation = (_RELATIONS | (_OF_DATES if is_date else _OF_NUMBERS))[condition.op]
    if value is not None and not isinstance(value, str):
        value = format_date(value) if is_date else format_number(value)
    return Phrase(feature.display_name or feature.name, relation, value)


def name(text: str) -> "Markup":
    """Users' text, set apart so that right-to-left writing cannot reorder what surrounds it."""
    from markupsafe import Markup

    return Markup("<bdi>%s</bdi>") % (text if text.isprintable() and text.strip() else quote(text))


def prose(text: str) -> "Markup":
    """A warning, with the rules that it quotes in backticks set as code."""
    from markupsafe import Markup, escape

    visible = "".join(char if char.isprintable() else quote(char)[1:-1] for char in text)
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(visible))))


def percent(share: float | None, digits: int = 0) -> str:
    """Rounding never turns a share into a certainty."""
    if share is None:
        return NOTHING
    step = 10**-digits
    if 0 < 100 * share < step:
        return f"<{step}%"
    if 0 < 100 * (1 - share) < step - 1e-9:
        return f">{100 - step}%"
    return f"{share:.{digits}%}"


def figure(value: Any) -> str:
    if value is None:
        return NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.3f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(figure, value))
    return f"{value:,}" if isinstance(value, int) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def change(after: float | None, before: float | None) -> str:
    """In percentage points."""
    if after is None or before is None:
        return NOTHING
    return f"{100 * (after - before):+z.1f}".replace("-", "\N{MINUS SIGN}")


FILTERS = {f.__name__: f for f in (name, prose, percent, figure, counted, change)}
