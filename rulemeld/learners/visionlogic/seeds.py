"""Where thresholds start (VisionLogic, sections 3.1 and C.2).

T_j^(0) = Quantile_0.8 {z_j(x) : j is among the three largest contributors on x}

Quantiles do not add over sites, so the server reads them from summed histograms. Beside the paper's
seeds stand balanced ones, and a *budget* for the predicates that are true of an average image.
"""

from dataclasses import dataclass, replace

import numpy as np

from rulemeld.learners.visionlogic.head import Head, Moments, blocks
from rulemeld.logic.metrics import Counts
from rulemeld.vision.predicates import Floats, Indices, Predicates

INFLUENTIAL_RANK = 3  # the paper's k
BINS = 64  # which keeps a quantile within 3% of the exact one
_REACH = 4.5  # the outermost edges lie sinh(4.5) = 45 standard deviations from the mean


@dataclass(frozen=True, eq=False)
class ChannelBins:
    """Each channel's bins: even near its mean, logarithmic in both tails. All are (channels,)."""

    mean: Floats
    deviation: Floats
    start: Floats

    @classmethod
    def of(cls, moments: Moments) -> "ChannelBins":
        """Lay the bins out. Where no activation is negative, they start at zero."""
        zero = np.arcsinh(-moments.mean / moments.deviation)
        start = np.full_like(zero, -_REACH) if moments.signed else np.maximum(zero, -_REACH)
        return cls(moments.mean, moments.deviation, start)

    def position(self, values: Floats, channels: Indices | slice = slice(None)) -> Floats:
        """Return where values lie, from 0 to BINS."""
        spread = np.arcsinh((values - self.mean[channels]) / self.deviation[channels])
        start = self.start[channels]
        return np.clip((spread - start) / (_REACH - start) * BINS, 0, BINS - 1e-9)

    def value(self, positions: Floats, channels: Indices) -> Floats:
        """Undo `position`."""
        start = self.start[channels]
        spread = start + positions / BINS * (_REACH - start)
        return self.mean[channels] + self.deviation[channels] * np.sinh(spread)


def count_activations(bins: ChannelBins, features: Floats, contributors: Indices) -> Counts:
    """Return (3, channels, BINS): histograms of all images, then of those for which the channel is
    among the `contributors`, (images, k), with a positive activation, and with a negative one.
    """
    channels = features.shape[1]
    total = np.zeros((3, channels * BINS), np.int64)
    for block in blocks(len(features)):
        slots = bins.position(features[block]).astype(np.intp) + np.arange(channels) * BINS
        top = np.take_along_axis(slots, contributors[block], axis=1)
        values = np.take_along_axis(features[block], contributors[block], axis=1)
        for line, chosen in zip(total, (slots, top[values > 0], top[values < 0]), strict=True):
            line += np.bincount(chosen.ravel(), minlength=len(line))
    return total.reshape(3, channels, BINS)


@dataclass(frozen=True, eq=False)
class ChannelHistograms:
    """Summed counts as (channels, BINS). Within a bin, images are taken to lie evenly."""

    bins: ChannelBins
    counts: Counts

    def quantile(self, channels: Indices, fractions: Floats) -> Floats:
        """Return, for each of `channels`, the value below which its fraction of the images lie."""
        counts, rows = self.counts[channels], np.arange(len(channels))
        reached = counts.cumsum(axis=1)
        wanted = np.clip(fractions, 1e-9, 1) * reached[:, -1]
        found = (reached < wanted[:, None]).sum(axis=1)
        within = 1 - (reached[rows, found] - wanted) / np.maximum(counts[rows, found], 1)
        return self.bins.value(found + within, channels)

    def expected_active(self, predicates: Predicates) -> float:
        """Estimate the predicates true of an average image, without asking the sites."""
        counts = self.counts[predicates.channels]
        positions = self.bins.position(predicates.thresholds, predicates.channels)
        covered = np.clip(positions[:, None] - np.arange(BINS), 0, 1)
        below = (counts * covered).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        return float(np.where(predicates.signs > 0, 1 - below, below).sum())

    def tighten(self, predicates: Predicates, budget: float) -> Predicates:
        """Tighten all thresholds alike, in standard deviations, until the budget holds."""
        if self.expected_active(predicates) <= budget:
            return predicates
        step = predicates.signs * self.bins.deviation[predicates.channels]
        low, high = 0.0, 64.0  # Beyond the outermost edge, nothing is true.
        for _ in range(20):
            middle = (low + high) / 2
            tighter = replace(predicates, thresholds=predicates.thresholds + middle * step)
            if self.expected_active(tighter) <= budget:
                high = middle
            else:
                low = middle
        return replace(predicates, thresholds=predicates.thresholds + high * step)


def quantile_seeds(bins: ChannelBins, influential: Counts, quantile: float) -> Predicates:
    """The paper's seeds: a quantile of each branch's strength on the images that it influences.

    `influential` is (2, channels, BINS): histograms of the positive and the negative branches.
    """
    channels, branches = np.nonzero(influential.sum(axis=2).T)
    thresholds = np.empty(len(channels))
    for branch, fraction in enumerate((quantile, 1 - quantile)):
        chosen = channels[branches == branch]
        histograms = ChannelHistograms(bins, influential[branch])
        thresholds[branches == branch] = histograms.quantile(chosen, np.full(len(chosen), fraction))
    return Predicates(channels, 1 - 2 * branches, thresholds)


def balanced_seeds(
    head: Head, moments: Moments, histograms: ChannelHistograms, per_class: int, budget: float
) -> Predicates:
    """Give each class the channels that most widen its lead, and share the budget among them.

    The paper's seeds spend most of a small budget on a few strong channels. Here each class's
    predicates fire equally often, in proportion to the class's fraction of the images.
    """
    offsets = moments.class_means - moments.mean
    leads = offsets * (head.weight - head.weight.mean(axis=0))
    if not moments.signed:
        leads = np.where(offsets > 0, leads, 0)
    rates = np.zeros((offsets.shape[1], 2))
    for label, images in enumerate(moments.images):
        best = np.argsort(-leads[label], kind="stable")[:per_class]
        best = best[leads[label, best] > 0]
        rate = images / moments.images.sum() * budget / per_class
        rates[best, (offsets[label, best] < 0).astype(np.intp)] += rate
    channels, branches = np.nonzero(rates)
    firing = np.minimum(rates[channels, branches], 0.95)
    thresholds = histograms.quantile(channels, np.where(branches, firing, 1 - firing))
    return Predicates(channels, 1 - 2 * branches, thresholds)
