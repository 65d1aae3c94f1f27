"""How good the rules are: beside the baselines, and class by class."""

from typing import NamedTuple

import numpy as np

from rulemeld.runs.record import RunRecord

_MOST_CLASSES_IN_A_TABLE = 12
_MIX_UPS = 12
_MOST_DOTS = 20_000
_SHADES = (0.05, 0.2, 0.5)
_NOTES = {
    "meld": "a search through the sites' summed counts",
    "lr-xfl": "the best of the rules that the sites' nets propose",
    "fedavg-logic": "all the rules that the sites' nets propose",
    "ddt": "the best single site's decision tree",
    "centralised": "the net's rules, had all rows been pooled",
}


class Baseline(NamedTuple):
    """`kind` is `own` for these rules, `site` for one site alone, and else `other`."""

    name: str
    note: str
    accuracy: float | None
    macro_f1: float | None = None
    literals: int | None = None
    kind: str = "other"


class ClassFigures(NamedTuple):
    name: str
    rows: int
    recall: float | None
    precision: float | None


class Confusion(NamedTuple):
    """Few classes get a `table`; many get `mix_ups`, and `dots` as an SVG path for each shade."""

    classes: list[ClassFigures]
    table: tuple[tuple[int, ...], ...] | None
    mix_ups: list[tuple[str, str, int, float]]
    dots: list[str]


def baselines(record: RunRecord) -> list[Baseline]:
    metrics, history = record.metrics, record.history
    own = metrics.test if metrics.test.rows else metrics.train
    note = "as edited" if history.reviews else _NOTES.get(metrics.strategy, "")
    lines = [Baseline("These rules", note, own.accuracy, own.macro_f1, metrics.literals, "own")]
    if own.model_accuracy is not None and metrics.strategy != "ddt":
        note = "stands behind the rules, and cannot be read"
        lines.append(Baseline("The net", note, own.model_accuracy))
    elif net := next((e.model_accuracy for e in history.comparison if e.name == "lr-xfl"), None):
        lines.append(Baseline("The net of lr-xfl", "cannot be read as rules", net))
    score = metrics.learner.get("rank_score")
    if isinstance(score, dict) and isinstance(accuracy := score.get("accuracy"), float):
        lines.append(Baseline("The rank score", "weighs all of an image's predicates", accuracy))
    for entry in history.comparison:
        figures = entry.accuracy, entry.macro_f1, entry.literals
        if entry.exchanges is not None:  # only a strategy has any
            if history.reviews or entry.name != metrics.strategy:
                lines.append(Baseline(entry.name, _NOTES.get(entry.name, ""), *figures))
        elif entry.name == "mean of the sites alone":
            lines.append(Baseline("A site alone", "the mean, had each learned by itself", *figures))
        elif entry.name.endswith(" alone"):
            lines.append(Baseline(entry.name, "", *figures, kind="site"))
    guess = f"always answers “{record.model.majority}”"
    return [
        *lines,
        Baseline("The majority class", guess, own.majority_accuracy, own.majority_macro_f1, 0),
    ]


def confusion(record: RunRecord) -> Confusion | None:
    table, names = record.metrics.test.confusion, record.model.classes
    if table is None:
        return None
    counts = np.array(table)
    actual, predicted = counts.sum(axis=1).tolist(), counts.sum(axis=0).tolist()
    classes = [
        ClassFigures(name, rows, right / rows if rows else None, right / said if said else None)
        for name, right, rows, said in zip(
            names, counts.diagonal().tolist(), actual, predicted, strict=True
        )
    ]
    if len(names) <= _MOST_CLASSES_IN_A_TABLE:
        return Confusion(classes, table, [], [])
    cells = np.argwhere(counts)
    cells = cells[np.argsort(-counts[cells[:, 0], cells[:, 1]], kind="stable")][:_MOST_DOTS]
    filled = [(i, j, table[i][j], table[i][j] / actual[i]) for i, j in cells.tolist()]
    dots = [""] * (len(_SHADES) + 1)
    for i, j, _, share in filled:
        dots[sum(share > limit for limit in _SHADES)] += f"M{j} {i}h1v1h-1z"
    mix_ups = [(names[i], names[j], rows, share) for i, j, rows, share in filled if i != j]
    return Confusion(classes, None, mix_ups[:_MIX_UPS], dots)
