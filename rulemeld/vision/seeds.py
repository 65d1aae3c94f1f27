"""The server's first guesses at predicates, from summed moments and histograms."""

import numpy as np

from rulemeld.logic.metrics import Counts
from rulemeld.vision.head import Head
from rulemeld.vision.predicates import Predicates
from rulemeld.vision.statistics import Grid, Histogram, Moments

INFLUENTIAL_RANK = 3


def quantile_seeds(grid: Grid, influential: Counts, quantile: float) -> Predicates:
    """VisionLogic's C.2: a quantile of each branch's strength on the images that it influences.

    `influential` holds the positive branches' histograms, then the negative ones'.
    """
    channels, branches = np.nonzero(influential.sum(axis=2).T)
    thresholds = np.empty(len(channels))
    for branch, share in enumerate((quantile, 1 - quantile)):
        own = channels[branches == branch]
        histogram = Histogram(grid, influential[branch])
        thresholds[branches == branch] = histogram.quantile(own, np.full(len(own), share))
    return Predicates(channels, 1 - 2 * branches, thresholds)


def balanced_seeds(
    head: Head, moments: Moments, histogram: Histogram, per_class: int, budget: float
) -> Predicates:
    """Give each class the channels that most widen its lead, and share the budget among them.

    The paper's seeds spend most of a small budget on a few strong channels. Here each class's
    predicates fire equally often, in proportion to the class's share of the images.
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
    thresholds = histogram.quantile(channels, np.where(branches, firing, 1 - firing))
    return Predicates(channels, 1 - 2 * branches, thresholds)
