"""Metrics from counts. A confusion matrix is `(true classes, predicted classes)`."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]
RuleScore = Literal["accuracy", "f1"]


def cross_count(
    first: NDArray[np.integer], second: NDArray[np.integer], shape: tuple[int, int]
) -> Counts:
    """Count the rows at each pair of positions."""
    cells = first.astype(np.intp) * shape[1] + second
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def accuracy(confusion: Counts) -> float:
    """The fraction of the rows that are predicted rightly."""
    return float(confusion.trace() / max(confusion.sum(), 1))


def macro_f1(confusion: Counts) -> float:
    """The mean F1 over the classes that occur or are predicted."""
    mentions = confusion.sum(axis=0) + confusion.sum(axis=1)
    seen = mentions > 0
    scores = 2 * confusion.diagonal()[seen] / mentions[seen]
    return float(scores.sum() / max(len(scores), 1))


def informedness(confusion: Counts) -> float:
    """Mean recall over the classes present, scaled so that any constant answer scores at most 0."""
    actual = confusion.sum(axis=1)
    present = actual > 0
    if (classes := np.count_nonzero(present)) < 2:
        return 0.0
    chance = 1 / classes
    recall = (confusion.diagonal()[present] / actual[present]).sum() / classes
    return float((recall - chance) / (1 - chance))


def agreement(confusion: Counts) -> tuple[float, float] | None:
    """Return how far predictions follow the labels beyond chance, and the standard error.

    For two classes this is informedness, which a skewed mix of classes does not change. With more,
    it is the same contrast for each class against the rest, weighted by what it can tell.
    """
    actual, predicted = confusion.sum(axis=1).astype(float), confusion.sum(axis=0).astype(float)
    rows = actual.sum()
    spread = (actual * (rows - actual)).sum() / max(rows, 1)
    if not spread:
        return None
    excess = confusion.trace() - actual @ predicted / rows
    # The variance of the correct count if labels were shuffled. A rule that never fires here
    # must not make that zero, so each class is taken to be predicted once more.
    truth, guess = actual / rows, (predicted + 1) / (rows + len(predicted))
    chance = truth @ guess
    variance = rows * (chance + chance**2 - (truth * guess * (truth + guess)).sum())
    return float(min(max(excess / spread, -1), 1)), float(np.sqrt(max(variance, 0)) / spread)


def cross_entropy(logits: NDArray[np.floating], labels: NDArray[np.integer]) -> float:
    """The mean over rows, from logits `(rows, classes)`."""
    true = logits[np.arange(len(labels)), labels]
    return float((np.logaddexp.reduce(logits, axis=1) - true).mean())


def rule_score(score: RuleScore, hits: Any, false_alarms: Any, members: Any, rows: int) -> Any:
    """Score one class's rule against all other classes; `accuracy` is LR-XFL's Eq. 6.

    With the model's predictions in place of the labels, Eq. 6 is the paper's rule fidelity.
    """
    if score == "accuracy":
        return (hits + rows - members - false_alarms) / max(rows, 1)
    mentions = hits + false_alarms + members
    return 2 * hits / (mentions + (mentions == 0))


def mean_rule_accuracy(fired: Counts, members: Counts) -> float:
    """Eq. 6 averaged over classes. `fired` is `(classes, 2)`: each rule's hits and false alarms."""
    rows = int(members.sum())
    return float(np.mean(rule_score("accuracy", fired[:, 0], fired[:, 1], members, rows)))


def one_against_rest(confusion: Counts) -> Counts:
    """Return each class's hits and false alarms, `(classes, 2)`."""
    hits = np.diag(confusion)
    return np.stack([hits, confusion.sum(axis=0) - hits], axis=1)
