"""Numbers as people write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rulemeld.data.reading.cells import Values, matching

OTHER_MARK = {".": ",", ",": "."}
BOUND_SIGNS = "<>=+ "

# `{0}` is the decimal mark. Python and Arrow read these cells alike.
_FORM = r"[-+]?(?:[0-9]+(?:[{0}][0-9]*)?|[{0}][0-9]+)(?:[eE][-+]?[0-9]+)?"
_PLAIN = {mark: re.compile(_FORM.format(mark)) for mark in ".,"}
_GROUPED = {
    mark: re.compile(
        rf"[-+]?[1-9][0-9]{{0,2}}(?:(?:([{other} '])[0-9]{{3}})(?:\1[0-9]{{3}})*"
        rf"|(?:,[0-9]{{2}})+,[0-9]{{3}})(?:[{mark}][0-9]*)?"
    )
    for mark, other in OTHER_MARK.items()
}
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "≤": "<", "≥": ">"})
_CURRENCY = re.compile(r"^([-+(]?)[$€£¥₹] ?| ?[$€£¥₹](?=\)?$)")
_DIGIT = re.compile(r"\d")


def parse_number(text: str, mark: str = ".") -> float:
    """Return the number that `text` spells with this decimal mark, or else NaN.

    A bound, such as `>84` or `90+`, gives the number that it names.
    """
    if _PLAIN[mark].fullmatch(text):
        value = float(text.replace(",", "."))
    elif len(text) < 40 and _DIGIT.search(text):
        value = _parse_decorated(text, mark)
    else:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _parse_decorated(text: str, mark: str) -> float:
    if any(character.isdigit() and not character.isdecimal() for character in text):
        return math.nan  # normalising would turn 10² into 102
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS).strip(BOUND_SIGNS)
    text = _CURRENCY.sub(r"\1", text)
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


def parse_numbers(texts: pa.Array, mark: str = ".") -> Values:
    """`parse_number` for many texts, of which Arrow converts the plain ones."""
    pointed = pc.replace_substring(texts, ",", ".") if mark == "," else texts
    # Arrow's cast is several times quicker than a pattern, and most columns need no more.
    is_plain = pc.ascii_is_decimal(pc.binary_slice(texts.view(pa.binary()), -1).view(pa.string()))
    if mark == ",":
        is_plain = pc.and_not(is_plain, pc.match_substring(texts, "."))
    try:
        plain = pointed.filter(is_plain).cast(pa.float64())
    except pa.ArrowInvalid:
        is_plain = pa.array(matching(texts, f"^{_PLAIN[mark].pattern}$"))
        plain = pointed.filter(is_plain).cast(pa.float64())
    values, rest = np.empty(len(texts)), ~is_plain.to_numpy(zero_copy_only=False)
    values[~rest] = plain.to_numpy()
    others = texts.filter(rest).dictionary_encode()
    parsed = np.array([parse_number(text, mark) for text in others.dictionary.to_pylist()])
    values[rest] = parsed[others.indices.to_numpy()]
    values[np.isinf(values)] = np.nan
    return values


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return any(not math.isnan(parse_number(text, mark)) for mark in ".,")


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the mark under which more of the texts are numbers, if there is one."""
    marked = (text for text in texts if "." in text or "," in text)
    lead = sum(math.isnan(parse_number(t, ",")) - math.isnan(parse_number(t, ".")) for t in marked)
    return None if lead == 0 else "." if lead > 0 else ","


def widenings(values: Values) -> tuple[Values, Values, Values]:
    """Round to six digits, and give the span in which those lie once saved from four bytes.

    1.2 is then written as 1.20000005 or 1.2000000477. With more digits, the span is narrower.
    """
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(5 - np.floor(np.log10(np.abs(values))), 0, 22)
        digits = np.round(values * scale)
        short = digits / scale
        wide = short.astype(np.float32).astype(np.float64)
        margin = np.abs(short) * np.where(digits % 100, 1e-10, 5e-9) * (scale > 1) * (scale < 1e22)
        margin = np.minimum(margin, np.abs(wide - short) / 2)
    return short, np.where(margin > 0, wide - margin, np.nan), wide + margin


def narrowed(values: Values) -> Values:
    """Give back their own digits to numbers that were saved from four bytes."""
    with np.errstate(all="ignore"):
        near = np.abs(values.astype(np.float32) / values - 1) <= 5.1e-9
    rows = np.flatnonzero(near & (values != np.floor(values)))
    short, low, high = widenings(values[rows])
    if (is_wide := (low <= values[rows]) & (values[rows] <= high)).any():
        values = values.copy()
        values[rows[is_wide]] = short[is_wide]
    return values
