"""One site's labelled rows, those that it holds out, and hashes that recognise them later."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.codebook import Breach, apply_codebook, entry_for, find_breaches, refuse
from rulemeld.data.conform import blanked, recode
from rulemeld.data.image_folders import CLASS, IMAGE, holds_images, image_paths
from rulemeld.data.people import declared_people, find_people, is_person_name
from rulemeld.errors import InputError, PrivateInputError, listed
from rulemeld.logic.sampling import is_drawn
from rulemeld.logic.schema import Schema, describe, names_in
from rulemeld.logic.spelling import distinct_names, key_for, name_key
from rulemeld.logic.table import MAX_CATEGORIES, MAX_CLASSES, Column, Table, common_style
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.progress import warn_privately
from rulemeld.runtime.tuning import on_all_cores
from rulemeld.settings.run import Settings
from rulemeld.vision.cache import content_key

FEW_COPIES = 0.1  # the share of repeated rows that is not worth a word
_PAIR = re.compile(r"[1-9]\d{0,2}(\.\d+)? ?/ ?\d{1,3}(\.\d+)?( ?mm ?Hg)?", re.IGNORECASE)

OnBreaches = Callable[[str, Sequence[Breach]], None]


@dataclass(frozen=True, eq=False)
class ClientDataset:
    """One site's rows. `unlabelled` counts those that were left out for want of a label.

    `group` is the column that said whose a row is. `copies` is the share that repeat another.
    Test rows that were given apart from the sites' data are not `own_test`.
    """

    name: str
    label: str
    train: Table
    test: Table
    unlabelled: int = 0
    is_noisy: bool = False
    group: str | None = None
    copies: float = 0
    own_test: bool = True

    @property
    def has_repeats(self) -> bool:
        """Whether enough rows are the same person's to matter."""
        return self.group is not None or self.copies > FEW_COPIES

    def part(self, name: str) -> Table:
        """The `train` or `test` rows, or `all` that are the site's own."""
        if name == "all" and self.own_test and len(self.test):
            return pool([self.train, self.test], self.train.source)
        return self.test if name == "test" else self.train

    def people(self, table: Table) -> NDArray[np.intp]:
        """Number the people behind the rows of `train` or `test`, `(rows,)`."""
        if not self.has_repeats:
            return np.arange(len(table))
        return np.unique(table.keys, return_inverse=True)[1]

    @property
    def people_per_row(self) -> float:
        """1 unless some of the training rows are the same person's."""
        return float(self.people(self.train).max(initial=0) + 1) / max(len(self.train), 1)

    def under(self, vocabulary: Vocabulary) -> "ClientDataset":
        """Empty the training rows' columns that the vocabulary blanks at this site."""
        return replace(self, train=blanked(self.train, vocabulary.features, self.name))

    def without(self, columns: Iterable[str]) -> "ClientDataset":
        """Leave out those of these columns that it has, other than the label."""
        names = list(columns)
        train, test = (
            table.without({table.find(name) or "" for name in names} - {table.find(self.label)})
            for table in (self.train, self.test)
        )
        return replace(self, train=train, test=test)


def label_rows(
    name: str, table: Table, settings: Settings, on_breaches: OnBreaches = refuse
) -> ClientDataset:
    """Find the label, hold the table to the codebook, and leave out the rows without a label."""
    if not len(table):
        raise InputError(f"{table.source} has no rows.")
    label = table.require(settings.label or [*table.columns][-1], "label column")
    if holds_images(table) and (label == IMAGE or not (settings.label or CLASS in table.columns)):
        raise InputError(f"{table.source} has no classes. Put each class's images in a subfolder.")
    on_breaches(table.source, find_breaches(table, settings.columns, label, settings.dropped))
    table = apply_codebook(table, settings.columns, label)
    column = table.columns[label]
    missing = column.missing
    if missing.all():
        raise InputError(f"The label {label!r} is empty in every row of {table.source}.")
    classes = len(names_in(column))
    is_measurement = (
        column.kind == "number" and classes > 20 and (column.values[~missing] % 1).any()
    )
    if classes > MAX_CLASSES or is_measurement:
        raise InputError(
            f"The label {label!r} takes {classes:,} values in {table.source}. Rules predict "
            f"classes (at most {MAX_CLASSES:,}), not measurements: choose another with --label."
        )
    if missing.any():
        unread = [label, *filter(None, map(table.find, settings.dropped))]
        _check_same_rows(table.without(unread), missing)
        warn_privately("%s: left out %d row(s) with no label.", table.source, missing.sum())
        table = table.take(~missing)
    return ClientDataset(name, label, table, table.take(np.arange(0)), int(missing.sum()))


def _check_same_rows(table: Table, unlabelled: NDArray[np.bool_]) -> None:
    """Refuse an export with a row for each event, in which the label has a row of its own."""
    people = [name for name in table.columns if is_person_name(name)]
    recorded = {n: ~c.missing for n, c in table.columns.items() if not n.startswith("redcap_")}
    others = [name for name, rows in recorded.items() if rows.any() and name not in people]
    apart = [name for name in others if not recorded[name][~unlabelled].any()]
    if 2 * len(apart) > len(others):
        values = {name: table.columns[name].values for name in people}
        repeated = [n for n, v in values.items() if np.isin(v[unlabelled], v[~unlabelled]).any()]
        cause = f", and {repeated[0]!r} repeats" if repeated else ""
        raise InputError(
            f"In {table.source}, the rows with a label hold no values of {listed(apart)}. "
            f"Those are in other rows{cause}. Join each person's rows into one."
        )


def check_pairs(table: Table, settings: Settings) -> None:
    """Refuse a column of two numbers, such as 140/95, which would pass for free text."""
    for name, column in table.columns.items():
        sample = column.names[:200]
        pairs = len(list(filter(_PAIR.fullmatch, sample)))
        is_paired = pairs > max(20, 0.9 * len(sample))
        if is_paired and not entry_for(name, settings.columns).type and not is_person_name(name):
            raise PrivateInputError(
                f"In {table.source}, the column {name!r} holds two numbers, as in {sample[0]!r}. "
                f"Split it into two columns, or leave it out with --drop {name!r}.",
                f"its column {name!r} holds two numbers, and must be split or dropped",
            )


def arrange(site: ClientDataset, settings: Settings) -> ClientDataset:
    """Give the rows their keys, and an order that is not the file's. Then drop unwanted columns.

    Dropping comes last, so that runs with and without a column have the same test rows.
    """
    table = site.train
    given = settings.group and table.require(settings.group, "group column")
    if given == site.label:
        raise InputError(f"{given!r} cannot be both the label and the group column.")
    typed = {name_key(name) for name, own in settings.columns.items() if own.type}
    find = declared_people if settings.epsilon else partial(find_people, typed=typed)
    order, keys, group, copies = find(table, site.label, settings.seed, given)
    # A column that merely stays the same for a person, such as a height, is still of use.
    is_identifier = group and (given or is_person_name(group) or table.columns[group].names)
    for_figures = set(map(name_key, settings.subgroup))
    dropped = [name for name in settings.dropped if name_key(name) not in for_figures]
    table = site.without([*dropped, group if group and is_identifier else ""]).train
    columns = table.columns.values()
    ordered = on_all_cores(partial(_in_order, order), columns, len(table) * len(columns))
    table = replace(table, columns=dict(zip(table.columns, ordered, strict=True)), keys=keys)
    return replace(
        site,
        train=table,
        test=table.take(np.arange(0)),
        group=group,
        copies=copies / max(len(table), 1),
    )


def _in_order(order: NDArray[np.intp], column: Column) -> Column:
    column = column.take(order)
    if column.kind != "text" or len(column.names) > max(MAX_CATEGORIES, len(order) / 2):
        return column
    names = sorted(column.names)
    positions = {name: position for position, name in enumerate(names)}
    codes = np.array([*map(positions.__getitem__, column.names), -1], np.int32)
    return Column("text", codes[column.values], tuple(names), column.style)


def hold_out(site: ClientDataset, settings: Settings) -> ClientDataset:
    """Arrange the rows, and move the test rows aside, unless that would leave none."""
    site = arrange(site, settings)
    check_pairs(site.train, settings)
    chosen = is_drawn(site.train.keys, settings.test_fraction)
    if not chosen.any() or (chosen.all() and not settings.epsilon):
        return site
    return replace(site, train=site.train.take(~chosen), test=site.train.take(chosen))


def schema_of(site: ClientDataset) -> Schema:
    """The schema of the training rows. A class that only test rows have is a class too."""
    schema = describe(site.train, site.label)
    tested = names_in(site.test.columns[site.test.require(site.label)])
    key = key_for([*schema.classes, *tested])
    known = set(map(key, schema.classes))
    return replace(schema, classes=(*schema.classes, *(n for n in tested if key(n) not in known)))


def class_codes(site: ClientDataset) -> NDArray[np.int32]:
    """Number the training rows' classes, `(rows,)`, whatever their spelling."""
    column = site.train.columns[site.label]
    names = names_in(column)
    return recode(column, distinct_names(names, key_for(names))).values


def checksums(sites: Iterable[ClientDataset], vocabulary: Vocabulary) -> dict[str, str]:
    """A CRC for each site, over its rows' keys, the label and the columns that the run used."""
    return {site.name: f"{_checksum(site, vocabulary):08x}" for site in sites}


def _checksum(site: ClientDataset, vocabulary: Vocabulary) -> int:
    total = 0
    for table in (site.train, site.test):
        total = crc32(np.ascontiguousarray(table.keys).data, total)
        for name in filter(None, map(table.find, [site.label, *vocabulary.by_name])):
            column = table.columns[name]
            total = crc32(_values(column), total)
            total = crc32("\0".join(column.names).encode(errors="replace"), total)
    return total


def fingerprint(site: ClientDataset) -> str:
    """A hash of every cell of a site's rows, and of its images' content, wherever they lie."""
    digest = hashlib.sha256()
    for table in (site.train, site.test):
        for name, column in table.columns.items():
            if name == IMAGE and holds_images(table):
                column = Column.of_text(map(content_key, image_paths(table)))
            digest.update(ascii((name, column.names)).encode())
            digest.update(_values(column))
    return digest.hexdigest()


def _values(column: Column) -> memoryview:
    values = column.values
    if column.kind != "text" and np.count_nonzero(missing := column.missing):
        values = np.where(missing, np.inf, values)  # NaN has many bit patterns
    return np.ascontiguousarray(values).data


def pool(tables: Sequence[Table], source: str) -> Table:
    """Stack tables, under the first name of each column. It is missing where a table lacks it."""
    if len(tables) == 1:
        return tables[0]
    names = list(tables[0].columns)
    for table in tables[1:]:
        known = set(map(name_key, names))
        names += [name for name in table.columns if name_key(name) not in known]

    def part(table: Table, name: str) -> Column:
        found = table.find(name)
        return table.columns[found] if found else Column.of_numbers(np.full(len(table), np.nan))

    columns = {name: _stack([part(table, name) for table in tables]) for name in names}
    return Table(source, columns, keys=np.concatenate([table.keys for table in tables]))


def _stack(parts: Sequence[Column]) -> Column:
    kinds = {part.kind for part in parts if not part.missing.all()}
    style = common_style(part.style for part in parts)
    if len(kinds) == 1 and "text" not in kinds:
        values = [np.where(part.missing, np.nan, part.values) for part in parts]
        return Column(kinds.pop(), np.concatenate(values), style=style)
    positions: dict[str, int] = {}
    codes = []
    for text in map(Column.as_text, parts):
        renumbered = [positions.setdefault(name, len(positions)) for name in text.names]
        codes.append(np.array([*renumbered, -1], np.int32)[text.values])
    return Column("text", np.concatenate(codes), tuple(positions), style)
