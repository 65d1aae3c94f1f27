"""Load the data, and partition it over simulated sites.

For a seed, every strategy gets the same test rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.conform import class_positions, recode
from rulemeld.data.datasets import (
    ClientDataset,
    class_codes,
    hold_out,
    label_rows,
    stratified_sample,
)
from rulemeld.data.image_folders import holds_images, image_paths
from rulemeld.data.noise import add_noise
from rulemeld.data.sources import DEFAULT, Source, is_built_in, load_table
from rulemeld.errors import InputError
from rulemeld.logic.sampling import generator
from rulemeld.logic.schema import common_order, describe, names_in, reconcile
from rulemeld.logic.table import Column, Table, category_key, distinct_names
from rulemeld.logic.vocabulary import Feature
from rulemeld.progress import log
from rulemeld.runtime.tuning import on_all_cores
from rulemeld.settings.run import Settings

DEFAULT_SITES = 10
MAX_SITES = 10_000

RowNumbers = NDArray[np.intp]


@dataclass(frozen=True)
class Partition:
    """The sites' rows, and the validation table that the paper gives the server, if any."""

    sites: tuple[ClientDataset, ...]
    validation: ClientDataset | None = None


def name_sources(sources: Sequence[Source]) -> dict[str, Source]:
    """Name each source after its file, or after its folder too where files share a name."""
    sources = sources or [DEFAULT]
    if not all(isinstance(source, str | Path) for source in sources):
        return dict(zip(site_names(len(sources)), sources, strict=True))
    paths = [Path(str(source)).absolute() for source in sources]
    for names in ([p.stem for p in paths], [f"{p.parent.name}/{p.name}" for p in paths], paths):
        if len(set(names)) == len(paths):
            return dict(zip(map(str, names), sources, strict=True))
    raise InputError(f"{max(paths, key=paths.count)} is given twice.")


def site_names(count: int) -> list[str]:
    """`site-01` to `site-10`, padded so that they sort in order."""
    return [f"site-{number:0{len(str(count))}}" for number in range(1, count + 1)]


def load_datasets(
    sources: Mapping[str, Source], settings: Settings, test_data: "Source | None" = None
) -> list[ClientDataset]:
    """Read and check the data, and set the test rows aside."""
    tables = {name: load_table(source, settings) for name, source in sorted(sources.items())}
    for name in settings.drop:
        if not any(table.find(name) for table in tables.values()):
            next(iter(tables.values())).require(name, "column to drop named")
    datasets = [label_rows(name, table, settings) for name, table in tables.items()]
    on_images = holds_images(datasets[0].train)
    built_in = any(isinstance(source, str) and is_built_in(source) for source in sources.values())
    if settings.label is None and not built_in and not on_images:
        log.info("Predicting the last column, %r. Choose another with --label.", datasets[0].label)
    if settings.site_column is not None:
        datasets = _split_by_column(datasets, settings.site_column)
    schema = reconcile({site.name: describe(site.train, site.label) for site in datasets})
    test_data = settings.test_data if test_data is None else test_data
    if test_data is None:
        # One table's split must not depend on what its file is called.
        alone = len(datasets) == 1
        return [
            replace(hold_out(replace(site, name="") if alone else site, settings), name=site.name)
            for site in datasets
        ]
    # A test file may be too short to show that `1.10` is a code, or that 45000 is a date.
    known = [
        Feature(name, "date" if kind == "date" else "category", has_missing=True)
        for name, kind in schema.columns
        if kind in ("date", "text")
    ]
    table = load_table(test_data, settings, [*datasets[0].train.columns], known)
    test = label_rows("test", table, settings.model_copy(update={"label": schema.label})).train
    class_positions(test, schema.label, schema.classes)
    if on_images:
        image_paths(test)  # Test images need no concept labels.
    else:
        for name, _ in schema.columns:
            test.require(name)
    parts = iid(len(test), len(datasets), generator(settings.seed, "test data"))
    return [replace(site, test=test.take(rows)) for site, rows in zip(datasets, parts, strict=True)]


def partition(
    datasets: Sequence[ClientDataset], settings: Settings, validation_fraction: float
) -> Partition:
    """Take the server's validation rows, spread a single table over the sites, and add noise."""
    sites, validation = _take_validation(datasets, settings, validation_fraction)
    if len(sites) == 1 and settings.site_column is None:
        sites = _spread(sites[0], settings)
    elif settings.sites not in (None, len(sites)) or settings.partition != "iid":
        raise InputError(
            f"The data already forms {len(sites)} sites, one for each file or each value of "
            "--site-column. Leave out --sites and --partition."
        )
    return Partition(tuple(add_noise(sites, settings)), validation)


def pool_sites(sites: Sequence[ClientDataset], name: str) -> ClientDataset:
    """All sites' rows as one site's, with training and test rows still apart."""
    train = pool([site.train for site in sites], name)
    test = pool([site.test for site in sites], name)
    return ClientDataset(name, sites[0].label, train, test, sum(site.unlabelled for site in sites))


def _split_by_column(datasets: Sequence[ClientDataset], site_column: str) -> list[ClientDataset]:
    if len(datasets) > 1:
        raise InputError("--site-column splits one table, but several were given.")
    whole = datasets[0]
    name = whole.train.require(site_column, "site column")
    column = whole.train.columns[name]
    if name == whole.label:
        raise InputError(f"{name!r} cannot be both the label and the site column.")
    if empty := int(column.missing.sum()):
        raise InputError(f"In {whole.train.source}, {empty} row(s) have no site in {name!r}.")
    names = distinct_names(names_in(column), category_key)
    if len(names) > MAX_SITES:
        raise InputError(f"The column {name!r} names more than {MAX_SITES:,} sites.")
    groups = group_rows(recode(column, names).values, len(names))
    train, test = whole.train.without([name]), whole.test.without([name])
    sites = [
        ClientDataset(site, whole.label, train.take(rows), test)
        for site, rows in zip(names, groups, strict=True)
    ]
    return [replace(sites[0], unlabelled=whole.unlabelled), *sites[1:]]


def _take_validation(
    datasets: Sequence[ClientDataset], settings: Settings, fraction: float
) -> tuple[list[ClientDataset], ClientDataset | None]:
    if not fraction:
        return list(datasets), None
    sites = []
    taken: list[Table] = []
    for index, site in enumerate(datasets):
        size = min(round(fraction * (len(site.train) + len(site.test))), len(site.train) // 2)
        chosen = stratified_sample(site, size, generator(settings.seed, "validation", index))
        sites.append(replace(site, train=site.train.take(~chosen)))
        taken.append(site.train.take(chosen))
    table = pool(taken, "the validation table")
    server = ClientDataset("server", sites[0].label, table, table.take(np.arange(0)))
    return sites, server if len(table) else None


def _spread(whole: ClientDataset, settings: Settings) -> list[ClientDataset]:
    rows = len(whole.train)
    count = settings.sites or min(DEFAULT_SITES, rows)
    if count > rows:
        raise InputError(f"{rows} training rows cannot be spread over {count} sites.")
    rng = generator(settings.seed, "partition")
    alpha = settings.dirichlet_alpha
    if alpha is None:
        train = iid(rows, count, rng)
    else:
        train = dirichlet(class_codes(whole), count, alpha, rng)
    test = iid(len(whole.test), count, rng)
    trains = on_all_cores(whole.train.take, train, rows * len(whole.train.columns))
    sites = [
        ClientDataset(name, whole.label, own, whole.test.take(test_rows))
        for name, own, test_rows in zip(site_names(count), trains, test, strict=True)
    ]
    return [replace(sites[0], unlabelled=whole.unlabelled), *sites[1:]]


def iid(rows: int, sites: int, rng: np.random.Generator) -> list[RowNumbers]:
    """Each site's row numbers, drawn at random into parts of nearly equal size."""
    return [np.sort(part) for part in np.array_split(rng.permutation(rows), sites)]


def dirichlet(
    classes: NDArray[np.integer], sites: int, alpha: float, rng: np.random.Generator
) -> list[RowNumbers]:
    """Spread each class in Dirichlet proportions. Every site gets at least one row."""
    owners = np.empty(len(classes), np.intp)
    for label in np.unique(classes):
        members = np.flatnonzero(classes == label)
        owners[members] = rng.choice(sites, len(members), p=rng.dirichlet([alpha] * sites))
    for empty in np.flatnonzero(np.bincount(owners, minlength=sites) == 0):
        owners[rng.choice(np.flatnonzero(owners == np.bincount(owners).argmax()))] = empty
    return group_rows(owners, sites)


def group_rows(owners: NDArray[np.integer], groups: int) -> list[RowNumbers]:
    """Turn each row's group, `(rows,)`, into each group's row numbers."""
    sizes = np.bincount(owners, minlength=groups)
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(sizes)[:-1])


def pool(tables: Sequence[Table], source: str) -> Table:
    """Stack tables that have the same columns, under the first one's names."""
    if len(tables) == 1:
        return tables[0]
    columns = {
        name: _stack([table.columns[table.require(name)] for table in tables])
        for name in tables[0].columns
    }
    return Table(source, columns)


def _stack(parts: Sequence[Column]) -> Column:
    kinds = {part.kind for part in parts if not part.missing.all()}
    if len(kinds) == 1 and "text" not in kinds:
        values = [np.where(part.missing, np.nan, part.values) for part in parts]
        order = common_order(part.date_order for part in parts)
        return Column(kinds.pop(), np.concatenate(values), date_order=order)
    positions: dict[str, int] = {}
    codes = []
    for text in map(Column.as_text, parts):
        renumbered = [positions.setdefault(name, len(positions)) for name in text.names]
        codes.append(np.array([*renumbered, -1], np.int32)[text.values])
    return Column("text", np.concatenate(codes), tuple(positions))
