"""What the server learns of each column, summed over the sites, before any vocabulary."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.features import (
    POINTS,
    PUBLIC_EDGES,
    SKETCH_LENGTH,
    Sketch,
    ValueHistogram,
    counts_length,
)
from rulemeld.logic.metrics import Counts
from rulemeld.logic.schema import Schema
from rulemeld.logic.spelling import distinct_names, name_key, twin_key
from rulemeld.protocol.columns import (
    CompareColumns,
    CountCategories,
    CountMissing,
    CountValues,
    Description,
    NameCategories,
    Sort,
)
from rulemeld.protocol.federation import Federation

Edges = Mapping[str, NDArray[np.float64]]

_FLAG_EDGES = np.array([0.0, 1.0])
_USUAL_DIVISIONS, _MAX_DIVISIONS = 4, 7


@dataclass
class Summary:
    """`names` are each text column's categories, each in one spelling. `missing` is by class."""

    schema: Schema
    histograms: dict[str, ValueHistogram]
    sketches: dict[str, Sketch]
    names: dict[str, list[str]]
    missing: Counts

    def spellings(self, name: str) -> list[str]:
        """Those of a text column. An identifier's are never asked for."""
        return self.names.get(name, [])

    def forget(self, name: str) -> None:
        """Leave a column out."""
        self.histograms.pop(name, None)
        self.sketches.pop(name, None)

    def add(self, other: "Summary") -> None:
        """Take in the columns of another summary."""
        self.histograms |= other.histograms
        self.sketches |= other.sketches
        self.names |= other.names

    def comparison(
        self, names: Collection[str], descriptions: Mapping[str, Description], least: int
    ) -> CompareColumns:
        """The query by which each site holds these columns against the totals."""
        flag_rows = Counter[str]()
        for table in (description.table for description in descriptions.values()):
            flags = {name_key(name) for name, kind in table.columns if kind == "binary"}
            flag_rows.update(dict.fromkeys(flags, table.rows))
        sorts: dict[str, Sort] = {}
        categories: dict[str, tuple[str, ...]] = {}
        places, points = [0], []
        for place, (name, kind) in enumerate(self.schema.columns, start=1):
            is_plain = kind in ("binary", "yes/no") and not self.missing[:, place].any()
            if name not in names or is_plain:
                continue
            places.append(place)
            if kind == "yes/no":  # however it is spelled
                sorts[name], categories[name] = "text", ()
                points.append(np.zeros(POINTS))
            elif kind == "text":
                sorts[name], categories[name] = "text", tuple(self.spellings(name))
                points.append(self.sketches[name].points(categories[name]))
            else:
                is_flag = 2 * flag_rows[name_key(name)] > self.schema.rows
                sorts[name] = "date" if kind == "date" else "flag" if is_flag else "number"
                points.append(self.histograms[name].points(least))
        return CompareColumns(
            classes=self.schema.classes,
            columns=tuple(sorts),
            sorts=tuple(sorts.values()),
            categories=categories,
            arrays={"missing": self.missing[:, places], "points": np.array(points)},
        )


def summarise(federation: Federation, schema: Schema, without: Collection[str] = ()) -> Summary:
    """Sum histograms and sketches; then, together, divide crowded cells and ask for names."""
    federation = federation.without(without)
    texts = tuple(name for name, kind in schema.columns if kind in ("text", "yes/no"))
    edges: Edges = {
        name: _FLAG_EDGES if kind == "binary" else PUBLIC_EDGES
        for name, kind in schema.columns
        if kind in ("binary", "number", "date")
    }
    values, sketched, missing = federation.total(
        _count_values(edges),
        CountCategories(columns=texts, length=SKETCH_LENGTH),
        CountMissing(classes=schema.classes, columns=schema.names),
    )
    histograms = _histograms(edges, values)
    sketches = dict(zip(texts, map(Sketch, sketched), strict=True))
    buckets = {
        n: tuple(s.common_buckets.tolist()) for n, s in sketches.items() if not s.is_identifier
    }
    names: dict[str, list[str]] = {}
    for division in range(_MAX_DIVISIONS):
        tolerance = 0.1 if division else 0.004
        edges = {
            n: finer
            for n, h in histograms.items()
            if division < _USUAL_DIVISIONS or h.is_narrow
            if (finer := h.finer_edges(tolerance)) is not None
        }
        naming = [NameCategories(buckets=buckets)] if buckets and not division else []
        if not edges and not naming:
            break
        answers = federation.exchange([_count_values(edges)] if edges else [], naming)
        for total in answers.totals:
            histograms |= _histograms(edges, total)
        for by_site in answers.each:
            counted = [answer for site, answer in by_site.items() if site not in without]
            for name in buckets:
                sites = [answer.names[name] for answer in counted]
                names[name] = list(distinct_names(chain(*sites), twin_key(*sites)))
    return Summary(schema, histograms, sketches, names, missing)


def _count_values(edges: Edges) -> CountValues:
    arrays = {str(i): e for i, e in enumerate(edges.values()) if e is not PUBLIC_EDGES}
    lengths = tuple(counts_length(len(e)) for e in edges.values())
    return CountValues(columns=tuple(edges), lengths=lengths, arrays=arrays)


def _histograms(edges: Edges, total: NDArray[np.int64]) -> dict[str, ValueHistogram]:
    parts = np.split(total, np.cumsum([counts_length(len(e)) for e in edges.values()]))
    found = {n: ValueHistogram(e, part) for (n, e), part in zip(edges.items(), parts, strict=False)}
    return {name: histogram for name, histogram in found.items() if histogram.rows}
