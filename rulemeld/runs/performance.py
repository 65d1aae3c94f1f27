"""The figures that a reviewer asks for, from rows counted by deciding rule and class."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from rulemeld.logic.estimates import Estimates, Floats, Outcomes, merge_small
from rulemeld.protocol.figures import (
    MOST_CLASSES_IN_DETAIL,
    CalibrationPoint,
    Estimate,
    Metrics,
    NetBenefit,
    Spread,
)

THRESHOLDS = (0.01, 0.02, *(step / 20 for step in range(1, 20)))
DIAGNOSTICS = ("sensitivity", "specificity", "ppv", "npv")
_MOST_POINTS = 20


def with_estimates(
    metrics: Metrics,
    outcomes: Outcomes,
    probabilities: Floats,
    event: int | None,
    least: int | None,
) -> Metrics:
    """Add the figures with intervals. With `least`, add curves, whose steps have so many rows."""
    (aucs, auc), (briers, brier) = outcomes.auc(probabilities), outcomes.brier(probabilities)
    by_class = outcomes.diagnostics() | {"auc": aucs, "brier": briers}
    by_class["observed_to_expected"] = outcomes.observed_to_expected(probabilities)
    is_detailed = least is not None and len(metrics.classes) <= MOST_CLASSES_IN_DETAIL
    if is_detailed:
        by_class["calibration_slope"] = outcomes.calibration_slope(probabilities)
    figures: dict[str, Sequence[Any]] = {name: Estimate.each(own) for name, own in by_class.items()}
    if least is not None and is_detailed:
        figures["net_benefit"] = _net_benefits(outcomes, probabilities, least)
    classes = {
        name: own.model_copy(update={key: values[label] for key, values in figures.items()})
        for label, (name, own) in enumerate(metrics.classes.items())
    }
    update = {
        "intervals": {"accuracy": _one(outcomes.accuracy()), "macro_f1": _one(outcomes.macro_f1())},
        "auc": _one(auc),
        "brier": _one(brier),
        "event": None if event is None else list(classes)[event],
        "calibration": () if least is None else _calibration(outcomes, probabilities, event, least),
        "classes": classes,
    }
    return metrics.model_copy(update=update)


def _one(estimates: Estimates) -> Estimate | None:
    return Estimate.each(estimates)[0]


def _net_benefits(
    outcomes: Outcomes, probabilities: Floats, least: int
) -> list[tuple[NetBenefit, ...]]:
    """Two thresholds with only a few rows between them would show those rows, so one is skipped."""
    sizes, rows = outcomes.matches.sum(axis=1), int(outcomes.rows)
    curves: list[list[NetBenefit]] = [[] for _ in outcomes.members]
    before = [rows] * len(curves)
    for threshold in THRESHOLDS:
        acted_on = (sizes @ (probabilities >= threshold)).tolist()
        of_all = (outcomes.members - (rows - outcomes.members) * threshold / (1 - threshold)) / rows
        table = np.column_stack([*outcomes.net_benefit(probabilities, threshold), of_all]).tolist()
        for label, (value, low, high, everyone) in enumerate(table):
            if not any(0 < n < least for n in (acted_on[label], before[label] - acted_on[label])):
                before[label] = acted_on[label]
                curves[label].append(
                    NetBenefit(
                        threshold=threshold, value=value, low=low, high=high, of_all=everyone
                    )
                )
    return list(map(tuple, curves))


def _calibration(
    outcomes: Outcomes, probabilities: Floats, event: int | None, least: int
) -> tuple[CalibrationPoint, ...]:
    came_true = outcomes.says
    if event is not None:
        came_true = np.broadcast_to(np.arange(2) == event, came_true.shape)
    predicted, sizes = (probabilities * came_true).sum(axis=1), outcomes.matches.sum(axis=1)
    level = np.unique(predicted, return_inverse=True)[1]
    points = []
    for run in merge_small(
        np.bincount(level, sizes).tolist(), max(least, outcomes.rows / _MOST_POINTS)
    ):
        lines = (level >= run.start) & (level < run.stop)
        rows = int(sizes @ lines)
        observed = _one(
            outcomes.share(came_true, np.broadcast_to(lines[:, np.newaxis], came_true.shape))
        )
        points.append(
            CalibrationPoint(
                rows=rows, predicted=(sizes * lines) @ predicted / rows, observed=observed
            )
        )
    return tuple(points)


def spread_of(sites: Mapping[str, Metrics]) -> dict[str, Spread]:
    """How far each figure differs between the sites. The diagnostics are the event class's."""
    values: dict[str, list[float]] = {}
    for own in sites.values():
        found = {
            key: getattr(own, key)
            for key in ("accuracy", "majority_accuracy", "macro_f1", "auc", "brier")
        }
        if event := own.classes.get(own.event or ""):
            found |= {
                key: getattr(event, key)
                for key in (*DIAGNOSTICS, "observed_to_expected", "calibration_slope")
            }
        for key, figure in found.items():
            if figure is not None:
                values.setdefault(key, []).append(getattr(figure, "value", figure))
    return {
        key: Spread(
            sites=len(own), mean=fmean(own), sd=stdev(own), lowest=min(own), highest=max(own)
        )
        for key, own in values.items()
        if len(own) > 1
    }
