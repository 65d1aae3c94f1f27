"""Keep users' text from being run as a formula when a CSV file is opened in a spreadsheet."""

import re

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")
# Where the spreadsheet's own separator is not the comma, a new cell starts inside ours.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[-=+@])')


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that starts like a formula. Numbers and bare signs stay."""
    text = _INNER_FORMULA.sub("'", text)
    starts_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if starts_formula and not _NUMBER.fullmatch(text) else text
