"""From the records below a header to columns, without the rows that hold no data."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import numpy as np

from rulemeld.data.reading.cells import (
    Cell,
    CellCollector,
    Cells,
    Mask,
    RawTable,
    check_size,
    spell,
    unique_names,
)
from rulemeld.data.reading.dates import is_date
from rulemeld.data.reading.header import Layout, Record
from rulemeld.data.reading.missing import is_missing_number
from rulemeld.data.reading.numbers import is_number
from rulemeld.logic.table import name_key

_BATCH_CELLS = 200_000
_TOTAL = re.compile(r"(grand )?(totals?|totale|sum|summe|gesamt|average|mean):?", re.IGNORECASE)

AddBatch = Callable[[int, CellCollector, Sequence[Cell]], None]


def collect(
    raw: RawTable, records: Iterable[Record], layout: Layout, add: AddBatch | None = None
) -> list[Cells]:
    """Turn records into columns, and record in `raw` their lines and which are ragged."""
    collectors = [CellCollector() for _ in range(layout.width)]
    body = (record for record in records if record.line >= layout.first_line)
    lines: list[int] = []
    short, long = set(), set()
    while batch := list(islice(body, 1 + _BATCH_CELLS // max(layout.width, 1))):
        rows = []
        for line, cells in batch:
            if len(cells) < layout.width:
                if any(layout.header[len(cells) :]) or not layout.header:
                    short.add(line)
                cells = [*cells, *[""] * (layout.width - len(cells))]
            elif any(map(spell, cells[layout.width :])):
                long.add(line)
            lines.append(line)
            rows.append(cells)
        check_size(raw.source, len(lines), layout.width)
        columns = zip(*rows, strict=False)
        for position, (collector, column) in enumerate(zip(collectors, columns, strict=False)):
            if add:
                add(position, collector, column)
            else:
                collector.add(column)
    raw.lines = np.array(lines, dtype=np.int64)
    raw.too_short, raw.too_long = frozenset(short), frozenset(long)
    return [collector.finish() for collector in collectors]


def keep_data(raw: RawTable, columns: list[Cells], layout: Layout, expected: Sequence[str]) -> None:
    """Put the columns into `raw`, less empty rows, repeated headers, titles and totals."""
    filled = np.zeros(len(raw.lines), dtype=np.int32)
    for cells in columns:
        filled += cells.filled()
    if not filled.any():
        return
    empty = filled == 0
    headers = _repeated_headers(columns, layout.header, filled)
    titles = _titles(raw, columns, filled, headers)
    totals = _totals(columns, ~(empty | headers | titles))
    kept = ~(empty | headers | titles | totals)
    between = np.maximum.accumulate(kept) & np.maximum.accumulate(kept[::-1])[::-1]
    for rows, what in (
        (empty & between, "empty"),
        (headers, "the header again"),
        (titles, "a title or footnote"),
        (totals, "totals"),
    ):
        if rows.any():
            raw.notes.append(f"left out {raw.place(rows)} ({what})")
    if not kept.all():
        raw.lines = raw.lines[kept]
        for position, cells in enumerate(columns):
            columns[position] = cells.take(kept)
    _name_columns(raw, columns, layout.header, expected)


def _name_columns(
    raw: RawTable, columns: list[Cells], header: list[str], expected: Sequence[str]
) -> None:
    given = header or [""] * len(columns)
    wanted = set(map(name_key, expected))
    for name, heading, cells in zip(unique_names(given, raw.notes), given, columns, strict=True):
        if heading or name in wanted or cells.filled().any():
            raw.columns[name] = cells


def _repeated_headers(columns: list[Cells], header: list[str], filled: np.ndarray) -> Mask:
    rows = (filled > 0) & any(header)
    for cells, key in zip(columns, map(name_key, header), strict=False):
        if key and rows.any():
            same = cells.where(lambda text, key=key: name_key(text) == key)  # type: ignore[misc]
            rows &= same | (cells.codes < 0) & cells.filled() & is_number(key)
    return rows if rows.sum() < (filled > 0).sum() else np.zeros_like(rows)


def _titles(raw: RawTable, columns: list[Cells], filled: np.ndarray, headers: Mask) -> Mask:
    """Find lone words at the left that cannot be a row with nothing but its first cell."""
    used = [cells for cells in columns if cells.filled().any()]
    if len(used) < 2 or not (filled == 1).any():
        return np.zeros(len(filled), dtype=bool)
    first = used[0]
    lone = (filled == 1) & first.where(
        lambda text: not (is_missing_number(text) or is_number(text) or is_date(text))
    )
    if _holds_values(first):
        return lone
    cut_short = np.isin(raw.lines, list(raw.too_short)) & first.spread(first.counts() == 1, False)
    set_apart = np.zeros(len(filled), dtype=bool)
    for end in [*np.flatnonzero(headers), len(filled)]:
        start = end
        while start and (lone[start - 1] or not filled[start - 1]):
            start -= 1
        set_apart[start:end] = np.maximum.accumulate(filled[start:end] == 0) | (end < len(filled))
    return lone & (cut_short | set_apart)


def _holds_values(cells: Cells) -> bool:
    texts = [cells.at(row) for row in np.flatnonzero(cells.filled())[:50]]
    return sum(is_number(text) or is_date(text) for text in texts) > len(texts) / 2


def _totals(columns: list[Cells], data: Mask) -> Mask:
    """Find last rows that hold one word such as `Total`, and nothing else but numbers."""
    totals = np.zeros(len(data), dtype=bool)
    for row in np.flatnonzero(data)[:1:-1]:
        present = [cells for cells in columns if cells.at(row)]
        first, rest = present[0], present[1:]
        if not _TOTAL.fullmatch(first.at(row)) or first.counts()[first.codes[row]] > 1:
            break
        if not all(is_number(cells.at(row)) or is_missing_number(cells.at(row)) for cells in rest):
            break
        totals[row] = True
    return totals
