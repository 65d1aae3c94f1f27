"""Whether a column as a whole can be what a model was trained on, or what a study's sample held.

A few odd rows or an older population are no ground for doubt. Another unit or coding is.
"""

import re
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.conform import recode
from rulemeld.data.features import FEW_VALUES
from rulemeld.errors import listed
from rulemeld.logic.schema import names_in
from rulemeld.logic.spelling import format_number
from rulemeld.logic.table import Column
from rulemeld.logic.vocabulary import Feature

Values = NDArray[np.float64]
Quartiles = tuple[float, float, float]

FAR_RATIO = 4  # of two medians: no difference between populations is taken to be so large
_LEAST_RATIO = 1.9  # just under that of pounds to kilograms
_LEAST_ROWS = 3
_ROWS_FOR_A_RANGE = 50
_MISSING_CODE = re.compile(r"-?(9+[5-8]?|8+|7+)(\.9+)?|0|-[1-9]|-10+")


def doubt(column: Column, feature: Feature, there: str) -> str | None:
    """Say why the column cannot be the feature's, if so. `there` is, say, "in training"."""
    if not (present := int((~column.missing).sum())):
        is_plain = len(column.values) >= 10 and not feature.has_missing
        return f"is empty in every row, but never was {there}" if is_plain else None
    if feature.values and not feature.labels:
        return _odd_coding(column, feature, present, there)
    if feature.range is None or column.kind != "number":
        return None
    values, (low, high) = column.values[~column.missing], feature.range
    usual = f"but runs from about {format_number(low)} to {format_number(high)} {there}"
    for code, rows in missing_codes(values, feature.range).items():
        return f"is {format_number(code)} in {rows:,} row(s), as if for a missing value, {usual}"
    if feature.quartiles and (own := quartiles_of(values)):
        beyond = np.abs(values) > max(-low, high)
        if own[1] < feature.quartiles[1]:
            beyond = (values < low) | (values > high)
        is_outside = beyond.mean() >= 0.25 and surprise(beyond.mean(), 0.05, len(values)) > 8
        ratio = own[1] / feature.quartiles[1]
        # A skewed column's range is so wide that ten times the values may still lie within it.
        is_far = max(ratio, 1 / ratio) >= 1.5 * FAR_RATIO and np.count_nonzero(values) >= 30
        if (
            (is_outside and is_rescaled(own, feature.quartiles))
            or (is_far and is_proportional(own, feature.quartiles))
            or (low > 0 and (values < 0).mean() > 0.5 and len(values) >= 10)
        ):
            return f"runs from {values.min():.4g} to {values.max():.4g} here, {usual}"
    return None


def _odd_coding(column: Column, feature: Feature, present: int, there: str) -> str | None:
    """New values alone may be new cases. In place of old ones, they are a new coding."""
    known = tuple(v if isinstance(v, str) else format_number(v) for v in feature.values)
    counts = np.bincount(recode(column, known).values + 1, minlength=len(known) + 2)[1:]
    share, lacks_one = counts[-1] / present, not counts[:-1].all()
    if feature.has_others:
        is_plain = share > 0.95 and present >= 20
    elif feature.kind == "category":
        is_plain = share > 0.5 or (share > 0.2 and lacks_one and len(known) <= 4)
    else:
        is_plain = share > (0.02 if lacks_one and len(known) == 2 else 0.08)
    if not is_plain or counts[-1] < _LEAST_ROWS:
        return None
    new = names_in(column.take(recode(column, known).values == len(known)))
    return f"has {listed(new)} in {counts[-1]:,} row(s), but only {listed(known)} {there}"


def missing_codes(values: Values, span: tuple[float, float] | None = None) -> dict[float, int]:
    """The values such as -9 and 999 that stand far outside `span`, or else outside the others."""
    distinct, counts = np.unique(values, return_counts=True)
    is_code = counts >= max(_LEAST_ROWS, len(values) / 50)
    is_code[is_code] = [bool(_MISSING_CODE.fullmatch(format_number(v))) for v in distinct[is_code]]
    if span is None and is_code.all():
        return {}
    low, high = span or distinct[~is_code][[0, -1]]
    is_measured = span is not None or len(distinct) > 10
    is_apart = (distinct < 0) & ((low >= 0) | (distinct < 10 * low)) | (distinct > 2 * max(high, 2))
    if is_measured and low > high / 10 > 0:  # nobody has a blood pressure of 0
        is_apart |= (distinct == 0) & (counts >= len(values) / 10)
    return dict(
        zip(distinct[is_code & is_apart].tolist(), counts[is_code & is_apart].tolist(), strict=True)
    )


def quartiles_of(values: Values) -> Quartiles | None:
    """Those of the values' sizes. Zero is the same in every unit, and is left out."""
    sizes = np.sort(np.abs(values[values != 0]))
    if len(sizes) < _LEAST_ROWS:
        return None
    lower, median, upper = (float(sizes[len(sizes) * quarter // 4]) for quarter in (1, 2, 3))
    return lower, median, upper


def is_rescaled(first: Quartiles, second: Quartiles) -> bool:
    """Another unit stretches the spread along with the median. An older population does not."""
    small, large = sorted((first, second), key=lambda own: own[1])
    is_stretched = large[2] - large[0] >= 1.4 * (small[2] - small[0])
    return large[1] / small[1] >= (_LEAST_RATIO if is_stretched else FAR_RATIO)


def is_proportional(first: Quartiles, second: Quartiles) -> bool:
    """Whether both spread as widely for their size, as they do in two units."""
    own, other = (log(upper / lower) for lower, _, upper in (first, second))
    return own <= 1.5 * other and other <= 1.5 * own


def surprise(share: float, expected: float, rows: float) -> float:
    """The log-likelihood ratio of so many rows having a share above the expected one."""
    if share <= expected:
        return 0.0
    pairs = (share, max(expected, 1e-9)), (1 - share, 1 - expected)
    return rows * sum(own * log(own / usual) for own, usual in pairs if own > 0)


def coarse_facts(points: Values, rows: int) -> dict[str, Any]:
    """A feature's `range` and `quartiles`, from sorted points that no single row determines."""
    if rows < _ROWS_FOR_A_RANGE or not np.isfinite(points).all() or points[0] == points[-1]:
        return {}
    quartiles = quartiles_of(points)
    width = points[-1] - points[0]
    return {
        "range": (0.0 - _round_up(-points[0], width), _round_up(points[-1], width)),
        "quartiles": quartiles and tuple(float(f"{value:.2g}") for value in quartiles),
    }


def sample_facts(column: Column, least: int) -> dict[str, Any]:
    """A numeric column's few codes, or else its coarse range. A few rows show neither."""
    present = column.take(~column.missing)
    if len(present.values) < _ROWS_FOR_A_RANGE or column.kind != "number":
        return {}
    distinct, counts = np.unique(present.values, return_counts=True)
    if len(counts) <= FEW_VALUES:
        return (
            {"values": names_in(present)} if counts.min() > 1 and not (distinct % 1).any() else {}
        )
    points = np.sort(present.values)[least - 1 : len(present.values) - least + 1]
    facts = coarse_facts(points, len(present.values)) if len(points) else {}
    return {name: own for name, own in facts.items() if own}


def _round_up(value: float, width: float) -> float:
    power = int(np.floor(np.log10(min(width / 2, abs(value) or width))))
    return float(f"{np.ceil(value / 10.0**power):.0f}e{power}") + 0.0
