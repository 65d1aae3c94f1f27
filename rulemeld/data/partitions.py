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
    arrange,
    check_pairs,
    class_codes,
    hold_out,
    label_rows,
    pool,
    schema_of,
)
from rulemeld.data.image_folders import holds_images, image_paths
from rulemeld.data.noise import add_noise
from rulemeld.data.people import count_shared
from rulemeld.data.sources import DEFAULT, Source, is_built_in, load_table
from rulemeld.errors import InputError, listed, suggest
from rulemeld.logic.sampling import generator, is_drawn
from rulemeld.logic.schema import names_in, reconcile
from rulemeld.logic.spelling import distinct_names, twin_key
from rulemeld.logic.table import Style
from rulemeld.logic.vocabulary import Feature, FeatureKind, Vocabulary
from rulemeld.progress import log
from rulemeld.runtime.tuning import on_all_cores
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import FileMapping

DEFAULT_SITES = 10
MAX_SITES = 10_000
_TEST = "test-data"

RowNumbers = NDArray[np.intp]


@dataclass(frozen=True)
class Partition:
    """The sites' rows, and those of each that the paper gives the server to validate on."""

    sites: tuple[ClientDataset, ...]
    given_up: tuple[ClientDataset, ...] = ()

    def without(self, site: str) -> "Partition":
        """The same, without the rows that this site gave the server."""
        return replace(self, given_up=tuple(own for own in self.given_up if own.name != site))

    def validation(self, vocabulary: Vocabulary | None = None) -> ClientDataset | None:
        """The server's table, without the values that the vocabulary blanks."""
        if not any(len(own.train) for own in self.given_up):
            return None
        parts = [own.under(vocabulary) if vocabulary else own for own in self.given_up]
        return pool_sites(parts, "the validation table")


def name_sources(sources: Sequence[Source], stem: str = "site") -> dict[str, Source]:
    """Name each source after its file, or after its folder too where files share a name."""
    sources = sources or [DEFAULT]
    if not all(isinstance(source, str | Path) for source in sources):
        return dict(zip(site_names(len(sources), stem), sources, strict=True))
    paths = [Path(str(source)).absolute() for source in sources]
    for names in ([p.stem for p in paths], [f"{p.parent.name}/{p.name}" for p in paths], paths):
        if len(set(names)) == len(paths):
            return dict(zip(map(str, names), sources, strict=True))
    raise InputError(f"{max(paths, key=paths.count)} is given twice.")


def site_names(count: int, stem: str = "site") -> list[str]:
    """`site-01` to `site-10`, padded so that they sort in order."""
    return [f"{stem}-{number:0{len(str(count))}}" for number in range(1, count + 1)]


def load_datasets(
    sources: Mapping[str, Source],
    settings: Settings,
    test_data: "Source | None" = None,
    *,
    is_new_run: bool = True,
) -> list[ClientDataset]:
    """Read and check the data, and set the test rows aside. A stored run keeps those it had."""
    test_data = settings.test_data if test_data is None else test_data
    if is_new_run and any(_is_same(test_data, source) for source in sources.values()):
        raise InputError(
            "The test data is the training data. To score the training rows, leave it out and "
            "give a test-fraction of 0."
        )
    mappings = mappings_for(sources, test_data, settings)
    tables = {
        name: load_table(source, settings, mapping=mappings.get(name))
        for name, source in sorted(sources.items())
    }
    for name in settings.drop:
        if not any(table.find(name) for table in tables.values()):
            next(iter(tables.values())).require(name, "column to drop named")
    datasets = [label_rows(name, table, settings) for name, table in tables.items()]
    on_images = holds_images(datasets[0].train)
    built_in = any(isinstance(source, str) and is_built_in(source) for source in sources.values())
    if settings.label is None and not built_in and not on_images:
        log.info("Predicting the last column, %r. Choose another with --label.", datasets[0].label)
    if settings.site_column is not None:
        datasets = split_by_column(datasets, settings.site_column)
    prepare = hold_out if test_data is None else arrange
    datasets = [prepare(site, settings) for site in datasets]
    schema = reconcile({site.name: schema_of(site) for site in datasets})
    if not on_images:
        _warn_of_lone_classes(datasets, schema.classes)
    if test_data is None:
        return datasets
    for site in datasets:
        check_pairs(site.train, settings)
    # A test file may be too short to show that `1.10` is a code, or that 45000 is a date.
    kinds: dict[str, FeatureKind] = {"date": "date", "text": "category", "number": "number"}
    known = [
        Feature(name, kinds[kind], has_missing=True).styled(schema.styles.get(name, Style()))
        for name, kind in schema.columns
        if kind in kinds
    ]
    expected = [*datasets[0].train.columns]
    table = load_table(test_data, settings, expected, known, mappings.get(_TEST))
    group = settings.group and table.find(settings.group)
    for_test = settings.model_copy(update={"label": schema.label, "group": group})
    tested = arrange(label_rows(_TEST, table, for_test), for_test)
    test = tested.train
    class_positions(test, schema.label, schema.classes)
    if on_images:
        image_paths(test)  # Test images need no concept labels.
    else:
        for name, _ in schema.columns:
            if all(site.train.find(name) for site in datasets):
                table.require(name)
    if is_new_run:
        _refuse_training_rows(datasets, tested)
    parts = iid(tested.people(test), len(datasets), generator(settings.seed, "test data"))
    return [
        replace(site, test=test.take(rows), own_test=False)
        for site, rows in zip(datasets, parts, strict=True)
    ]


def _is_same(one: "Source | None", other: Source) -> bool:
    if isinstance(one, str | Path) and isinstance(other, str | Path):
        return Path(one).resolve() == Path(other).resolve()
    return one is other


def _refuse_training_rows(sites: Sequence[ClientDataset], tested: ClientDataset) -> None:
    """Test data that holds the training rows, or their people, would flatter the rules."""
    test, group = tested.train, tested.group
    for site in sites:
        if group and group == site.group and np.isin(test.keys, site.train.keys).any():
            raise InputError(
                f"{test.source} and {site.train.source} share values of {group!r}, so some people "
                "would be trained and tested on. Remove them from one, or if they are other "
                "people, number them apart."
            )
    if shared := count_shared(pool([site.train for site in sites], ""), test, tested.label):
        raise InputError(f"{test.source} holds {shared:,} of the training rows. Remove them.")


def _warn_of_lone_classes(sites: Sequence[ClientDataset], classes: Sequence[str]) -> None:
    """A class with one row is mostly a slip, or a row that is no data."""
    tables = [(table, site.label) for site in sites for table in (site.train, site.test)]
    counts = np.bincount(np.concatenate([class_positions(*own, classes) for own in tables]))
    if lone := [name for name, rows in zip(classes, counts, strict=False) if rows == 1]:
        log.warning("Only a single row has the class %s. Check that it is one.", listed(lone))


def mappings_for(
    sources: Mapping[str, Source], test_data: "Source | None", settings: Settings
) -> dict[str, FileMapping]:
    """A mapping is given for a site's name or a file's. Without either it is for every file."""
    tables = {**sources, **({} if test_data is None else {_TEST: test_data})}
    names = {name: name for name in tables}
    for name, source in tables.items():
        if isinstance(source, str | Path):
            path = Path(source)
            names = dict.fromkeys([path.stem, path.name, str(path.absolute())], name) | names
    found = dict.fromkeys(tables, settings.mappings[""]) if "" in settings.mappings else {}
    for given, mapping in settings.mappings.items():
        if site := names.get(given, names.get(str(Path(given).absolute()))):
            found[site] = mapping
        elif given:
            raise InputError(
                f"A mapping is for {given!r}, but no file is. {suggest(given, tables)}"
            )
    return found


def partition(
    datasets: Sequence[ClientDataset], settings: Settings, validation_fraction: float
) -> Partition:
    """Take the server's validation rows, spread a single table over the sites, and add noise."""
    sites, given_up = _take_validation(datasets, settings, validation_fraction)
    if len(sites) == 1 and settings.site_column is None:
        sites = _spread(sites[0], settings)
    elif settings.sites not in (None, len(sites)) or settings.partition != "iid":
        raise InputError(
            f"The data already forms {len(sites)} sites, one for each file or each value of "
            "--site-column. Leave out --sites and --partition."
        )
    return Partition(tuple(add_noise(sites, settings)), tuple(given_up))


def pool_sites(sites: Sequence[ClientDataset], name: str) -> ClientDataset:
    """All sites' rows as one site's, with training and test rows still apart."""
    train = pool([site.train for site in sites], name)
    test = pool([site.test for site in sites], name)
    return ClientDataset(
        name,
        sites[0].label,
        train,
        test,
        sum(site.unlabelled for site in sites),
        group=next((site.group for site in sites if site.group), None),
        copies=max(site.copies for site in sites),
    )


def split_by_column(datasets: Sequence[ClientDataset], site_column: str) -> list[ClientDataset]:
    """Make one table a site for each value of a column."""
    if len(datasets) > 1:
        raise InputError("--site-column splits one table, but several were given.")
    whole = datasets[0]
    name = whole.train.require(site_column, "site column")
    column = whole.train.columns[name]
    if name == whole.label:
        raise InputError(f"{name!r} cannot be both the label and the site column.")
    if empty := int(column.missing.sum()):
        raise InputError(f"In {whole.train.source}, {empty} row(s) have no site in {name!r}.")
    names = distinct_names(names_in(column), twin_key(names_in(column)))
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
) -> tuple[list[ClientDataset], list[ClientDataset]]:
    if not fraction:
        return list(datasets), []
    sites, given_up = [], []
    for site in datasets:
        share = min(fraction / (1 - settings.test_fraction * site.own_test), 0.5)
        chosen = is_drawn(site.train.keys, share, "validation")
        chosen &= not chosen.all()
        sites.append(replace(site, train=site.train.take(~chosen)))
        given_up.append(
            replace(site, train=site.train.take(chosen), test=site.train.take(np.arange(0)))
        )
    return sites, given_up


def _spread(whole: ClientDataset, settings: Settings) -> list[ClientDataset]:
    """A person's rows go to one site."""
    rows, people = len(whole.train), whole.people(whole.train)
    most = int(people.max()) + 1
    count = settings.sites or min(DEFAULT_SITES, most)
    if count > most:
        what = "training rows" if most == rows else "people's training rows"
        raise InputError(f"{most} {what} cannot be spread over {count} sites.")
    rng = generator(settings.seed, "partition")
    alpha = settings.dirichlet_alpha
    if alpha is None:
        train = iid(people, count, rng)
    else:
        train = dirichlet(people, class_codes(whole), count, alpha, rng)
    test = iid(whole.people(whole.test), count, rng)
    trains = on_all_cores(whole.train.take, train, rows * len(whole.train.columns))
    sites = [
        replace(whole, name=name, train=own, test=whole.test.take(test_rows), unlabelled=0)
        for name, own, test_rows in zip(site_names(count), trains, test, strict=True)
    ]
    return [replace(sites[0], unlabelled=whole.unlabelled), *sites[1:]]


def iid(people: RowNumbers, sites: int, rng: np.random.Generator) -> list[RowNumbers]:
    """Each site's row numbers: people, who are numbered by row, drawn into nearly equal parts."""
    return group_rows(rng.permutation(people.max(initial=0) + 1)[people] % sites, sites)


def dirichlet(
    people: RowNumbers,
    classes: NDArray[np.integer],
    sites: int,
    alpha: float,
    rng: np.random.Generator,
) -> list[RowNumbers]:
    """Spread each class in Dirichlet proportions. Every site gets at least one person."""
    classes = classes[np.unique(people, return_index=True)[1]]
    owners = np.empty(len(classes), np.intp)
    for label in np.unique(classes):
        members = np.flatnonzero(classes == label)
        owners[members] = rng.choice(sites, len(members), p=rng.dirichlet([alpha] * sites))
    for empty in np.flatnonzero(np.bincount(owners, minlength=sites) == 0):
        owners[rng.choice(np.flatnonzero(owners == np.bincount(owners).argmax()))] = empty
    return group_rows(owners[people], sites)


def group_rows(owners: NDArray[np.integer], groups: int) -> list[RowNumbers]:
    """Turn each row's group, `(rows,)`, into each group's row numbers."""
    sizes = np.bincount(owners, minlength=groups)
    return np.split(np.argsort(owners.astype(np.uint16), kind="stable"), np.cumsum(sizes)[:-1])
