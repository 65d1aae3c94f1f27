"""The field's figures with their 95% intervals, from rows counted by deciding rule and class.

Each figure is a smooth function of those counts. Its variance is the sum over people of the square
of their rows' influence on it, which for independent rows is the textbook's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.metrics import Floats

Z = 1.959963984540054
MOST_PAIRED_CELLS = 512  # beyond, a person's rows are taken to be as good as one
_NEWTON_STEPS = 25


class Estimates(NamedTuple):
    """Arrays of one shape, with NaN where a figure is not defined."""

    value: Any
    low: Any
    high: Any


def wilson(share: Any, rows: Any, z: Any = Z) -> tuple[Any, Any]:
    """Wilson's score interval. A negative `z` swaps its ends."""
    centre = (share * rows + z * z / 2) / (rows + z * z)
    spread = z * np.sqrt(rows * share * (1 - share) + z * z / 4) / (rows + z * z)
    return np.clip(centre - spread, 0, 1), np.clip(centre + spread, 0, 1)


def _quotient(top: Any, bottom: Any) -> Any:
    return top / np.where(bottom > 0, bottom, np.nan)


def _normal(value: Any, variance: Any, low: float = -np.inf, high: float = np.inf) -> Estimates:
    margin = Z * np.sqrt(variance)
    return Estimates(value, np.maximum(value - margin, low), np.minimum(value + margin, high))


class Outcomes:
    """`matches` is `(lines, classes)`, and `given` each line's class.

    If people have several rows, `pairs` sums the outer products of each person's flattened
    matches, or is `(1, 1)` and sums the squares of their numbers of rows. If `pairs` are not whole
    numbers, they are the covariance of counts with noise. A per-class influence is
    two `(lines, classes)` arrays: for a row of that class, and for a row of another.
    """

    def __init__(
        self, matches: NDArray[Any], given: NDArray[np.intp], pairs: NDArray[Any] | None
    ) -> None:
        self.matches, self.pairs, self.rows = matches, pairs, matches.sum()
        self.others = matches.sum(axis=1, keepdims=True) - matches
        self.says = given[:, np.newaxis] == np.arange(matches.shape[1])
        self.members = matches.sum(axis=0)
        self.is_noisy = pairs is not None and pairs.dtype.kind == "f"

    def variance(self, influence: Floats) -> float:
        """That of one figure, from the `(lines, classes)` influence of a row in each cell."""
        if self.pairs is not None and self.pairs.size > 1:
            return max(float(influence.ravel() @ self.pairs @ influence.ravel()), 0)
        return float((self.matches * influence**2).sum()) * self._rows_per_person

    def variances(self, own: Any, other: Any) -> Floats:
        """That of one figure for each class."""
        if self.pairs is None or self.pairs.size == 1:
            squares = self.matches * own**2 + self.others * other**2
            return squares.sum(axis=0) * self._rows_per_person
        own, other = (np.broadcast_to(part, self.matches.shape) for part in (own, other))
        is_class = np.eye(len(self.members), dtype=bool)
        each = (np.where(mask, own[:, [i]], other[:, [i]]) for i, mask in enumerate(is_class))
        return np.array(list(map(self.variance, each)))

    @property
    def _rows_per_person(self) -> float:
        return 1 if self.pairs is None else float(self.pairs.sum() / self.rows)

    def share(self, hits: NDArray[Any], among: NDArray[Any]) -> Estimates:
        """The share of the cells in `hits` among those in `among`: `(lines, classes)` masks."""
        share = _quotient((self.matches * (hits & among)).sum(), (self.matches * among).sum())
        return Estimates(share, *wilson(share, self.independent_rows(hits, among)))

    def independent_rows(self, hits: NDArray[Any], among: NDArray[Any]) -> Any:
        """How many rows of as many people would tell as much about that share."""
        rows = (self.matches * among).sum()
        share = _quotient((self.matches * (hits & among)).sum(), rows)
        variance, squares = (self.variance(part * among) for part in (hits - share, np.float64(1)))
        return self._effective(share, rows, variance, squares)

    def shares(self, hits: tuple[Any, Any], among: tuple[Any, Any]) -> Estimates:
        """The same for each class. Each mask is given for the class's rows and for the others."""
        rows = (self.matches * among[0] + self.others * among[1]).sum(axis=0)
        counted = (self.matches * among[0] * hits[0] + self.others * among[1] * hits[1]).sum(axis=0)
        share = _quotient(counted, rows)
        if self.pairs is None:
            return Estimates(share, *wilson(share, rows))
        variance = self.variances(
            *((hit - share) * part for hit, part in zip(hits, among, strict=True))
        )
        squares = self.variances(*(1.0 * part for part in among))
        return Estimates(share, *wilson(share, self._effective(share, rows, variance, squares)))

    def _effective(self, share: Any, rows: Any, variance: Any, squares: Any) -> Any:
        """Korn and Graubard's number of independent rows. At 0 or 1, a person counts as one."""
        if self.is_noisy:  # noise does not vanish there
            edge = np.fmin(Z * _quotient(np.sqrt(variance), rows), 0.5)
            share = np.clip(share, edge, 1 - edge)
        by_variance = _quotient(share * (1 - share) * rows**2, variance)
        return np.minimum(
            np.where(variance > 1e-12, by_variance, _quotient(rows**2, squares)), rows
        )

    def accuracy(self) -> Estimates:
        """The share of the rows that get their own class."""
        return self.share(self.says, np.ones_like(self.says))

    def diagnostics(self) -> dict[str, Estimates]:
        """Each class against all others."""
        says, denies = self.says, ~self.says
        return {
            "sensitivity": self.shares((says, False), (True, False)),
            "specificity": self.shares((False, denies), (False, True)),
            "ppv": self.shares((True, False), (says, says)),
            "npv": self.shares((False, True), (denies, denies)),
        }

    def macro_f1(self) -> Estimates:
        """The mean F1 of the classes that occur or are predicted."""
        mentions = self.members + ((self.matches + self.others) * self.says).sum(axis=0)
        seen, mentions = np.count_nonzero(mentions), np.maximum(mentions, 1)
        f1 = 2 * (self.matches * self.says).sum(axis=0) / mentions
        own = (2 * self.says - f1 * (1 + self.says)) / mentions
        influence = _in_all(own, -f1 * self.says / mentions) / seen
        fewest = self.members[self.members > 0].min(initial=self.rows) / self._rows_per_person
        return _on_logits(f1.sum() / seen, np.float64(self.variance(influence)), fewest)

    def auc(self, probabilities: Floats) -> tuple[Estimates, Estimates]:
        """Each class's AUC against the rest, and their mean, with DeLong's variance."""
        outscored, outscoring = np.zeros((2, *self.matches.shape))
        for label, scores in enumerate(probabilities.T):
            level = np.unique(scores, return_inverse=True)[1]
            own, other = (np.bincount(level, n[:, label]) for n in (self.matches, self.others))
            outscored[:, label] = (other.cumsum() - other / 2)[level]
            outscoring[:, label] = (own.sum() - own.cumsum() + own / 2)[level]
        members, rest = self.members, self.rows - self.members
        auc = _quotient((self.matches * outscored).sum(axis=0), members * rest)
        own, other = (
            np.nan_to_num((_quotient(wins, rivals) - auc) / np.sqrt(np.maximum(n * (n - 1), 1)))
            for wins, rivals, n in ((outscored, rest, members), (outscoring, members, rest))
        )
        fewest = np.minimum(members, rest) / self._rows_per_person
        known = ~np.isnan(auc)
        mean = _quotient(auc[known].sum(), known.sum())
        variance = self.variance(_in_all(own, other) / max(known.sum(), 1))
        overall = _on_logits(mean, np.float64(variance), fewest[known].min(initial=self.rows))
        return _on_logits(auc, self.variances(own, other), fewest), overall

    def brier(self, probabilities: Floats) -> tuple[Estimates, Estimates]:
        """Each class's mean squared error, and their sum, which for two classes is halved."""
        own, other = (1 - probabilities) ** 2, probabilities**2
        each = (self.matches * own + self.others * other).sum(axis=0) / self.rows
        own, other = (own - each) / self.rows, (other - each) / self.rows
        scale = 0.5 if len(each) == 2 else 1
        overall = _normal(scale * each.sum(), self.variance(scale * _in_all(own, other)), 0)
        return _normal(each, self.variances(own, other), 0), overall

    def observed_to_expected(self, probabilities: Floats) -> Estimates:
        """Each class's rows over the sum of its probabilities: calibration in the large."""
        expected = (self.matches + self.others).T[0] @ probabilities
        other = -_quotient(probabilities, expected)
        margin = np.exp(Z * np.sqrt(self.variances(other + _quotient(1, self.members), other)))
        ratio = _quotient(self.members, expected)
        return Estimates(ratio, ratio / margin, ratio * margin)

    def calibration_slope(self, probabilities: Floats) -> Estimates:
        """The slope of a logistic regression of each class on the logit of its probability."""
        clipped = probabilities.clip(1e-6, 1 - 1e-6)
        logits, rows = np.log(clipped / (1 - clipped)), self.matches + self.others
        lows = [np.where(n > 0, logits, np.inf).min(axis=0) for n in (self.matches, self.others)]
        highs = [np.where(n > 0, logits, -np.inf).max(axis=0) for n in (self.matches, self.others)]
        # Where the classes do not overlap, the likelihood has no top.
        is_defined = (lows[0] < highs[1]) & (lows[1] < highs[0])
        inputs = np.stack([np.ones_like(logits), logits], axis=-1)  # (lines, classes, 2)
        weights = np.zeros((len(self.members), 2))
        for _ in range(_NEWTON_STEPS):
            fitted = 1 / (1 + np.exp(-(inputs * weights).sum(axis=-1)))
            curvature = np.einsum("lc,lci,lcj->cij", rows * fitted * (1 - fitted), inputs, inputs)
            inverse = np.linalg.inv(curvature + 1e-10 * np.eye(2))
            slopes = np.einsum("lc,lci->ci", self.matches - rows * fitted, inputs)
            step = np.einsum("cij,cj->ci", inverse, slopes) * is_defined[:, np.newaxis]
            if np.abs(step).max() < 1e-9:
                break
            weights += step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1)
        lever = np.einsum("cj,lcj->lc", inverse[:, 1], inputs)
        slope = np.where(is_defined, weights[:, 1], np.nan)
        return _normal(slope, self.variances(lever * (1 - fitted), -lever * fitted))

    def net_benefit(self, probabilities: Floats, threshold: float) -> Estimates:
        """For each class, of acting where its probability reaches the threshold."""
        own = 1.0 * (probabilities >= threshold)
        other = -own * threshold / (1 - threshold)
        benefit = (self.matches * own + self.others * other).sum(axis=0) / self.rows
        return _normal(
            benefit, self.variances((own - benefit) / self.rows, (other - benefit) / self.rows)
        )


def _in_all(own: Floats, other: Floats) -> Floats:
    """A row's influence on the sum of all classes' figures."""
    return own - other + other.sum(axis=1, keepdims=True)


def _on_logits(share: Any, variance: Any, fewest: Any) -> Estimates:
    """At 0 or 1 the variance vanishes, and the smaller class is taken for so many trials."""
    is_inner = (share > 1e-12) & (share < 1 - 1e-12)
    inner = np.where(is_inner, share, 0.5)
    odds = inner / (1 - inner)
    margin = np.exp(np.minimum(Z * np.sqrt(variance) / (inner * (1 - inner)), 50))
    ends = zip((odds / margin, odds * margin), wilson(share.clip(0, 1), fewest), strict=True)
    return Estimates(share, *(np.where(is_inner, end / (1 + end), edge) for end, edge in ends))


def merge_small(sizes: Sequence[int], least: float) -> list[range]:
    """Cut a row of counts into runs of at least so many. The last takes what is left over."""
    runs, start, total = [], 0, 0
    for position, size in enumerate(sizes, start=1):
        if (total := total + size) >= least:
            runs.append(range(start, position))
            start, total = position, 0
    return [*runs[:-1], range(runs[-1].start, len(sizes))] if runs else []
