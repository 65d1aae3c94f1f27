"""From a column's summed counts to its entry in the vocabulary, and to the net's concepts."""

import re
from collections.abc import Sequence

from rulemeld.data.histograms import ValueHistogram
from rulemeld.data.sketches import Sketch
from rulemeld.logic.formulas import Condition
from rulemeld.logic.schema import Heading
from rulemeld.logic.spellings import category_key, distinct_names, yes_no_key
from rulemeld.logic.vocabulary import Feature
from rulemeld.settings.run import ColumnSettings

# A whole number with this few values may be a code, so rules may test it with `=`.
_FEW_VALUES = 8
_TOTAL_CUTS = 12_000
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|key|mrn|row)$)|[a-z]I[dD]$")
_SERIAL_NAME = re.compile(r"(?i)(^|[\W_])(index|no|nr|number)$")


def search_cut_count(rows: int, columns: int) -> int:
    """More rows can place a cut more finely; more columns make each tally longer."""
    return max(16, min(max(rows // 16, 32), 250, _TOTAL_CUTS // max(columns, 1)))


def is_numbered(name: str, histogram: ValueHistogram, pairs_within_sites: int) -> bool:
    """Whether whole numbers are named as an identifier, or never repeat though they lie close."""
    low, high = histogram.span
    rows, width = histogram.rows, high - low + 1
    if not histogram.is_whole or rows < 10 or 0 < len(histogram.values) <= _FEW_VALUES:
        return False
    if _IDENTIFIER_NAME.search(name) and width > 30:
        return True
    # Sites may each count from 1. That excuses repeats between sites, if they are large enough
    # for chance to have made some within them.
    repeats = histogram.repeats_within_sites or (
        histogram.at_edges.max() > 1 and pairs_within_sites / width < 8
    )
    is_close = rows / width >= 0.3 and rows * rows / width >= 16
    return not repeats and (
        is_close or bool(_SERIAL_NAME.search(name) or _IDENTIFIER_NAME.search(name))
    )


def numeric_feature(
    heading: Heading,
    histogram: ValueHistogram,
    given: ColumnSettings,
    cuts: int,
    is_probability: bool,
) -> Feature:
    values = histogram.values
    is_code = heading.kind != "date" and histogram.is_whole and len(values) <= _FEW_VALUES
    search_cuts = values[:-1] if 0 < len(values) <= cuts else histogram.cuts(cuts, with_tails=True)
    is_probability = is_probability and not is_code
    return Feature(
        heading.name,
        "date" if heading.kind == "date" else "probability" if is_probability else "number",
        values=values if is_code and given.cuts is None else (),
        cuts=search_cuts if given.cuts is None else tuple(sorted(set(given.cuts))),
        has_missing=histogram.has_missing,
        display_name=given.display_name,
    )


def category_feature(
    heading: Heading, sketch: Sketch, spellings: Sequence[str], given: ColumnSettings
) -> Feature:
    return Feature(
        heading.name,
        "category",
        values=distinct_names(spellings, yes_no_key if heading.kind == "yes/no" else category_key),
        has_missing=sketch.has_missing,
        has_others=sketch.has_others(spellings),
        display_name=given.display_name,
    )


def concepts_of(feature: Feature, cuts: Sequence[float]) -> list[Condition]:
    """Return the net's inputs for one column. A constant column has none."""
    name = feature.name
    if feature.kind == "probability":
        concepts = [Condition(name, ">", 0.5)]
    elif feature.is_binary:
        concepts = [Condition(name, "=", feature.values[1])]
    elif len(feature.values) > 1 or feature.has_others:
        concepts = [Condition(name, "=", value) for value in feature.values]
    else:
        concepts = [Condition(name, ">", cut) for cut in cuts]
    return [*concepts, Condition(name, "is missing")] if feature.has_missing else concepts
