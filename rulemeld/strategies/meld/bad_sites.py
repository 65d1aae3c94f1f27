"""Find the sites whose labels disagree with everyone else's.

Two accounts of each site are weighed: its labels follow the shared rules about as well as the good
sites' do, or not at all. A small or one-sided site can show neither, and so is left alone.
"""

from collections.abc import Mapping

import numpy as np

from rulemeld.protocol.scoring import SiteResult

_LEAST_SITES = 3
_LOG_ODDS_AGAINST = 4.0
_NATURAL_SPREAD = 0.25  # honest sites differ by about this share of their common informedness


def find_bad_sites(results: Mapping[str, SiteResult]) -> tuple[str, ...]:
    known = {
        s: r for s, r in results.items() if r.informedness is not None and r.informedness_error
    }
    if len(known) < _LEAST_SITES:
        return ()
    observed = np.array([result.informedness for result in known.values()], float)
    noise = np.array([result.informedness_error for result in known.values()], float) ** 2
    # Rules that give nearly one answer at a site cannot follow its labels, however good they are.
    # Noise times rows is how much the answers vary there, relative to the labels.
    variety = noise * [result.rows for result in known.values()]
    reach = np.minimum(variety / min(np.median(variety), 1), 1)
    # Start from the site that is most surely good: most of the sites may be bad.
    common = max(float(np.max(observed - np.sqrt(noise))), 0.0)
    is_bad = np.zeros(len(known), np.bool_)
    for _ in range(10):
        spread = noise + (_NATURAL_SPREAD * common * reach) ** 2
        misfit_if_good = np.minimum(observed - common * reach, 0) ** 2 / spread + np.log(spread)
        misfit_if_bad = np.maximum(observed, 0) ** 2 / noise + np.log(noise)
        # Once other sites are known to be bad, less evidence is needed for one more.
        needed = _LOG_ODDS_AGAINST / (1 + is_bad.sum() - is_bad)
        is_bad = (misfit_if_good - misfit_if_bad) / 2 > needed
        if is_bad.all() or not common:
            return ()
        common = max(float(np.average(observed[~is_bad], weights=1 / spread[~is_bad])), 0.0)
    return tuple(site for site, bad in zip(known, is_bad, strict=True) if bad)
