"""Moments and histograms of the channels. Sites count; the server reads the sums.

Each image is rounded before anything is added, so the sums do not depend on who holds it.
"""

from dataclasses import dataclass

import numpy as np

from rulemeld.logic.metrics import Counts
from rulemeld.vision.counting import ONE, Floats, Indices, blocks, fixed, sum_by_class

BINS = 64
_REACH = 4.5  # the outermost edges lie sinh(4.5) = 45 standard deviations from the mean


def count_moments(features: Floats, labels: Indices, classes: int) -> Counts:
    """One line per class of sums, ending in its count of images; then one line of squares,
    ending in the count of negative activations."""
    total = np.zeros((classes + 1, features.shape[1] + 1), np.int64)
    for block in blocks(len(labels)):
        values = features[block].astype(np.float64)
        total[:-1, :-1] += sum_by_class(fixed(values), labels[block], classes)
        total[-1, :-1] += fixed(values**2).sum(axis=0)
        total[-1, -1] += (values < 0).sum()
    total[:-1, -1] = np.bincount(labels, minlength=classes)
    return total


@dataclass(frozen=True, eq=False)
class Moments:
    images: Counts
    class_means: Floats
    mean: Floats
    deviation: Floats
    signed: bool

    @classmethod
    def of(cls, total: Counts) -> "Moments":
        images, sums = total[:-1, -1], total[:-1, :-1] / ONE
        count = max(images.sum(), 1)
        mean = sums.sum(axis=0) / count
        variance = np.maximum(total[-1, :-1] / ONE / count - mean**2, 1 / ONE)
        class_means = np.where(images[:, None] > 0, sums / np.maximum(images, 1)[:, None], mean)
        return cls(images, class_means, mean, np.sqrt(variance), bool(total[-1, -1]))


@dataclass(frozen=True, eq=False)
class Grid:
    """Each channel's bins: even near its mean, and logarithmic in both tails."""

    mean: Floats
    deviation: Floats
    start: Floats

    @classmethod
    def of(cls, moments: Moments) -> "Grid":
        zero = np.arcsinh(-moments.mean / moments.deviation)
        start = np.full_like(zero, -_REACH) if moments.signed else np.maximum(zero, -_REACH)
        return cls(moments.mean, moments.deviation, start)

    def position(self, values: Floats, channels: Indices | slice = slice(None)) -> Floats:
        """Return where values lie, from 0 to BINS."""
        spread = np.arcsinh((values - self.mean[channels]) / self.deviation[channels])
        start = self.start[channels]
        return np.clip((spread - start) / (_REACH - start) * BINS, 0, BINS - 1e-9)

    def value(self, positions: Floats, channels: Indices) -> Floats:
        start = self.start[channels]
        spread = start + positions / BINS * (_REACH - start)
        return self.mean[channels] + self.deviation[channels] * np.sinh(spread)


def count_activations(grid: Grid, features: Floats, contributors: Indices) -> Counts:
    """Three histograms a channel: of all images, then of those for which the channel is among the
    `contributors` with a positive activation, and with a negative one."""
    channels = features.shape[1]
    total = np.zeros((3, channels * BINS), np.int64)
    for block in blocks(len(features)):
        cells = grid.position(features[block]).astype(np.intp) + np.arange(channels) * BINS
        top = np.take_along_axis(cells, contributors[block], axis=1)
        values = np.take_along_axis(features[block], contributors[block], axis=1)
        for line, chosen in zip(total, (cells, top[values > 0], top[values < 0]), strict=True):
            line += np.bincount(chosen.ravel(), minlength=len(line))
    return total.reshape(3, channels, BINS)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Summed counts as (channels, BINS). Within a bin, images are taken to lie evenly."""

    grid: Grid
    counts: Counts

    def quantile(self, channels: Indices, shares: Floats) -> Floats:
        """Return, for each of `channels`, the value below which its share of the images lie."""
        counts, rows = self.counts[channels], np.arange(len(channels))
        reached = counts.cumsum(axis=1)
        wanted = np.clip(shares, 1e-9, 1) * reached[:, -1]
        bins = (reached < wanted[:, None]).sum(axis=1)
        within = 1 - (reached[rows, bins] - wanted) / np.maximum(counts[rows, bins], 1)
        return self.grid.value(bins + within, channels)

    def share_below(self, channels: Indices, values: Floats) -> Floats:
        counts, positions = self.counts[channels], self.grid.position(values, channels)
        covered = np.clip(positions[:, None] - np.arange(BINS), 0, 1)
        return (counts * covered).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
