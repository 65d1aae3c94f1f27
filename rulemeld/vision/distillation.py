"""A site's share of VisionLogic's Eq. 5: soft gates, SoftSort rank windows, and their gradients.

gate  = sigmoid(sharpness * margin / unit)
P     = gate * window                         one entry for each predicate and rank window
teach = KL(network, softmax(weight . P + bias))
use   = the sum over predicates of the norm of P across its windows (the group lasso)
"""

from dataclasses import dataclass

import numpy as np

from rulemeld.logic.metrics import Counts
from rulemeld.vision.counting import Floats, Indices, blocks, fixed, log_softmax, sum_by_class
from rulemeld.vision.head import Head
from rulemeld.vision.predicates import Predicates


@dataclass(frozen=True, eq=False)
class Student:
    """Soft predicates under the linear head that serves only to place their thresholds.

    `weight` is (classes, predicates, windows). Margins are measured in `units`.
    """

    predicates: Predicates
    units: Floats
    sharpness: Floats
    weight: Floats
    bias: Floats

    @property
    def gradient_size(self) -> int:
        return 4 * len(self.predicates) + self.weight.size + len(self.bias) + 2

    def soft_predicates(self, features: Floats) -> Floats:
        """Eq. 2's relaxation, as (images, predicates)."""
        margins = self.predicates.margins(features) / self.units
        return (1 + np.tanh((self.sharpness * margins + 1e-6) / 2)) / 2


def soft_top(contributions: Floats, windows: int, temperature: float) -> Floats:
    """SoftSort's (Prillo and Eisenschlos 2020) weight for each rank being at most 1, 2, ...

    Returns (images, channels, windows).
    """
    best = -np.sort(-contributions, axis=1)[:, :windows]
    closeness = -np.abs(best[:, :, None] - contributions[:, None, :]) / temperature
    return np.minimum(np.exp(log_softmax(closeness)).cumsum(axis=1), 1).transpose(0, 2, 1)


def count_windows(
    predicates: Predicates, head: Head, features: Floats, labels: Indices, windows: int
) -> Counts:
    """Count Eq. 4's hard predicates, as (classes, predicates, windows)."""
    top = head.top_contributors(features, labels, windows)
    ranked = (top[:, None, :] == predicates.channels[:, None]).cumsum(axis=2, dtype=np.int8) > 0
    return sum_by_class(ranked & predicates.active(features)[:, :, None], labels, len(head.bias))


def count_gradients(
    student: Student, head: Head, features: Floats, temperature: float | None
) -> Counts:
    """Return sums over the images, in fixed point. Without a temperature there are no windows.

    In order: the gradients of `teach` by tightness (a threshold in units, signed so that more
    is stricter) and by sharpness; the same two of `use`; those of `teach` by weight and by bias;
    `teach` itself; and the number of images.
    """
    total = np.zeros(student.gradient_size)
    for block in blocks(len(features)):
        total += _gradients(student, head, features[block].astype(np.float64), temperature)
    return fixed(total)


def _gradients(student: Student, head: Head, features: Floats, temperature: float | None) -> Floats:
    teacher = log_softmax(head.scores(features))
    margins = student.predicates.margins(features) / student.units
    gates = student.soft_predicates(features)
    if temperature is None:
        windows: Floats = np.ones((*gates.shape, 1))
    else:
        pushes = head.contributions(features, teacher.argmax(axis=1))
        windows = soft_top(pushes, student.weight.shape[2], temperature)
        windows = windows[:, student.predicates.channels]
    inputs = (gates[:, :, None] * windows).reshape(len(gates), -1)
    weight = student.weight.reshape(len(student.bias), -1)
    logs = log_softmax(inputs @ weight.T + student.bias)
    errors = np.exp(logs) - np.exp(teacher)
    teach_by_gate = ((errors @ weight).reshape(windows.shape) * windows).sum(axis=2)
    parts = []
    for by_gate in (teach_by_gate, np.linalg.norm(windows, axis=2)):
        slopes = by_gate * gates * (1 - gates)
        parts += [-student.sharpness * slopes.sum(axis=0), (slopes * margins).sum(axis=0)]
    teach = (np.exp(teacher) * (teacher - logs)).sum()
    return np.concatenate(
        [*parts, (errors.T @ inputs).ravel(), errors.sum(axis=0), [teach, len(features)]]
    )
