"""What the last noisy count says of a finished list."""

import numpy as np

from rulemeld.logic.bins import bins_of
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.logic.scorecard import Form
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.strategies.bounded.columns import Floats, nearest_counts
from rulemeld.strategies.bounded.search import Noisy
from rulemeld.strategies.meld.chance import Chance

_CLEAR = 3.0  # standard deviations


def matches_of(rules: Form, noisy: Floats) -> Counts:
    """Whole counts by (deciding rule, class), none below zero.

    Hits and misses each keep their noisy total: merely clipping would add rows to empty cells.
    """
    is_hit = rules.outcomes[:, np.newaxis] == np.arange(noisy.shape[1])
    matches = np.zeros(noisy.shape, np.int64)
    for cells in (is_hit, ~is_hit):
        running = nearest_counts(noisy[cells], noisy[cells].sum()).cumsum()
        matches[cells] = np.diff(np.rint(running), prepend=0)
    return matches


def stands_out(rules: RuleList, pinned: int, noisy: Noisy, vocabulary: Vocabulary) -> bool:
    """Whether the rules after the pinned ones beat both the noise and a search's luck."""
    found = rules._replace(rules=rules.rules[pinned:])
    counts = noisy.tables[0][pinned:]
    matches, classes = matches_of(found, counts), counts.shape[1]
    if not found.rules or not (rows := int(matches.sum())):
        return False
    # The hits beyond those of guessing, as a sum of counts: Cohen's kappa without its divisor.
    by_class, confusion = matches.sum(axis=0) / rows, found.confusion(matches)
    by_answer = confusion.sum(axis=0) / rows
    is_hit = found.outcomes[:, np.newaxis] == np.arange(classes)
    weights = is_hit - by_class[found.outcomes, np.newaxis] - by_answer + by_class @ by_answer
    variance = (weights**2 * (noisy.sd**2 + matches)).sum()
    chance = Chance(bins_of(vocabulary), rows, classes)
    return (weights * counts).sum() > _CLEAR * variance**0.5 and chance.is_beaten(
        found.rules, matches
    )
