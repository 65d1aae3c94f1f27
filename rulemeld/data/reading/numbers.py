"""Numbers as people write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

# `{0}` is the decimal mark. Python and Arrow read these cells alike.
PLAIN = r"[-+]?(?:[0-9]+(?:[{0}][0-9]*)?|[{0}][0-9]+)(?:[eE][-+]?[0-9]+)?"
OTHER_MARK = {".": ",", ",": "."}

_PLAIN = {mark: re.compile(PLAIN.format(mark)) for mark in ".,"}
_GROUPED = {
    mark: re.compile(
        rf"[-+]?[1-9][0-9]{{0,2}}(?:(?:([{other} '])[0-9]{{3}})(?:\1[0-9]{{3}})*"
        rf"|(?:,[0-9]{{2}})+,[0-9]{{3}})(?:[{mark}][0-9]*)?"
    )
    for mark, other in OTHER_MARK.items()
}
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_CURRENCY = re.compile(r"^([-+(]?)[$€£¥₹] ?| ?[$€£¥₹](?=\)?$)")
_DIGIT = re.compile(r"\d")
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")


def parse_number(text: str, mark: str = ".") -> float:
    """Return the number that `text` spells with this decimal mark, or else NaN."""
    if _PLAIN[mark].fullmatch(text):
        value = float(text if mark == "." else text.replace(",", "."))
    elif len(text) < 40 and _DIGIT.search(text):
        value = _parse_decorated(text, mark)
    else:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _parse_decorated(text: str, mark: str) -> float:
    if any(character.isdigit() and not character.isdecimal() for character in text):
        return math.nan  # normalising would turn 10² into 102
    text = _CURRENCY.sub(r"\1", unicodedata.normalize("NFKC", text).translate(_SIGNS))
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    scale = "e-2" if text.endswith("%") else ""
    text = text.removesuffix("%").rstrip()
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(f"[{OTHER_MARK[mark]} ']", "", text)
    if not _PLAIN[mark].fullmatch(text) or (scale and "e" in text.lower()):
        return math.nan
    return float(text.replace(",", ".") + scale)


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return any(not math.isnan(parse_number(text, mark)) for mark in ".,")


def is_code(text: str) -> bool:
    """Whether digits would be damaged as a number: by a lost leading zero, or by rounding."""
    return bool(_CODE.fullmatch(text)) and (text[0] == "0" or int(text[:20]) > 2**53)


def is_ambiguous(text: str) -> bool:
    """Whether `text` is one number with a decimal point and another with a decimal comma."""
    return abs(parse_number(text, ".") - parse_number(text, ",")) > 0


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the mark under which more of the texts are numbers, if there is one."""
    lead = sum(_favours_point(text) for text in texts if "." in text or "," in text)
    return None if lead == 0 else "." if lead > 0 else ","


def _favours_point(text: str) -> int:
    if _PLAIN["."].fullmatch(text):  # by far the commonest, so it is spared two parses
        return not _GROUPED[","].fullmatch(text)
    return math.isnan(parse_number(text, ",")) - math.isnan(parse_number(text, "."))
