"""From hardened predicates to a class (VisionLogic, section 3.2), and the metrics of section D.1.

Eq. 6      a class's DNF has one clause for each pattern of predicates seen in the class
profile    R^c(p) is the rank of p by how often it appears in class c; 1 is the most often
Eq. 7      S(x, c) is the mean of R^c(p) over the predicates true of x; the lowest S wins

`active` is (images, predicates). Eq. 6 stays at each site, which offers a short DNF in its place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rulemeld.learners.extraction import class_scorer
from rulemeld.logic.formulas import Clause, Condition, Dnf, simplify
from rulemeld.logic.metrics import Counts, RuleScore
from rulemeld.logic.rows import Rows
from rulemeld.vision.predicates import Floats, Indices, Predicates, Truth

SCORE_COUNTS = ("images", "covered", "active", "faithful", "top_1", "top_5")
_CLAUSES = 3  # of a short DNF, which is then still read at a glance
_CHARACTERISTIC = 12  # the best ranks of a profile, from which a site makes its rules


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
    """The class profiles, `ranks`, as (classes, predicates), and the classifier that they make."""

    predicates: Predicates
    ranks: Floats

    @classmethod
    def of(cls, predicates: Predicates, appearances: Counts) -> "RankScore":
        """Rank by summed (class, predicate) counts, dropping predicates that nobody saw.

        Ties share their mean rank, and what a class never showed takes the worst rank.
        """
        from scipy.stats import rankdata  # slow to load, and only the server needs it

        seen = np.flatnonzero(appearances.sum(axis=0))
        counts = appearances[:, seen]
        return cls(
            predicates.take(seen), np.where(counts > 0, rankdata(-counts, axis=1), counts.shape[1])
        )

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


def valid_predicates(total: Counts) -> Truth | None:
    """D.1: the predicates that take both values, or None if a site held its counts back."""
    images, _, active = total[:3].tolist()
    fired = total[len(SCORE_COUNTS) :]
    return (fired > 0) & (fired < images) if fired.sum() == active else None


def score_metrics(total: Counts) -> dict[str, float | None]:
    """D.1's metrics from summed `count_scores`. Those not marked `covered` count every image."""
    images, covered, active, faithful, top_1, top_5 = total[: len(SCORE_COUNTS)].tolist()
    valid = valid_predicates(total)

    def fraction(count: int, among: int) -> float | None:
        return count / among if among else None

    return {
        "images": images,
        "predicates": len(total) - len(SCORE_COUNTS),
        "valid_predicates": None if valid is None else int(valid.sum()),
        "predicates_per_image": fraction(active, images),
        "coverage": fraction(covered, images),
        "fidelity": fraction(faithful, images),
        "accuracy": fraction(top_1, images),
        "fidelity_covered": fraction(faithful, covered),
        "top_1_covered": fraction(top_1, covered),
        "top_5_covered": fraction(top_5, covered),
    }


def characteristic(ranks: Floats) -> list[int]:
    """Return the predicates that lead a class's profile, (predicates,), the best first."""
    return np.argsort(ranks, kind="stable")[:_CHARACTERISTIC].tolist()


def short_formula(rows: Rows, label: int, best: Sequence[Condition], kind: RuleScore) -> Dnf:
    """Greedily join clauses of one or two of the class's most characteristic predicates, `best`.

    The shared profile narrows the choice, because a site's few images fit many clauses by chance.
    A single predicate that costs nothing on them is taken too: it will cover some new ones.
    """
    clauses: list[Clause] = [*combinations(best, 1), *combinations(best, 2)]
    matching = [rows.matching(clause) for clause in clauses]
    score = class_scorer(rows, label, kind)
    chosen: list[Clause] = []
    covered = 0
    useful = {c: bits for c, bits in zip(clauses, matching, strict=True) if score(bits) > score(0)}
    while useful and len(chosen) < _CLAUSES:
        clause = max(useful, key=lambda c: (score(covered | useful[c]), -len(c), score(useful[c])))
        gain = score(covered | useful[clause]) - score(covered)
        if gain < 0 or (gain == 0 and len(clause) > 1):
            break
        chosen.append(clause)
        covered |= useful[clause]
        useful = {c: bits for c, bits in useful.items() if not set(clause) <= set(c)}
    return simplify(chosen)
