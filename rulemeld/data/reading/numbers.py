"""Numbers as people write them, and the words that stand for none.

In training, a column shows how it is written. Once its type is declared, or a model knows it, a
cell's value hangs on that cell alone, and the other rows can only put it in doubt.
"""

import math
import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rulemeld.data.reading.cells import Cells, Values, matching, signs_in
from rulemeld.logic.table import Style
from rulemeld.settings.tables import ReadingSettings

# fmt: off
# Case counts among categories, where `none` and `Na` are more often an answer than a gap.
MISSING = frozenset({
    "?", "NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NAN", "NaT",
    "NULL", "null", "Null", "(null)", "\\N", "None",
    "#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#WERT!",
})
_MISSING_AMONG_NUMBERS = frozenset({
    *(text.casefold() for text in MISSING), ".", "..", "...", "-", "--", "---", "\u2013", "\u2014",
    "??", "-nan", "nil", "missing", "unknown", "unk", "nd", "n.d.", "n/d", "k.a.", "not available",
})
# fmt: on
BOUND_SIGNS = "<>=+"
# How far `>60` lies above 60: this share of it, which is one or two doubles. Zero has no share.
BOUND_SHARE, BOUND_AT_ZERO = 2e-16, 1e-100

_OTHER = {".": ",", ",": "."}


def _by_mark(pattern: str) -> dict[str, re.Pattern[str]]:
    """M stands for the decimal mark, and O for the other one."""
    forms = {m: pattern.replace("M", f"\\{m}").replace("O", f"\\{o}") for m, o in _OTHER.items()}
    return {mark: re.compile(form) for mark, form in forms.items()}


_PLAIN = _by_mark(r"[-+]?(?:[0-9]+(?:[M][0-9]*)?|[M][0-9]+)(?:[eE][-+]?[0-9]+)?")
_GROUPED = _by_mark(r"[-+]?[1-9]\d{0,2}(?:([O '])\d{3}(?:\1\d{3})*|(?:,\d\d)+,\d{3})(?:[M]\d*)?")
_SHOWS = _by_mark(r"^[^OM]*(\d{4}|\b0)M\d[^OM]*$|M(\d\d?|\d{4,})(\D*$|[eE])|O\d{3}[MO]")
_TENS = 10.0 ** np.arange(23)  # all that are exact
_WIDEST_SHARE = 5e-9  # of a number, by which printing it to nine digits may move it
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "≤": "<", "≥": ">"})
_CURRENCY = re.compile(r"^([-+(]?)[$€£¥₹] ?| ?[$€£¥₹](?=\)?$)")


@dataclass
class Context:
    """What is known of a column apart from its cells.

    `style` is that of training, or else the rest of the file's. `span` holds its usual values.
    With `is_fixed`, a cell's value hangs on that cell alone. Outside a model, the separator
    suggests a decimal mark, the `assumed_mark`.
    """

    name: str
    reading: ReadingSettings
    separator: str | None
    assumed_mark: Any
    kind: str | None
    categories: list[str]
    missing_codes: list[str]
    style: Style
    span: tuple[float, ...]
    is_fixed: bool


@dataclass
class Parsed:
    """A value for each spelling, or NaN. `rivals` are other readings, by the flag that decides."""

    values: Values
    style: Style = field(default_factory=Style)
    rivals: list[tuple[str, Values]] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)


def is_missing_number(text: str) -> bool:
    """Whether text in a column of numbers or dates says that there is no value."""
    return not text or text.casefold() in _MISSING_AMONG_NUMBERS


def is_number(text: str) -> bool:
    """Whether `text` spells a number."""
    return not math.isnan(parse_number(text))


def parse_number(text: str, mark: str = ".") -> float:
    """Return the number that `text` spells, or NaN. `mark` decides between 1.25 and 1250.

    A bound, such as `>84` or `90+`, gives the number that it names.
    """
    scale = ""
    if not _PLAIN[mark].fullmatch(text):
        # Normalising would turn 10² into 102.
        if len(text) > 40 or {c.isdecimal() for c in text if c.isdigit()} != {True}:
            return math.nan
        text = unicodedata.normalize("NFKC", text).translate(_SIGNS).strip(BOUND_SIGNS + " \t\r\n")
        text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", _CURRENCY.sub(r"\1", text))
        if text.endswith("%"):
            text, scale = text[:-1], "e-2"
        text = text.rstrip()
    for own in mark, _OTHER[mark]:
        bare = re.sub(f"[{_OTHER[own]} ']", "", text) if _GROUPED[own].fullmatch(text) else text
        if _PLAIN[own].fullmatch(bare + scale):
            value = float(bare.replace(",", ".") + scale)
            return value if math.isfinite(value) else math.nan
    return math.nan


def parse_numbers(texts: pa.Array, mark: str = ".") -> Values:
    """`parse_number` for many texts, of which Arrow converts the plain ones."""
    pointed = texts
    if mark == "," and len(texts):  # a point is no part of a plain number then
        swapped = pa.py_buffer(bytes(texts.buffers()[2]).translate(bytes.maketrans(b",.", b".?")))
        pointed = pa.StringArray.from_buffers(len(texts), texts.buffers()[1], swapped)
    is_plain = np.ones(len(texts), bool)
    if signs_in(texts, b"?Nn#"):  # as most words for missing do
        is_plain = pc.less(texts, ":").to_numpy(zero_copy_only=False)
    try:  # a cast of all that may be numbers is several times quicker than a pattern
        plain = (pointed if is_plain.all() else pointed.filter(is_plain)).cast(pa.float64())
    except pa.ArrowInvalid:
        is_plain = matching(pointed, f"^{_PLAIN['.'].pattern}$")
        plain = pointed.filter(is_plain).cast(pa.float64())
    values = np.empty(len(texts))
    values[is_plain] = plain.to_numpy()
    values[np.isinf(values)] = np.nan
    others = texts.filter(~is_plain).dictionary_encode()
    parsed = np.array([parse_number(text, mark) for text in others.dictionary.to_pylist()])
    values[~is_plain] = parsed[others.indices.to_numpy()]
    return values


def bound_sides(texts: pa.Array) -> NDArray[np.int8]:
    """1 for a text such as `>60`, -1 for `<5`, and 0 for all others, such as `>=60` and `90+`."""
    above, below = (matching(texts, f"^[{own}][^=\uff1d]*$") for own in (">\uff1e", "<\uff1c"))
    return above.astype(np.int8) - below


def beyond(values: Any, sides: Any) -> Values:
    """Move each value just above or below itself, so that `>60` does not pass for `<= 60`."""
    return values + sides * np.where(values == 0, BOUND_AT_ZERO, abs(values) * BOUND_SHARE)


def shown_mark(texts: pa.Array) -> Any:
    """The decimal mark that more of the texts show, if there is one."""
    point, comma = (matching(texts, own.pattern).sum() for own in _SHOWS.values())
    return None if point == comma else "." if point > comma else ","


def read_numbers(cells: Cells, context: Context) -> Parsed:
    """Read each spelling by the decimal mark that it shows, or else by the column's usual one."""
    texts, given = cells.spellings, context.reading.decimal
    signs = signs_in(texts, b",.%")
    has_commas = b"," in signs
    has_points = b"." in signs and not cells.has_numbers
    expects_comma = "," in (given, context.style.decimal) or context.separator == ";"
    is_plain = not (has_commas or (has_points and expects_comma))
    shown = given or (None if is_plain else shown_mark(texts[:: 1 + len(texts) // 500]))
    usual = given if context.is_fixed else shown
    usual = usual or context.style.decimal or context.assumed_mark
    parsed = Parsed(parse_numbers(texts, "." if cells.has_numbers else shown or "."))
    if given and (has_commas if given == "." else has_points):  # the other mark is a stray then
        shows_other = matching(texts, _SHOWS[_OTHER[given]].pattern) & ~matching(texts, "e")
        parsed.values[shows_other] = np.nan
    if b"%" in signs:
        parsed.guesses.append("read percentages as fractions, so that 5% is 0.05")
    if (has_commas or (has_points and usual == ",")) and not context.is_fixed:
        parsed.style = Style(usual)
        if shown == "," and not given:
            parsed.guesses.append("read numbers with a decimal comma")
    if not is_plain and (has_points or cells.has_numbers or not shown == usual == ","):
        marks = ",." if has_points else ","
        rows = np.flatnonzero(matching(texts, rf"^\D*[1-9]\d{{0,2}}[{marks}]\d{{3}}\D*$"))
        _settle(parsed, texts.take(rows), rows, context, usual, shown)
    return parsed


def _settle(
    parsed: Parsed, texts: pa.Array, rows: Any, context: Context, usual: Any, shown: Any
) -> None:
    """Read the `texts` of the form `1,250` or `1.250`, and give the doubtful ones a rival.

    The usual mark holds, unless it makes thousands that are far too large for the column.
    """
    mark = usual or "."
    first, other = parse_numbers(texts, mark), parse_numbers(texts, _OTHER[mark])
    sizes = [abs(size) for size in context.span if size and not context.reading.decimal]
    low, high = min(sizes, default=0) / 10, max(sizes, default=np.inf) * 10
    fits, other_fits = ((low <= abs(own)) & (abs(own) <= high) for own in (first, other))
    is_thousands = abs(first) > abs(other)
    takes_other = is_thousands & other_fits & ~fits
    is_sure = takes_other | (fits & ~other_fits)  # by its size
    if shown:
        is_sure = takes_other == (shown != mark)
    elif context.separator != ";":
        is_sure |= ~is_thousands | bool(usual)
    elif usual == ",":  # between semicolons a point may be either, unless the file shows which
        is_sure |= ~is_thousands | (context.style.decimal == ",")
    parsed.values[rows] = np.where(takes_other, other, first)
    rival = parsed.values.copy()
    rival[rows] = np.where(takes_other == is_sure, other, first)
    parsed.rivals.append(("--decimal", rival))
    is_notable = is_sure & (is_thousands | (mark == ","))
    if not shown and is_notable.any():
        text, value = texts[int(is_notable.argmax())].as_py(), parsed.values[rows[is_notable][0]]
        parsed.guesses.append(f"read {text!r} as {value:g}; set --decimal if that is wrong")


def widenings(values: Values) -> tuple[Values, Values, Values]:
    """Round to six digits, and give the span in which those lie once saved from four bytes.

    1.2 is then written as 1.20000005 or 1.2000000477. With more digits, the span is narrower.
    """
    with np.errstate(all="ignore"):
        scale = _TENS.take(np.ceil(5 - np.log10(abs(values))).astype(int), mode="clip")
        digits = np.round(values * scale)
        short = digits / scale
        wide = short.astype(np.float32).astype(np.float64)
        share = np.where(digits.astype(int) % 100, 1e-10, _WIDEST_SHARE)
        share[(scale <= 1) | (scale >= 1e22)] = 0
        margin = np.minimum(share * np.abs(short), np.abs(wide - short) / 2)
    return short, np.where(margin > 0, wide - margin, np.nan), wide + margin


def narrowed(values: Values) -> Values:
    """Give back their own digits to numbers that were saved from four bytes."""
    with np.errstate(all="ignore"):  # only a number that is near one of four bytes can be
        is_near = abs(values.astype(np.float32) / values - 1) < 1.1 * _WIDEST_SHARE
    rows = np.flatnonzero(is_near & (values > np.floor(values)))
    near = values[rows]
    short, low, high = widenings(near)
    if (is_wide := (low <= near) & (near <= high)).any():
        values = values.copy()
        values[rows[is_wide]] = short[is_wide]
    return values
