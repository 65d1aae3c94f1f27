"""One site's labelled rows, those that it holds out, and hashes that recognise them later."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.conform import recode
from rulemeld.data.image_folders import CLASS, IMAGE, holds_images, image_paths
from rulemeld.errors import InputError
from rulemeld.logic.sampling import generator
from rulemeld.logic.schema import names_in
from rulemeld.logic.table import MAX_CLASSES, Column, Table, distinct_names, key_for
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.progress import log
from rulemeld.settings.run import Settings
from rulemeld.vision.cache import content_key


@dataclass(frozen=True, eq=False)
class ClientDataset:
    """One site's rows. `unlabelled` counts those that were left out for want of a label."""

    name: str
    label: str
    train: Table
    test: Table
    unlabelled: int = 0
    is_noisy: bool = False


def label_rows(name: str, table: Table, settings: Settings) -> ClientDataset:
    """Find the label, drop the unwanted columns and the rows without a label."""
    if not len(table):
        raise InputError(f"{table.source} has no rows.")
    label = table.require(settings.label or [*table.columns][-1], "label column")
    if holds_images(table) and (label == IMAGE or not (settings.label or CLASS in table.columns)):
        raise InputError(f"{table.source} has no classes. Put each class's images in a subfolder.")
    table = table.without(
        found for found in map(table.find, settings.drop) if found != label and found
    )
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
        log.warning("%s: left out %d row(s) with no label.", table.source, missing.sum())
        table = table.take(~missing)
    return ClientDataset(name, label, table, table.take(np.arange(0)), int(missing.sum()))


def hold_out(site: ClientDataset, settings: Settings) -> ClientDataset:
    """Move the test rows aside. The choice depends only on the seed and the site's name."""
    rng = generator(settings.seed, "test", site.name)
    chosen = stratified_sample(site, round(settings.test_fraction * len(site.train)), rng)
    if not chosen.any():
        return site
    return replace(site, train=site.train.take(~chosen), test=site.train.take(chosen))


def class_codes(site: ClientDataset) -> NDArray[np.int32]:
    """Number the training rows' classes, `(rows,)`, whatever their spelling."""
    column = site.train.columns[site.label]
    names = names_in(column)
    return recode(column, distinct_names(names, key_for(names))).values


def stratified_sample(
    site: ClientDataset, size: int, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """A `(rows,)` mask of training rows in the classes' proportions, never a class's last row."""
    classes = class_codes(site)
    shuffled = rng.permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    evenly_spaced = (np.arange(size) + rng.random()) * len(classes) / max(size, 1)
    chosen = np.zeros(len(classes), np.bool_)
    chosen[by_class[evenly_spaced.astype(np.intp)]] = True
    emptied = np.bincount(classes, weights=~chosen) == 0
    chosen[np.unique(classes, return_index=True)[1][emptied]] = False
    return chosen


def checksums(sites: Iterable[ClientDataset], vocabulary: Vocabulary) -> dict[str, str]:
    """A CRC for each site, over the label and the columns that the run used.

    For images a hash of their content follows, which the runs of release 0.1.0 lack.
    """
    return {
        site.name: f"{_checksum(site, vocabulary):08x}"
        + (fingerprint(site)[:8] if holds_images(site.train) else "")
        for site in sites
    }


def _checksum(site: ClientDataset, vocabulary: Vocabulary) -> int:
    total = 0
    for table in (site.train, site.test):
        used = [name for name in map(table.find, vocabulary.by_name) if name]
        for name in filter(None, [table.find(site.label), *used] if used else table.columns):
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
