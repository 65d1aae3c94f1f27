"""The mechanism: a site's counts with its share of the noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.data.declared import declared_rows
from rulemeld.learners.base import Site
from rulemeld.logic.sampling import generator
from rulemeld.protocol.noisy import CountNoisily


def noisy_counts(site: Site, query: CountNoisily, *, is_simulated: bool) -> NDArray[np.int64]:
    """Only a simulation's noise follows from the seed, which the server knows."""
    unit, scale = query.noise
    counts = unit * query.count(declared_rows(site.table(query.part), site.config.agreed))
    if is_simulated:
        rng = generator(site.config.settings.seed, "noise", site.data.name, query.model_dump_json())
        return counts + seeded_noise(scale, len(counts), rng)
    return counts + exact_noise(scale, len(counts))


def exact_noise(scale: float, size: int) -> NDArray[np.int64]:
    """Discrete Gaussians from OpenDP's exact sampler, which uses the system's randomness."""
    import opendp.prelude as dp  # slow to import

    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="i64")
    return np.array(dp.m.make_gaussian(*space, scale)([0] * size), np.int64)


def seeded_noise(scale: float, size: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The same distribution in floating point, by rejection from a discrete Laplace."""
    kept: Any = np.empty(0, np.int64)
    while len(kept) < size:
        drawn = np.subtract(*rng.geometric(-np.expm1(-1 / scale), (2, 2 * size)))
        is_kept = rng.random(2 * size) < np.exp(-((abs(drawn) / scale - 1) ** 2) / 2)
        kept = np.append(kept, drawn[is_kept])
    return kept[:size]
