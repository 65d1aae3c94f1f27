"""The server's side of agreeing on a vocabulary for tables, from summed counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rulemeld.data import features
from rulemeld.data.features import (
    PUBLIC_EDGES,
    SKETCH_LENGTH,
    Sketch,
    ValueHistogram,
    counts_length,
)
from rulemeld.errors import InputError, suggest
from rulemeld.logic.formulas import Condition
from rulemeld.logic.schema import Heading, Schema, reconcile
from rulemeld.logic.table import key_for, name_key
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.progress import log
from rulemeld.protocol.columns import (
    CountCategories,
    CountValues,
    Description,
    NameCategories,
)
from rulemeld.protocol.federation import Federation
from rulemeld.settings.run import ColumnSettings, Settings
from rulemeld.vision.intensity import common_range

Edges = Mapping[str, NDArray[np.float64]]

_FLAG_EDGES = np.array([0.0, 1.0])
_MAX_DIVISIONS = 4


def common_schema(
    descriptions: Mapping[str, Description], settings: Settings
) -> tuple[Schema, bool]:
    """Check that the sites' columns and classes fit each other and the settings.

    Return their schema, and whether they hold images.
    """
    holders = {answer.images: site for site, answer in descriptions.items()}
    if len(holders) > 1:
        raise InputError(
            f"{holders[True]} holds images but {holders[False]} a table. Give all the same kind."
        )
    tables = {site: answer.table for site, answer in descriptions.items()}
    if True in holders:
        return reconcile(tables), True
    label = next(iter(tables.values())).label
    _warn_of_strangers(label, {site: table.classes for site, table in tables.items()})
    schema = reconcile(tables)
    names = [schema.label, *(name for name, _ in schema.columns)]
    known = set(map(name_key, [*names, *settings.drop, settings.site_column or ""]))
    for name in settings.columns:
        if name_key(name) not in known:
            raise InputError(f"The settings name a column {name!r}. {suggest(name, names)}")
    return schema, False


def with_common_range(settings: Settings, descriptions: Mapping[str, Description]) -> Settings:
    """Fill in the one intensity range in which all sites, and later the run, read deep images."""
    span = common_range({site: answer.intensity_range for site, answer in descriptions.items()})
    if span and settings.vision.intensity_range == "tags":
        return settings.with_intensity_range(span)
    return settings


def agree_on_table(federation: Federation, schema: Schema) -> Vocabulary:
    """Choose each column's cut points or categories, and so the concepts, from summed counts."""
    settings = federation.config.settings
    given = _column_settings(schema, settings)
    histograms, sketches, spellings = _summarise(federation, schema.columns)
    pairs = sum(rows * (rows - 1) // 2 for rows in federation.site_rows.values())
    identifiers = [name for name, sketch in sketches.items() if sketch.is_identifier]
    numbers = [name for name, kind in schema.columns if kind == "number" and name in histograms]
    identifiers += [name for name in numbers if features.is_numbered(name, histograms[name], pairs)]
    for name in identifiers:
        if name in sketches or given[name].type is None:
            log.warning("Left out the column %r: it looks like an identifier or free text.", name)
            histograms.pop(name, None)
            sketches.pop(name, None)

    spans = [histogram.span for histogram in histograms.values()]
    all_probabilities = not sketches and all(low >= 0 and high <= 1 for low, high in spans)
    search_cuts = features.search_cut_count(schema.rows, len(histograms))
    kept: list[Feature] = []
    concepts: list[Condition] = []
    # Ties go to the earlier column, so the order must not be that of any one site's file.
    for heading in sorted(schema.columns, key=lambda heading: name_key(heading.name)):
        own = given[heading.name]
        if histogram := histograms.get(heading.name):
            low, high = histogram.span
            is_guessed = all_probabilities and low < 0.5 < high and own == _untyped(own)
            passes = own.type == "probability" or is_guessed
            feature = features.numeric_feature(heading, histogram, own, search_cuts, passes)
            if feature.kind == "date":
                feature = replace(feature, date_order=schema.date_order)
            cuts = feature.cuts
            if own.cuts is None and len(cuts) > settings.net.cuts:
                cuts = histogram.cuts(settings.net.cuts, with_tails=False)
        elif sketch := sketches.get(heading.name):
            feature = features.category_feature(heading, sketch, spellings[heading.name], own)
            cuts = ()
        else:
            continue
        if found := features.concepts_of(feature, cuts):
            kept.append(feature)
            concepts += found
    if not kept:
        raise InputError(f"Apart from the label {schema.label!r}, no column varies between rows.")
    return Vocabulary(schema.label, schema.classes, tuple(kept), tuple(concepts))


def _untyped(given: ColumnSettings) -> ColumnSettings:
    return given.model_copy(update={"type": None, "cuts": None})


def _column_settings(schema: Schema, settings: Settings) -> dict[str, ColumnSettings]:
    by_key = {name_key(name): given for name, given in settings.columns.items()}
    found = {}
    for name, kind in schema.columns:
        given = found[name] = settings.columns.get(name) or by_key.get(
            name_key(name), ColumnSettings()
        )
        if given.type == "flag" and kind not in ("binary", "yes/no", "empty"):
            raise InputError(f"The column {name!r} is set to be a flag, but is not just yes or no.")
        if given.cuts is not None and kind in ("text", "yes/no"):
            raise InputError(f"The column {name!r} is given cut points, but holds text.")
    shown = [given.display_name or name for name, given in found.items()]
    for name, given in found.items():
        if given.display_name not in (None, name) and (
            given.display_name in found or shown.count(given.display_name) > 1
        ):
            raise InputError(f"The display name {given.display_name!r} fits two columns.")
    return found


def _summarise(
    federation: Federation, columns: Sequence[Heading]
) -> tuple[dict[str, ValueHistogram], dict[str, Sketch], dict[str, list[str]]]:
    """Sum histograms and sketches; then, together, divide crowded cells and ask for names."""
    texts = tuple(name for name, kind in columns if kind in ("text", "yes/no"))
    edges: Edges = {
        name: _FLAG_EDGES if kind == "binary" else PUBLIC_EDGES
        for name, kind in columns
        if kind in ("binary", "number", "date")
    }
    categories = CountCategories(columns=texts, length=SKETCH_LENGTH)
    values, sketched = federation.total(_count_values(edges), categories)
    histograms = _histograms(edges, values)
    sketches = dict(zip(texts, map(Sketch, sketched), strict=True))
    buckets = {
        n: tuple(s.common_buckets.tolist()) for n, s in sketches.items() if not s.is_identifier
    }
    spellings: dict[str, list[str]] = {name: [] for name in buckets}
    for division in range(_MAX_DIVISIONS):
        tolerance = 0.1 if division else 0.004
        edges = {
            n: finer
            for n, h in histograms.items()
            if (finer := h.finer_edges(tolerance)) is not None
        }
        naming = [NameCategories(buckets=buckets)] if buckets and not division else []
        if not edges and not naming:
            break
        answers = federation.exchange([_count_values(edges)] if edges else [], naming)
        for total in answers.totals:
            histograms |= _histograms(edges, total)
        for by_site in answers.each:
            for name in buckets:
                found = {site: answer.names[name] for site, answer in by_site.items()}
                spellings[name] = [spelling for own in found.values() for spelling in own]
                _warn_of_strangers(name, found)
    return histograms, sketches, spellings


def _warn_of_strangers(column: str, names: Mapping[str, Sequence[str]]) -> None:
    """Name a site that shares no category with the others, as `M`/`F` beside `Male`/`Female`."""
    key = key_for(name for own in names.values() for name in own)
    keys = {site: set(map(key, own)) for site, own in names.items() if own}
    holders = Counter(found for own in keys.values() for found in own)
    for site, own in keys.items():
        if len(keys) > 1 and len(own) > 1 and all(holders[found] == 1 for found in own):
            log.warning(
                "No other site has any of the values that %s has in %r, such as %r. If they mean "
                "the same as the others', spell them alike.",
                site,
                column,
                names[site][0],
            )
            return


def _count_values(edges: Edges) -> CountValues:
    arrays = {str(i): own for i, own in enumerate(edges.values()) if own is not PUBLIC_EDGES}
    lengths = tuple(counts_length(len(own)) for own in edges.values())
    return CountValues(columns=tuple(edges), lengths=lengths, arrays=arrays)


def _histograms(edges: Edges, total: NDArray[np.int64]) -> dict[str, ValueHistogram]:
    parts = np.split(total, np.cumsum([counts_length(len(own)) for own in edges.values()]))
    found = {
        n: ValueHistogram(own, part) for (n, own), part in zip(edges.items(), parts, strict=False)
    }
    return {name: histogram for name, histogram in found.items() if histogram.rows}
