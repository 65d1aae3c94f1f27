"""Find the sites whose labels disagree with everyone else's.

A site is suspect if its labels follow the shared rules far less than the other sites' do. The test
allows for how little a small or one-sided site can show, so that such a site is left alone.
"""

from collections.abc import Mapping

import numpy as np

from rulemeld.protocol.scoring import SiteResult

_LEAST_SITES = 3
_LOG_ODDS_AGAINST = 4.0
_NATURAL_SPREAD = 0.12  # honest sites differ by about this share of the common informedness


def find_bad_sites(results: Mapping[str, SiteResult]) -> tuple[str, ...]:
    """Weigh two accounts of each site: it follows the rules as good sites do, or not at all."""
    known = {
        s: r for s, r in results.items() if r.informedness is not None and r.informedness_error
    }
    if len(known) < _LEAST_SITES:
        return ()
    observed = np.array([result.informedness for result in known.values()], float)
    variance = np.array([result.informedness_error for result in known.values()], float) ** 2
    # Start from the site that is most surely good: most of the sites may be bad.
    common = max(float(np.max(observed - np.sqrt(variance))), 0.0)
    log_odds_against = _LOG_ODDS_AGAINST
    for _ in range(10):
        spread = variance + (_NATURAL_SPREAD * common) ** 2
        evidence = common * (common - 2 * observed) / (2 * spread)
        is_bad = evidence > log_odds_against
        if is_bad.all():
            return ()
        # Once several sites are known to be bad, less evidence is needed for one more.
        log_odds_against = _LOG_ODDS_AGAINST / max(is_bad.sum(), 1)
        weights = (evidence < log_odds_against) / spread
        common = max(float(weights @ observed / max(weights.sum(), 1e-12)), 0.0)
    return tuple(site for site, bad in zip(known, is_bad, strict=True) if bad)
