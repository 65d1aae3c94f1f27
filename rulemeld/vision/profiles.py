"""Class rank profiles and the rank score (VisionLogic's Eq. 6 and 7), with the metrics of D.1."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.metrics import Counts
from rulemeld.vision.counting import Floats, Indices
from rulemeld.vision.predicates import Predicates

Truth = NDArray[np.bool_]

SCORE_COUNTS = ("images", "covered", "active", "faithful", "top_1", "top_5")


def class_patterns(active: Truth, labels: Indices) -> tuple[Truth, Indices]:
    """Return Eq. 6's clauses, each with its class: the distinct patterns of predicates.

    A pattern all but identifies an image, so none ever leaves its site.
    """
    first = {key: row for row, key in enumerate(_pattern_keys(active, labels))}
    rows = np.fromiter(first.values(), np.intp, len(first))
    return active[rows], labels[rows]


def satisfies(clauses: tuple[Truth, Indices], active: Truth, labels: Indices) -> Truth:
    """Return the images that satisfy Eq. 6 for the class given in `labels`."""
    known = set(_pattern_keys(*clauses))
    return np.array([key in known for key in _pattern_keys(active, labels)], np.bool_)


def _pattern_keys(active: Truth, labels: Indices) -> list[tuple[int, bytes]]:
    return list(zip(labels.tolist(), map(bytes, np.packbits(active, axis=1)), strict=True))


@dataclass(frozen=True, eq=False)
class RankScore:
    """`ranks` is (classes, predicates); rank 1 is the most characteristic of the class."""

    predicates: Predicates
    ranks: Floats

    @classmethod
    def of(cls, predicates: Predicates, appearances: Counts) -> "RankScore":
        """Rank by summed (class, predicate) counts, dropping predicates that nobody saw.

        Ties share their mean rank, and what a class never showed takes the worst rank.
        """
        seen = np.flatnonzero(appearances.sum(axis=0))
        counts = appearances[:, seen]
        ranks = np.empty(counts.shape)
        for label, line in enumerate(-counts):
            ordered = np.sort(line)
            ranks[label] = ordered.searchsorted(line) + ordered.searchsorted(line, "right") + 1
        return cls(predicates.take(seen), np.where(counts > 0, ranks / 2, counts.shape[1]))

    def scores(self, active: Truth) -> Floats:
        """Eq. 7, as (images, classes). The lowest score wins."""
        return active @ self.ranks.T / np.maximum(active.sum(axis=1, keepdims=True), 1)

    def predict(self, active: Truth) -> Indices:
        """Return each image's class, or -1 where no predicate is true."""
        return np.where(active.any(axis=1), self.scores(active).argmin(axis=1), -1)


def count_scores(score: RankScore, features: Floats, labels: Indices, network: Indices) -> Counts:
    """Count what SCORE_COUNTS names, and after that the images of which each predicate is true."""
    active = score.predicates.active(features)
    covered = active.any(axis=1)
    order = np.argsort(score.scores(active), axis=1, kind="stable")[covered]
    hits = order[:, :5] == labels[covered, None]
    faithful = order[:, 0] == network[covered]
    counts = len(labels), covered.sum(), active.sum(), faithful.sum(), hits[:, 0].sum(), hits.sum()
    return np.concatenate([counts, active.sum(axis=0)]).astype(np.int64)


def score_figures(total: Counts) -> dict[str, float | None]:
    """D.1's metrics from summed `count_scores`. Those not marked `covered` count every image."""
    images, covered, active, faithful, top_1, top_5 = total[: len(SCORE_COUNTS)].tolist()
    fired = total[len(SCORE_COUNTS) :]
    valid = int(((fired > 0) & (fired < images)).sum())

    def share(count: int, among: int) -> float | None:
        return count / among if among else None

    return {
        "images": images,
        "predicates": len(fired),
        "valid_predicates": valid if fired.sum() == active else None,  # a site held some back
        "predicates_per_image": share(active, images),
        "coverage": share(covered, images),
        "fidelity": share(faithful, images),
        "accuracy": share(top_1, images),
        "fidelity_covered": share(faithful, covered),
        "top_1_covered": share(top_1, covered),
        "top_5_covered": share(top_5, covered),
    }
