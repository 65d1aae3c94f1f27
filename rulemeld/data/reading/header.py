"""Where a table's header is, if it has one, and where its data start."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from rulemeld.data.reading.cells import RawTable, name_places
from rulemeld.data.reading.dates import DATE, TIME
from rulemeld.data.reading.numbers import is_missing_number, is_number, parse_number
from rulemeld.logic.spelling import name_key

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 60
_MOST_COLUMNS_JUDGED = 200
_MARKED = re.compile(r"[-:]{3,}|(?!\(null\))[(\[{]\D.*[)\]}]")


@lru_cache(maxsize=2**16)  # a sample is judged several times over
def is_value(text: str) -> bool:
    """Whether a cell is a number, a date or a time."""
    return is_number(text) or bool(DATE.match(start := text[:60].lower()) or TIME.match(start))


class Layout(NamedTuple):
    """`header` is empty where there is none. Data start on `first_line`."""

    header: list[str]
    width: int
    first_line: int


class _Votes(NamedTuple):
    """A row's cells that speak for a header, `words` and `new`, and those that speak against."""

    words: int  # above numbers or dates
    new: int  # unlike the few categories below them
    known: int  # categories that recur
    values: int  # numbers or dates above others


class _Sample:
    """The first rows that are not empty, and what each column usually holds."""

    def __init__(self, by_line: Mapping[int, list[str]]) -> None:
        self.lines = [line for line, cells in by_line.items() if any(cells)]
        self.rows = [by_line[line] for line in self.lines]
        self.tail = self.rows[len(self.rows) // 2 :]
        lengths = Counter(map(len, self.tail))
        self.width = max(lengths, key=lambda length: (lengths[length], length), default=0)
        self.used = len({i for row in self.tail for i, cell in enumerate(row) if cell})
        self.has_row_names = self._has_row_names()
        if self.has_row_names:
            self.rows[0].insert(0, "")

    def _has_row_names(self) -> bool:
        """R writes no heading above its row names, so that its header is one cell short."""
        body = self.rows[1:]
        return (
            self.width > 2
            and len(self.rows[0]) == self.width - 1
            and not any(map(is_value, self.rows[0]))
            and all(len(row) == self.width and row[-1] for row in body)
            and len({row[0] for row in body}) == len(body)
            and any(map(is_value, body[0]))
        )

    @cached_property
    def columns(self) -> list[tuple[Counter[str], bool]]:
        """For each column, its cells' counts and whether they are mostly numbers or dates."""
        result = []
        distinct_rows = list(dict.fromkeys(map(tuple, self.rows)))  # a header may be repeated
        for i in range(min(self.width, _MOST_COLUMNS_JUDGED)):
            cells = [row[i] for row in self.tail if i < len(row) and not is_missing_number(row[i])]
            holds_values = sum(map(is_value, cells)) > len(cells) / 2
            result.append((Counter(row[i] for row in distinct_rows if i < len(row)), holds_values))
        return result

    def votes(self, row: int) -> _Votes:
        words = new = known = values = 0
        for cell, (counts, holds_values) in zip(self.rows[row], self.columns, strict=False):
            if is_missing_number(cell):
                continue
            if holds_values:
                values += is_value(cell)
                words += not is_value(cell)
            elif counts[cell] > 1:
                known += 1
            elif len(counts) <= counts.total() / 2 + 1 and counts.total() > 3:
                new += 1
        return _Votes(words, new, known, values)

    def is_narrow(self, row: int) -> bool:
        """Whether a row fills too few cells to belong to the table."""
        filled = sum(map(bool, self.rows[row]))
        if self.rows[row][0].startswith("#") and len(self.rows[row]) != self.width:
            return True
        is_pair = self.used > 2 and not any(self.rows[row][2:])  # such as `Exported by, Ann`
        return is_pair or filled <= self.used / 2

    def is_clearly_names(self, row: int) -> bool:
        words, new, known, values = self.votes(row)
        enough = max(1, sum(holds_values for _, holds_values in self.columns) / 3)
        return not values and ((words >= enough and words + new > known) or (new > 2 and not known))

    def may_be_names(self, row: int, expect_none: bool) -> bool:
        words, new, known, values = self.votes(row)
        if expect_none:
            return words > known + values
        if _counts_up(self.rows[row], has_names=words + new > known):
            return True
        return words + new >= known + values and (words > 0 or not known or new > known)

    def follows_gap(self, row: int) -> bool:
        return row > 0 and self.lines[row] > self.lines[row - 1] + 1


def _counts_up(cells: list[str], has_names: bool) -> bool:
    """Whether the numbers in a row are names, such as 0, 1, 2 or years."""
    numbers = [parse_number(cell) for cell in cells if is_number(cell)]
    steps = {after - before for before, after in pairwise(numbers)}
    if has_names:
        return bool(steps) and min(steps) > 0 and (len(numbers) > 3 or steps == {1})
    return steps == {1} and (1900 <= numbers[0] <= 2100 or (numbers[0] == 0 and len(numbers) > 2))


def find_layout(raw: RawTable, by_line: Mapping[int, list[str]]) -> Layout:
    """Find the layout from the cells of a file's first rows, by the lines on which they start."""
    sample, reading = _Sample(by_line), raw.reading
    if not sample.rows:
        return Layout([], 0, 1)
    top = 1 if reading.skip_lines is not None else min(_MOST_TITLE_ROWS, len(sample.rows))
    row = None if reading.header is False else _header_row(raw, sample, top)
    start = _first_data_row(sample, top, raw.every_row) if row is None else row
    if start:
        place = name_places(sample.lines[:start], raw.unit)
        raw.notes.append(f"left out {place} above the table; set --skip-lines if that is wrong")
    if row is None:
        width, first = max(sample.width, len(sample.rows[start])), min(by_line)
        if reading.header is None and not _expects_no_header(raw):
            note = "found no header, so the columns are c1, c2, ...; set --header if wrong"
            raw.notes.append(note)
        keeps_empty_rows = raw.every_row and not start and len(by_line[first]) == width
        return Layout([], width, first if keeps_empty_rows else sample.lines[start])
    if sample.has_row_names and row == 0:
        raw.notes.append("the header is one name short, so the first column is taken for row names")
    header = _complete_names(sample, row)
    last = sample.lines[_last_header_row(raw, sample, row, header)]
    return Layout(header, len(header), next((n for n in by_line if n > last), last + 1))


def _expects_no_header(raw: RawTable) -> bool:
    return bool(raw.expected) and all(re.fullmatch(r"c\d+", key) for key in raw.expected)


def _header_row(raw: RawTable, sample: _Sample, top: int) -> int | None:
    """Among the `top` rows, the one with the most expected names, or else the first wide one."""
    wide = [row for row in range(top) if not sample.is_narrow(row)] or [0]

    @cache
    def matches(row: int) -> int:
        return len(raw.expected.intersection(map(name_key, _complete_names(sample, row))))

    row = max(wide, key=matches) if raw.expected else wide[0]
    if not matches(row) and wide[0] and matches(wide[0] - 1) and not sample.is_clearly_names(row):
        return wide[0] - 1  # a header with fewer names than its rows have cells
    if matches(row) == 1 and row != wide[0] and not sample.is_clearly_names(row):
        row = wide[0]  # a category that is spelt like a column
    for lower in wide[wide.index(row) + 1 :][:12]:
        if _replaces(sample, lower, row) and matches(lower) >= matches(row):
            row = lower
    if raw.reading.header or matches(row) or sample.may_be_names(row, _expects_no_header(raw)):
        return row
    return None


def _last_header_row(raw: RawTable, sample: _Sample, row: int, header: list[str]) -> int:
    """Up to three rows below the names may hold units or questions."""
    for lower in range(row + 1, min(row + 4, len(sample.rows) - 1)):
        place = f"{raw.unit} {sample.lines[lower]}"
        holds_category = not raw.categories.isdisjoint(sample.rows[lower])
        if holds_category or not _is_heading(sample, lower, header):
            if not _holds_units(sample, lower):
                break
            if raw.every_row:
                raw.notes.append(f"{place} may hold units, but gets a prediction")
                break
        row = lower
        raw.notes.append(f"left out {place}, a second header: units or questions")
    return row


def _replaces(sample: _Sample, lower: int, upper: int) -> bool:
    """Whether `lower` is the real header, below export details or the names of groups."""
    is_repeat = sample.rows[lower] == sample.rows[upper]
    if is_repeat or lower + 1 == len(sample.rows) or not sample.is_clearly_names(lower):
        return False
    gain = len(set(sample.rows[lower]) - {""}) - len(set(sample.rows[upper]) - {""})
    if sample.follows_gap(lower):
        return gain >= 0
    return gain > 0 and (lower == upper + 1 or not sample.is_clearly_names(upper))


def _first_data_row(sample: _Sample, top: int, every_row: bool) -> int:
    def is_title(row: int) -> bool:
        cells, votes = sample.rows[row], sample.votes(row)
        alone = sum(map(bool, cells)) == 1 and not (votes.known or votes.values or every_row)
        return sample.is_narrow(row) and (alone or len(cells) < sample.width)

    return next((row for row in range(top) if not is_title(row)), 0)


def _is_heading(sample: _Sample, row: int, header: list[str]) -> bool:
    """Whether a row below the names cannot be data: bracketed units, questions, or a ruled line."""
    cells = list(filter(None, sample.rows[row]))
    words, new, known, values = sample.votes(row)
    asked = [cell[1:].endswith("?") for cell in cells if cell.count(" ") > 1 or "?" in cell[1:]]
    is_new = words + new + sum(asked) > 1 or len(sample.rows) > 4 * len({*map(tuple, sample.rows)})
    are_questions = len(asked) >= len(header) / 2 and is_new and not (values or known)
    are_questions &= sample.rows.count(sample.rows[row]) == 1
    is_marked = sample.rows[row] == header or all(map(_MARKED.fullmatch, cells))
    return (is_marked or are_questions) and len(header) > 1 and not sample.follows_gap(row)


def _holds_units(sample: _Sample, row: int) -> bool:
    """Whether a row below the names is probably no data, though remarks would look the same."""
    cells = list(filter(None, sample.rows[row]))
    words, new, known, values = sample.votes(row)
    if values or known:
        return False
    are_words = words > 1 or (words + new > 1 and any(" " in cell for cell in cells))
    return are_words or all(cell[0] in "([-" for cell in cells)


def _complete_names(sample: _Sample, row: int) -> list[str]:
    names = [" ".join(name.split()) for name in sample.rows[row]]
    if names[0].count(" ") == 1:  # as NumPy writes a header, unlike `# of children`
        names[0] = names[0].removeprefix("# ")
    if row and not sample.follows_gap(row) and any(sample.rows[row - 1][2:]):
        above = dict(enumerate(sample.rows[row - 1]))  # a heading merged over both rows
        names = [name or above.get(i, "") for i, name in enumerate(names)]
    return names
