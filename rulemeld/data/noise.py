"""Spoil the training rows of some simulated sites. Test and validation rows stay clean."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rulemeld.data.conform import recode
from rulemeld.data.datasets import ClientDataset
from rulemeld.data.image_folders import IMAGE, holds_images
from rulemeld.errors import InputError, suggest
from rulemeld.logic.sampling import generator
from rulemeld.logic.schema import names_in
from rulemeld.logic.spelling import distinct_names, key_for
from rulemeld.logic.table import Column
from rulemeld.progress import log
from rulemeld.settings.run import Settings


def add_noise(sites: Sequence[ClientDataset], settings: Settings) -> list[ClientDataset]:
    """For a seed, the noisy sites at a smaller fraction are among those at a larger one."""
    sites = list(sites)
    order = generator(settings.seed, "noisy sites").permutation(len(sites))
    noisy = sorted(order[: round(settings.noisy_sites * len(sites))])
    flips = _flips(sites, settings.flips) if settings.noise == "class-flip" else {}
    if settings.noisy_sites and not noisy:
        raise InputError(
            f"No site would get noise: {settings.noisy_sites:g} of {len(sites)} rounds to 0. "
            "Raise noisy-sites or the number of sites."
        )
    if settings.flips and not flips:
        raise InputError("The setting 'flips' needs noise to be class-flip.")
    for index in noisy:
        site, level = sites[index], settings.noise_level
        rng, labels = generator(settings.seed, "noise", site.name), site.train.columns[site.label]
        log.info("Adding noise (%s) at %s.", settings.noise, site.name)
        if settings.noise == "shuffle":
            spoiled = {site.label: _shuffle(labels, level, rng)}
        elif settings.noise == "class-flip":
            spoiled = {site.label: _flip_classes(labels, flips, level, rng)}
        else:
            spoiled = {n: _flip_cells(site.train.columns[n], level, rng) for n in _concepts(site)}
        train = replace(site.train, columns={**site.train.columns, **spoiled})
        sites[index] = replace(site, train=train, is_noisy=True)
    left = [recode(s.train.columns[s.label], tuple(flips)).values for s in sites if flips]
    for position, name in enumerate(flips):
        if not any(position in codes for codes in left):
            raise InputError(
                f"The flips leave no row of {name!r}. Lower noise-level or noisy-sites."
            )
    return sites


def _chosen(column: Column, level: float, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(column.values), round(level * len(column.values)), replace=False)


def _shuffle(labels: Column, level: float, rng: np.random.Generator) -> Column:
    """LR-XFL's noise: the chosen rows swap their labels at random."""
    order, chosen = np.arange(len(labels.values)), _chosen(labels, level, rng)
    order[np.sort(chosen)] = chosen
    return labels.take(order)


def _flips(sites: Sequence[ClientDataset], given: Mapping[str, str]) -> dict[str, str]:
    """Return what each class becomes. If that is not given, each becomes the next."""
    names = sorted({name for site in sites for name in names_in(site.train.columns[site.label])})
    key = key_for(names)
    classes = list(distinct_names(names, key))
    if not given:
        return dict(zip(classes, [*classes[1:], classes[0]], strict=True))
    by_key = {key(name): name for name in classes}
    for name in (*given, *given.values()):
        if key(name) not in by_key:
            raise InputError(
                f"The setting 'flips' names a class {name!r}. {suggest(name, classes)}"
            )
    flipped = {by_key[key(old)]: by_key[key(new)] for old, new in given.items()}
    return {name: flipped.get(name, name) for name in classes}


def _flip_classes(
    labels: Column, flips: Mapping[str, str], level: float, rng: np.random.Generator
) -> Column:
    classes = tuple(flips)
    codes, chosen = recode(labels, classes).values, _chosen(labels, level, rng)
    codes[chosen] = np.array([classes.index(new) for new in flips.values()])[codes[chosen]]
    return Column("text", codes, classes)


def _concepts(site: ClientDataset) -> list[str]:
    kept = {site.label, IMAGE} if holds_images(site.train) else {site.label}
    if not (names := sorted(site.train.columns.keys() - kept)):
        raise InputError(f"{site.train.source} has no concepts to flip. Choose another noise.")
    return names


def _flip_cells(column: Column, level: float, rng: np.random.Generator) -> Column:
    """Give the chosen cells their opposite. Missing ones stay missing."""
    chosen, values = _chosen(column, level, rng), column.values.copy()
    chosen = chosen[~column.missing[chosen]]
    held = np.unique(values[~column.missing])
    if not len(chosen):
        return column
    if column.kind == "number" and held[0] >= 0 and held[-1] <= 1:
        values[chosen] = 1 - values[chosen]
    elif column.kind == "text":
        others = np.arange(len(column.names)) if len(column.names) == 2 else held
        steps = rng.integers(1, max(len(others), 2), len(chosen))
        values[chosen] = others[(others.searchsorted(values[chosen]) + steps) % len(others)]
    else:
        values[chosen] = held[::-1][held.searchsorted(values[chosen])]
    return replace(column, values=values)
