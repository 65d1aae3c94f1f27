"""Keep users' text from being run as a formula when a CSV file is opened in a spreadsheet."""

import re

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that starts like a formula. Numbers and bare signs stay."""
    starts_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if starts_formula and not _NUMBER.fullmatch(text) else text
