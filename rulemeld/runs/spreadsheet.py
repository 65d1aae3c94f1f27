"""Keep users' text from being run as a formula when a CSV file is opened in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")
# Where the spreadsheet's own separator is not the comma, a new cell starts inside ours.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[-=+@])')


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that starts like a formula. Numbers and bare signs stay."""
    text = _INNER_FORMULA.sub("'", text)
    starts_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if starts_formula and not _NUMBER.fullmatch(text) else text


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    """Return the lines as CSV, with every text made safe."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(
        [spreadsheet_safe(c) if isinstance(c, str) else c for c in line] for line in lines
    )
    return out.getvalue()
