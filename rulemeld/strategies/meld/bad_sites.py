"""Find the sites whose labels have nothing to do with their rows.

Two accounts of each site are weighed: its labels go with the shared rules more or less as the good
sites' do, or not at all. A small or one-sided site can show neither, and so is left alone.
"""

from collections.abc import Collection, Mapping, Sequence
from math import comb, log
from typing import Any

import numpy as np

from rulemeld.logic.association import STRENGTHS, smoothed_shares
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import Query, SumQuery
from rulemeld.protocol.scoring import CountMatches
from rulemeld.protocol.searching import CheckLabels, LabelFit
from rulemeld.strategies.meld.chance import Chance

_LEAST_SITES = 3
_ALIKE_SPREAD = 0.25  # of the logarithm of the strength, among honest sites with rows alike
_UNLIKE_SPREAD = 2.0  # and how much more at the greatest distance
_UNSEEN = 0.85  # rules do less well at a site that they were not fitted to
_FITTED = 4  # strengths, the weakest, that rules reach on random labels which they have seen
_BAD_SHARES = np.linspace(0.05, 0.85, 9)
_SUSPECTED = 0.25  # the probability of being bad at which the search goes on without a site for now
_CONVICTED = 0.7
_NONE_BAD = 0.8  # how likely it is beforehand that all sites are honest
# Bad sites blur the rules that would show them, so weak rules call for bolder suspicion.
_NONE_BAD_IF_BLURRED = 0.01
_CLEARLY = 12  # in log-likelihood above chance


class SiteChecks:
    """Which sites are set aside, and what is asked to decide that.

    A check takes two exchanges: one sums the rules' counts, and the next gives them to the sites.
    """

    def __init__(
        self,
        federation: Federation,
        set_aside: tuple[str, ...],
        enabled: bool,
        absent: Collection[str],
    ) -> None:
        self.set_aside = self._at_first = set_aside
        self._sites, self._absent = len(federation.site_rows) - len(absent), absent
        self.enabled = enabled and self._sites >= _LEAST_SITES
        self._most = self._sites - federation.fewest_in_a_sum
        self._fits: tuple[Mapping[str, LabelFit], tuple[str, ...]] | None = None
        self._is_blurred = False
        self._check: CheckLabels | None = None
        self._checked: tuple[RuleList, tuple[str, ...]] | None = None

    @property
    def breadth(self) -> float:
        """The logarithm of the number of ways to set so many sites aside: one may suit any rule."""
        chosen = len(set(self.set_aside) - set(self._at_first))
        return log(self._sites * comb(self._sites, chosen)) if chosen else 0

    def ask(self, rules: RuleList) -> tuple[list[SumQuery], list[Query]]:
        """What to add to the next exchange: sum queries, and queries for each site."""
        if not self.enabled:
            return [], []
        is_new = rules.rules and self._checked != (rules, self.set_aside)
        self._checked = rules, self.set_aside
        summed: list[SumQuery] = [CountMatches(ordered=rules.clauses)] if is_new else []
        return summed, [self._check] if self._check else []

    def learn(
        self, rules: RuleList, totals: Sequence[Counts], each: Sequence[Any], chance: Chance
    ) -> None:
        """Take the answers to that."""
        for fits in each:
            present = {site: fit for site, fit in fits.items() if site not in self._absent}
            self._fits = present, self.set_aside
        self._check = None
        for matches in totals:
            self._is_blurred = not chance.is_beaten(rules.rules, matches, by=_CLEARLY)
            self._check = CheckLabels(rules=rules, arrays={"shares": smoothed_shares(matches)})

    def judge(self, *, for_good: bool) -> bool:
        """Decide anew which sites are set aside, and return whether that has changed."""
        before, bar = self.set_aside, _CONVICTED if for_good else _SUSPECTED
        is_bold = not for_good and (self._is_blurred or before)
        none_bad = _NONE_BAD_IF_BLURRED if is_bold else _NONE_BAD
        if self.enabled and self._fits:
            chances = chances_of_bad(*self._fits, none_bad)
            worst = sorted(chances, key=chances.__getitem__, reverse=True)[: self._most]
            self.set_aside = tuple(sorted(site for site in worst if chances[site] > bar))
        if self.set_aside != before:
            self._check = None  # its counts are of other sites
        self.enabled &= not for_good
        return self.set_aside != before

    def acquit(self) -> None:
        """Take back what the search has decided: rules that say nothing accuse nobody."""
        self.set_aside = self._at_first


def chances_of_bad(
    fits: Mapping[str, LabelFit], set_aside: Collection[str], none_bad: float
) -> dict[str, float]:
    """Each site's posterior, over all strengths of the good sites and shares of the bad ones."""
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
    fitted = np.logaddexp.reduce(evidence[:, :_FITTED], axis=1) - np.log(_FITTED)
    if_bad = np.where(is_aside, 0, fitted)
    shares = np.append(1e-300, _BAD_SHARES)[:, np.newaxis, np.newaxis]
    bad = np.log(shares) + if_bad
    either = np.logaddexp(bad, np.log1p(-shares) + if_good)  # (shares, commons, sites)
    beforehand = np.append(none_bad, np.full(len(_BAD_SHARES), (1 - none_bad) / len(_BAD_SHARES)))
    accounts = either.sum(axis=-1) + np.log(beforehand)[:, np.newaxis]
    weights = np.exp(accounts - np.logaddexp.reduce(accounts, axis=None))
    chances = (weights[..., np.newaxis] * np.exp(bad - either)).sum(axis=(0, 1))
    return dict(zip(known, chances.tolist(), strict=True))
