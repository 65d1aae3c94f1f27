"""Find the sites whose labels have nothing to do with their rows.

Two accounts of each site are weighed: its labels go with the shared rules more or less as the good
sites' do, or not at all. A small or one-sided site can show neither, and so is left alone.
"""

from collections.abc import Collection, Mapping

import numpy as np

from rulemeld.logic.association import STRENGTHS
from rulemeld.protocol.searching import LabelFit

_LEAST_SITES = 3
_ALIKE_SPREAD = 0.25  # of the logarithm of the strength, among honest sites with rows alike
_UNLIKE_SPREAD = 2.0  # and how much more at the greatest distance
_UNSEEN = 0.85  # rules do less well at a site that they were not fitted to
_FITTED = 0.1
_BAD_SHARES = np.linspace(0.05, 0.85, 9)
_NONE_BAD = 0.8  # how likely it is beforehand that all sites are honest


def chances_of_bad(fits: Mapping[str, LabelFit], set_aside: Collection[str]) -> dict[str, float]:
    """Each site's posterior probability. Neither the good sites' strength nor their share is known."""
    known = {site: fit for site, fit in fits.items() if any(fit.log_likelihoods)}
    if len(known) < _LEAST_SITES:
        return {}
    evidence = np.array([fit.log_likelihoods for fit in known.values()])  # (sites, strengths)
    distances = np.array([fit.distance for fit in known.values()])
    is_aside = np.array([site in set_aside for site in known])
    commons = np.log(STRENGTHS[STRENGTHS >= 0.7])
    centres = commons[:, np.newaxis] + np.log(_UNSEEN) * is_aside  # (commons, sites)
    spreads = _ALIKE_SPREAD + _UNLIKE_SPREAD * distances
    offsets = (np.log(STRENGTHS) - centres[..., np.newaxis]) / spreads[:, np.newaxis]
    priors = -(offsets**2) / 2 + np.log(np.gradient(np.log(STRENGTHS)))
    priors -= np.logaddexp.reduce(priors, axis=-1, keepdims=True)
    if_good = np.logaddexp.reduce(priors + evidence, axis=-1)
    # Rules fit even random labels a little, where they have seen them.
    fitted = np.logaddexp(0, np.logaddexp.reduce(evidence[:, :4], axis=1) - np.log(4)) - np.log(2)
    if_bad = np.where(is_aside, 0, fitted)
    shares = np.append(1e-300, _BAD_SHARES)[:, np.newaxis, np.newaxis]
    bad = np.log(shares) + if_bad
    either = np.logaddexp(bad, np.log1p(-shares) + if_good)  # (shares, commons, sites)
    beforehand = np.append(_NONE_BAD, np.full(len(_BAD_SHARES), (1 - _NONE_BAD) / len(_BAD_SHARES)))
    accounts = either.sum(axis=-1) + np.log(beforehand)[:, np.newaxis]
    weights = np.exp(accounts - np.logaddexp.reduce(accounts, axis=None))
    chances = (weights[..., np.newaxis] * np.exp(bad - either)).sum(axis=(0, 1))
    return dict(zip(known, chances.tolist(), strict=True))
