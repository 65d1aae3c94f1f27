"""Which of the rows below a header hold data."""

import re

import numpy as np
import pyarrow.compute as pc

from rulemeld.data.reading.cells import Cells, Mask, RawTable
from rulemeld.data.reading.header import Layout, is_value
from rulemeld.data.reading.numbers import is_missing_number, is_number
from rulemeld.logic.spelling import name_key

_TOTAL = re.compile(r"(grand )?(totals?|totale|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_REMARK = re.compile(r"^\W+$|: ")  # which no cell looks like
_SENTENCE = re.compile(r"\S+ \S+ \S")


def keep_data(raw: RawTable, columns: list[Cells], layout: Layout) -> None:
    """Put the columns into `raw`, less empty rows, repeated headers, titles and totals.

    Where every row is wanted, those inside the table stay, as rows without values.
    """
    named = max((i + 1 for i, name in enumerate(layout.header) if name), default=layout.width)
    short, long = raw.excess < named - len(columns), raw.overflows
    while len(columns) > layout.width:
        long |= columns.pop().codes >= 0
    filled = sum((cells.codes >= 0 for cells in columns), long.astype(np.int32))
    if not filled.any() and not raw.every_row:
        return
    empty = filled == 0
    headers = _repeated_headers(columns, layout.header, ~empty)
    titles = _titles(columns, filled, headers, short)
    if raw.every_row:
        notes = _footnotes(columns, titles, empty)
        kept = ~_after(~(empty | notes))
        # A last empty row is a row. Several are what a spreadsheet adds below its table.
        kept |= empty.all() or (not notes.any() and (~kept).sum() == 1)
        left_out = {"a footnote": notes & ~kept, "empty": empty & ~kept}
        columns = [cells.blank(headers) for cells in columns]
        if (odd := kept & (empty | headers)).any():
            raw.notes.append(f"{raw.place(odd)}: no values, so predicted as all missing")
    else:
        totals = _totals(columns, ~(empty | headers | titles))
        kept = ~(empty | headers | titles | totals)
        left_out = {
            "empty": empty & np.maximum.accumulate(kept) & ~_after(kept),
            "the header again": headers,
            "a title or footnote": titles,
            "totals": totals,
        }
    raw.notes += [f"left out {raw.place(r)} ({why})" for why, r in left_out.items() if r.any()]
    is_uneven = (short | (raw.excess > 0)) & ~(empty | long)
    raw.excess = np.where(is_uneven, raw.excess, 0)[kept]
    raw.lines, raw.overflows = raw.lines[kept], long[kept]
    headings = layout.header or [""] * layout.width
    for name, heading, cells in zip(raw.unique_names(headings), headings, columns, strict=False):
        cells = cells if kept.all() else cells.with_codes(cells.codes[kept])
        if heading or name in raw.expected or len(cells.spellings):
            raw.columns[name] = cells


def _after(rows: Mask) -> Mask:
    """The rows after the last of these."""
    return ~np.maximum.accumulate(rows[::-1])[::-1]


def _repeated_headers(columns: list[Cells], header: list[str], filled: Mask) -> Mask:
    """Narrow the rows down column by column, starting from those with the fewest spellings."""
    rows = filled & any(header)
    keyed = [(cells, name_key(name)) for cells, name in zip(columns, header, strict=False) if name]
    for cells, key in sorted(keyed, key=lambda own: len(own[0].spellings)):
        if rows.any():
            least = ":" if key[:1].isalpha() else ""  # which spares a look at numbers
            among = pc.greater(cells.spellings, least).to_numpy(zero_copy_only=False)
            among &= np.bincount(cells.codes[rows] + 1, minlength=len(among) + 1)[1:] > 0
            rows &= cells.rows(cells.passing(among, lambda text: name_key(text) == key))  # noqa: B023
    return rows if rows.sum() < filled.sum() else np.zeros_like(rows)


def _titles(columns: list[Cells], filled: np.ndarray, headers: Mask, short: Mask) -> Mask:
    """Find lone words at the left that cannot be a row with nothing but its first cell."""
    used = [cells for cells in columns if len(cells.spellings)]
    lone = (filled == 1) & (len(used) > 1)
    if not lone.any():
        return lone
    first = used[0]
    texts = map(first.at, np.flatnonzero(lone))
    lone[lone.copy()] = [not (is_missing_number(text) or is_value(text)) for text in texts]
    texts = map(first.at, np.flatnonzero(first.codes >= 0)[:50])
    if np.mean([is_value(text) for text in texts]) > 0.5:
        return lone
    set_apart = np.zeros(len(filled), dtype=bool)
    for end in [*np.flatnonzero(headers), len(filled)]:
        start = end
        while start and (lone[start - 1] or not filled[start - 1]):
            start -= 1
        set_apart[start:end] = np.maximum.accumulate(filled[start:end] == 0) | (end < len(filled))
    return lone & (set_apart | short & first.rows(first.counts == 1))


def _footnotes(columns: list[Cells], titles: Mask, empty: Mask) -> Mask:
    """Those of the titles that end the table, and are remarks, or sentences below an empty row."""
    below = _after(~(titles | empty))
    notes, set_apart = titles & below, np.maximum.accumulate(empty & below)
    for row in np.flatnonzero(notes):
        text = "".join(cells.at(row) for cells in columns)
        notes[row] = bool(_REMARK.search(text) or (set_apart[row] and _SENTENCE.search(text)))
    return notes


def _totals(columns: list[Cells], data: Mask) -> Mask:
    """Find last rows that hold one word such as `Total`, and nothing else but numbers."""
    totals = np.zeros(len(data), dtype=bool)
    for row in np.flatnonzero(data)[:1:-1]:
        present = [cells for cells in columns if cells.at(row)] or columns
        first, rest = present[0], present[1:]
        if not _TOTAL.fullmatch(first.at(row)) or first.counts[first.codes[row]] > 1:
            break
        if not all(is_number(cells.at(row)) or is_missing_number(cells.at(row)) for cells in rest):
            break
        totals[row] = True
    return totals
