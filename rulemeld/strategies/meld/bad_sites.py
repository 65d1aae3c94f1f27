"""Find the sites whose labels disagree with everyone else's.

Two accounts of each site are weighed: its labels follow the shared rules about as well as the good
sites' do, or not at all. A small or one-sided site can show neither, and so is left alone.
"""

from collections.abc import Collection, Mapping

import numpy as np

from rulemeld.protocol.scoring import SiteResult

_LEAST_SITES = 3
_NATURAL_SPREAD = 0.2  # honest sites differ by about this share of their common informedness
_IMAGINARY_BAD_SITES = 0.15
_LEAST_LOG_ODDS = 0.5


def find_bad_sites(
    results: Mapping[str, SiteResult], set_aside: Collection[str], optimism: float
) -> tuple[str, ...]:
    """Rules fit even random labels a little: by `optimism` standard errors, unless `set_aside`."""
    known = {
        s: r for s, r in results.items() if r.informedness is not None and r.informedness_error
    }
    if len(known) < _LEAST_SITES:
        return ()
    observed = np.array([result.informedness for result in known.values()], float)
    error = np.array([result.informedness_error for result in known.values()], float)
    if np.sum((observed / error) ** 2) < len(known) + 4 * np.sqrt(2 * len(known)):
        return ()  # the rules say no more than chance anywhere, so no site can stand out
    # Rules that give nearly one answer at a site cannot follow its labels, however good they are.
    # Squared error times rows is how much the answers vary there, relative to the labels.
    variety = error**2 * [result.rows for result in known.values()]
    reach = np.minimum(variety / min(np.median(variety), 1), 1)
    by_fitting = optimism * np.array([site not in set_aside for site in known])
    misfit_if_bad = np.maximum(observed / error - by_fitting, 0) ** 2 + np.log(error**2)

    # Start from the site that is most surely good: most of the sites may be bad.
    common = float(np.max(observed - error))
    belief = np.full(len(known), 0.5)
    for _ in range(30):
        if common <= 0:
            return ()
        spread = error**2 + (_NATURAL_SPREAD * common * reach) ** 2
        misfit_if_good = np.minimum(observed - common * reach, 0) ** 2 / spread + np.log(spread)
        evidence = (misfit_if_good - misfit_if_bad) / 2
        # The more of the other sites are bad, the less evidence is needed for one more.
        others = belief.sum() - belief
        log_odds = evidence + np.log((others + _IMAGINARY_BAD_SITES) / (len(known) - others))
        belief = 1 / (1 + np.exp(-log_odds.clip(-30, 30)))
        common = float(np.average(observed, weights=(1 - belief) / spread))
    is_bad = (log_odds > 0) & (evidence > _LEAST_LOG_ODDS)
    return () if is_bad.all() else tuple(s for s, bad in zip(known, is_bad, strict=True) if bad)
