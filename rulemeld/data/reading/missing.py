"""The usual spellings of a missing value."""

# fmt: off
_SPREADSHEET_ERRORS = {
    "#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#WERT!",
}
# Case counts among categories, where `none` and `Na` are more often an answer than a gap.
MISSING = frozenset({
    "?", "NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NAN", "NaT",
    "NULL", "null", "Null", "(null)", "\\N", "None", *_SPREADSHEET_ERRORS,
})
_MISSING_AMONG_NUMBERS = frozenset({
    *(text.casefold() for text in MISSING), ".", "..", "...", "-", "--", "---", "\u2013", "\u2014",
    "??", "-nan", "nil", "missing", "unknown", "unk", "nd", "n.d.", "n/d", "k.a.", "not available",
})
# fmt: on


def is_missing_number(text: str) -> bool:
    """Whether text in a column of numbers or dates says that there is no value."""
    return not text or text.casefold() in _MISSING_AMONG_NUMBERS
