"""Which rows may be one person's, and so must stay on one side of every split.

Each row gets a key: a hash of its person's identifier, or else of its own cells without the label.
Splits go by key, so a row's side hangs neither on the file's order nor on labels or other rows.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.features import IDENTIFIER_NAME, SERIAL_NAME, is_row_index
from rulemeld.data.image_folders import IMAGE, holds_images, image_paths
from rulemeld.logic.sampling import Keys, salt, scramble
from rulemeld.logic.spelling import as_number, key_for, name_key
from rulemeld.logic.table import Column, Table
from rulemeld.progress import warn_privately
from rulemeld.runtime.tuning import on_all_cores
from rulemeld.vision.cache import content_key

_PERSON = re.compile(
    r"id|[ups]id|mrn|usubjid|(patient|pat|pt|person|subject|subj|participant|respondent|individual"
    r"|record|case|customer|client|account|member|user|student|employee)"
    r"[-.]?(id|no|nr|num|number|code|key|name)?"
)
_FEW_PEOPLE, _MANY_PEOPLE = 10, 30
_SAMPLE = 5000  # rows, on which a table's variety and its clusters are judged
_WITNESSES = 8  # columns
# The steps of the golden ratio spread evenly, so each kind of row gives its share to each side.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class People(NamedTuple):
    """`order` sorts the rows in a way that no file's order affects, and `keys` are in that order.

    `column` says whose a row is. `copies` counts the rows that repeat another beyond chance.
    """

    order: NDArray[np.intp]
    keys: Keys
    column: str | None
    copies: int


def find_people(
    table: Table, label: str, seed: int, group: str | None, typed: Collection[str]
) -> People:
    """Without a `group` column, look for one, except among those whose type the user has set."""
    cells = own_cells(table, label, group)
    content = _hash_rows(cells, len(table), seed)
    outcome = _hash_cells(table.columns[label], salt(seed, "label"))
    if group is None and not holds_images(table):
        open_to_doubt = [name for name in table.columns if name_key(name) not in typed]
        group = _identifier(table.without([label]), open_to_doubt, cells, content, seed)
        is_shared = _is_repeated(table.columns[group]) if group else None
    else:
        is_shared = ~table.columns[group].missing if group else None
    person = _hash_cells(table.columns[group], salt(seed, "person"), 0) if group else content
    order = scramble(content + outcome + person).argsort()
    keys, copies = _deal_copies(cells, content[order], outcome[order], order, seed)
    if is_shared is not None:
        keys = np.where(is_shared[order], person[order], keys)
    return People(order, keys, group, copies)


def declared_people(table: Table, label: str, seed: int, group: str | None) -> People:
    """Under differential privacy: a person counts with one row, and nobody is looked for.

    Adding a person then adds one row to one side of the split, and moves no other. Rows that name
    nobody in the `group` may be anybody's, and are left out.
    """
    cells = {name: own for name, own in table.columns.items() if name not in (label, group)}
    content = _hash_rows(cells, len(table), seed, 0)
    alike = content + _hash_cells(table.columns[label], salt(seed, "label"), 0)
    if group is None:
        order = scramble(alike.copy()).argsort()
        return People(order, content[order] + _turns(alike[order]) * _GOLDEN, None, 0)
    person = _hash_cells(table.columns[group], salt(seed, "person"), 0)
    if nameless := np.count_nonzero(person == 0):
        warn_privately("%s: left out %d row(s) with no %r.", table.source, nameless, group)
    order = np.lexsort((alike, person))
    order = order[np.diff(person[order], prepend=np.uint64(0)) != 0]
    return People(order, person[order], group, 0)


def count_shared(known: Table, other: Table, label: str) -> int:
    """How many of the other's rows are known ones, or 0 if so many could be equal by chance."""
    names = [name for name in own_cells(known, label, None) if other.find(name)]
    if holds_images(known):
        tables = [own_cells(own, label, None) for own in (known, other)]
    else:
        tables = [{n: own.columns[own.require(n)] for n in names} for own in (known, other)]
    first, second = (
        _hash_rows(c, len(own), 0) for c, own in zip(tables, (known, other), strict=True)
    )
    if not (shared := int(np.isin(second, first).sum())):
        return 0
    # A new row equals a known one as often as a known one equals another (Good and Turing).
    chance = 1 - (np.unique(first, return_counts=True)[1] == 1).sum() / len(first)
    error = (chance * (1 - chance) * (1 / len(second) + 4 / len(first))) ** 0.5
    return shared if shared >= 3 and shared / len(second) >= chance + 0.05 + 3 * error else 0


def is_person_name(name: str) -> bool:
    """Whether a column is named like an identifier."""
    return bool(_PERSON.fullmatch(name_key(name)) or IDENTIFIER_NAME.search(name))


def own_cells(table: Table, label: str, group: str | None) -> dict[str, Column]:
    """The columns that describe a row. Its number would hide that it is a copy of another."""
    if holds_images(table):
        return {IMAGE: Column.of_text(map(content_key, image_paths(table)))}
    names = list(table.columns)
    return {
        name: column
        for name, column in table.columns.items()
        if name not in (label, group) and not is_row_index(name, names)
        if not _is_serial(name, column)
    }


def _is_serial(name: str, column: Column) -> bool:
    rows = len(column.values)
    if rows < _FEW_PEOPLE or not _may_identify(column):
        return False
    if column.kind == "text":
        return len(column.names) > rows / 2 and len(np.unique(column.values)) > rows / 2
    width = np.nanmax(column.values) - np.nanmin(column.values) + 1
    is_marked = is_person_name(name) or SERIAL_NAME.search(name) or width <= 1.5 * rows
    return bool(is_marked and width > 0.9 * rows and len(np.unique(column.values)) > 0.9 * rows)


def _may_identify(column: Column) -> bool:
    if column.kind != "number":
        return column.kind == "text"
    values = column.values
    if (values[:64] % 1 > 0).any():  # which spares most measurements a pass over all rows
        return False
    return bool(np.fmax.reduce(values) > 1 and not (values > np.floor(values)).any())


def _hash_rows(columns: Mapping[str, Column], rows: int, seed: int, loose_bits: int = 8) -> Keys:
    def hashed(names: list[str]) -> Keys:
        total = np.zeros(rows, np.uint64)
        for name in names:
            total += _hash_cells(columns[name], salt(seed, "cells", name_key(name)), loose_bits)
        return total

    names = list(columns)
    first, second = on_all_cores(hashed, (names[::2], names[1::2]), rows * len(names))
    return scramble(first + second)


def _hash_cells(column: Column, salted: np.uint64, loose_bits: int = 8) -> Keys:
    """Equal cells hash alike however they are spelled. A missing one gives zero."""
    if is_text := column.kind == "text":
        key = key_for(column.names)
        bits = np.array([*(_bits(key(name)) for name in column.names), 0], np.uint64)
    else:
        bits = (column.values + 0.0).view(np.uint64)
    bits += 1 << loose_bits >> 1  # programs differ in a number's last digit
    bits >>= loose_bits
    bits ^= salted
    hashes = scramble(bits)[column.values] if is_text else scramble(bits)
    hashes[column.missing] = 0
    return hashes


def _bits(key: str) -> Any:
    number = {"yes": 1.0, "no": 0.0}.get(key, as_number(key))
    if number is not None:
        return np.float64(number).view(np.uint64)
    return int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest())


def _deal_copies(
    cells: Mapping[str, Column], content: Keys, outcome: Keys, order: NDArray[np.intp], seed: int
) -> tuple[Keys, int]:
    """Equal rows keep one key, as one person's, unless chance explains them. Count those."""
    ordered = np.sort(content)
    if not (copies := int(np.count_nonzero(ordered[1:] == ordered[:-1]))):
        return content, 0
    rows, kinds = len(content), len(content) - copies
    _, kind, sizes = np.unique(content, return_inverse=True, return_counts=True)
    sample = order[:: -(-rows // _SAMPLE)]
    chance, are_clustered = _twins({name: own.take(sample) for name, own in cells.items()}, seed)
    are_natural = (
        kinds * chance > 0.3
        # Columns that say the same, such as a code and its name, make twins seem rarer.
        or min(rows, 30 * kinds) * chance > 1.2
        or (are_clustered and (sizes == 1).mean() > 2 / 3)
        or kinds <= 2 * len(np.unique(outcome))
    )
    is_crowd = (sizes > max(rows / 20, 10 * rows / kinds)) | are_natural
    # Only rows of one class are interchangeable. So a corrected label moves no other row.
    turn = _turns(content + outcome)
    copies = int((sizes - 1)[~is_crowd].sum())
    return content + turn * is_crowd[kind] * _GOLDEN, copies * (copies > rows**2 * chance)


def _turns(hashes: Keys) -> Keys:
    """Number the rows that share a hash, from 0."""
    by_kind, turn = hashes.argsort(kind="stable"), np.empty(len(hashes), np.uint64)
    turn[by_kind] = np.arange(len(hashes)) - hashes[by_kind].searchsorted(hashes[by_kind])
    return turn


def _twins(columns: Mapping[str, Column], seed: int) -> tuple[float, bool]:
    """How often two people's rows would be equal, and whether many are nearly so.

    Both are judged on two halves of the columns, among rows that are not twins. Rows that scatter
    round a few types are often nearly equal, and so now and then wholly.
    """
    hashes = [_hash_cells(columns[n], salt(seed, "cells", n)) for n in sorted(columns)]
    if len(hashes) < 2:
        return 1.0, False
    halves = [np.sum(hashes[start::2], axis=0) for start in (0, 1)]
    twins = _share_of_equal_pairs(halves[0] + halves[1])
    near = np.array([_share_of_equal_pairs(half) - twins for half in halves])
    by_cell = np.array([_share_of_equal_pairs(own) for own in hashes])
    apart = np.array([by_cell[start::2].prod() for start in (0, 1)])
    chance = max(float(apart.prod()), float(near.prod()))
    return chance, bool((near > 5 * apart + twins / 10).all())


def _share_of_equal_pairs(hashes: Keys) -> float:
    ordered = np.sort(hashes)
    pairs = (np.arange(len(ordered)) - ordered.searchsorted(ordered)).sum()
    return float(2 * pairs / max(len(ordered) * (len(ordered) - 1), 1))


def _is_repeated(column: Column) -> NDArray[np.bool_]:
    _, level, sizes = np.unique(column.values, return_inverse=True, return_counts=True)
    return (sizes[level] > 1) & ~column.missing


def _identifier(
    table: Table, names: Iterable[str], cells: Mapping[str, Column], content: Keys, seed: int
) -> str | None:
    """The column that says whose rows repeat, by its name or else by the rows that it groups."""
    candidates = [n for n in names if n in table.columns and _may_identify(table.columns[n])]
    named = {name: _named_repeats(name, table.columns[name]) for name in sorted(candidates)}
    if any(named.values()):
        return max(
            named, key=lambda n: (bool(named[n] and _PERSON.fullmatch(name_key(n))), named[n])
        )
    if not candidates:
        return None
    share = min((_SAMPLE / len(table)) ** 0.5, 1)
    drawn = np.flatnonzero(content / 2**64 <= share)
    drawn = drawn[np.unique(content[drawn], return_index=True)[1]]  # copies would seem clusters
    ranks = {name: _ranks(cells[name].take(drawn)) for name in sorted(cells)[: 4 * _WITNESSES]}
    found = {}
    for name in sorted(candidates):
        column = table.columns[name].take(drawn)
        hashes = _hash_cells(column, salt(seed, "person"), 0)
        rows = np.flatnonzero((hashes / 2**64 <= share) & ~column.missing)
        others = [own for other, own in ranks.items() if other != name and own.any()]
        values = (hashes if column.kind == "text" else column.values)[rows]
        found[name] = _clusters(values, [own[rows] for own in others[:_WITNESSES]])
    return max(found, key=found.__getitem__) if any(found.values()) else None


def _named_repeats(name: str, column: Column) -> int:
    """How many rows repeat a value, if the name and the values are those of an identifier."""
    if not is_person_name(name):
        return 0
    present = column.values[~column.missing]
    people, least = len(np.unique(present)), _MANY_PEOPLE
    if _PERSON.fullmatch(name_key(name)):  # a `subject` may also be maths or art
        least = 3 if all(re.search(r"\d", text) for text in column.names) else _FEW_PEOPLE
    return len(present) - people if people >= least else 0


def _ranks(column: Column) -> NDArray[np.intp]:
    values = _hash_cells(column, np.uint64(0)) if column.kind == "text" else column.values
    return np.sort(values).searchsorted(values)


def _clusters(values: NDArray[Any], others: list[NDArray[np.intp]]) -> int:
    """Count the values that repeat, if most other columns are alike within a value's rows.

    For a measurement they would be just as alike in the rows of the next value.
    """
    _, level, sizes = np.unique(values, return_inverse=True, return_counts=True)
    is_repeated = sizes > 1
    if is_repeated.sum() < _FEW_PEOPLE or len(others) < 2:
        return 0
    # Fewer values are more often real categories, so their rows must be nearly the same.
    alike, closeness = 0, 0.6 if is_repeated.sum() >= 2 * _FEW_PEOPLE else 0.05
    for ranks in others:
        means = np.bincount(level, ranks) / sizes
        squares = np.bincount(level, (ranks - means[level]) ** 2)
        within = (squares[is_repeated] / (sizes[is_repeated] - 1)).mean()
        to_next = (np.diff(means[is_repeated]) ** 2).mean() / 2
        alike += bool(within < closeness * to_next and to_next > 0.3 * ranks.var())
    return int(is_repeated.sum()) if alike >= max(len(others) / 2, 2) else 0
