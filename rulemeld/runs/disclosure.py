"""Hide further counts, until no hidden one follows from those that are shown.

In a table with totals, the hidden cells of each row and column must be at least two, and hold
`least` rows between them. Each must lie on a cycle of hidden cells, along which it could vary.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rulemeld.protocol.figures import Metrics, Participants

Mask = NDArray[np.bool_]
Name = TypeVar("Name")


def hide_in_line(counts: Mapping[Name, int | None], total: int, least: int) -> set[Name]:
    """Return the names to hide among counts that add up to `total`, with those that are None."""
    hidden = {name for name, count in counts.items() if count is None}
    shown = sorted(
        ((count, name) for name, count in counts.items() if count), key=lambda own: own[0]
    )
    left = total - sum(count for count, _ in shown)
    for count, name in shown:
        if not hidden or (len(hidden) > 1 and left >= least):
            break
        hidden.add(name)
        left += count
    return hidden


def hide_in_table(
    cells: Sequence[Sequence[int | None]],
    by_row: Sequence[int],
    by_column: Sequence[int],
    least: int,
) -> Mask:
    """Return which cells to hide, `(rows, columns + 1)`. The last column is the rows' totals.

    The columns' totals stay. A row without any count is hidden or not, but shows nobody.
    """
    totals = np.array(by_row, float)
    counts = np.column_stack(
        [np.reshape(np.array(cells, float), (len(totals), len(by_column))), totals]
    )
    hidden = np.isnan(counts)
    is_used = totals > 0
    hidden[is_used & (totals < least)] = True
    counts, part = np.nan_to_num(counts[is_used]), hidden[is_used]
    while _complete(part, counts, np.append(by_column, totals.sum()), least):
        pass
    hidden[is_used] = part
    return hidden


def _complete(hidden: Mask, counts: NDArray[Any], by_column: NDArray[Any], least: int) -> bool:
    """Hide one more cell in each line that needs it, and say whether there was any."""

    def hide(place: tuple[Any, Any], has_company: Any) -> bool:
        costs = np.where(hidden[place] | (counts[place] == 0), np.inf, counts[place])
        if np.isinf(costs).all():
            return False
        hidden[place][(costs + by_column[-1] * ~has_company).argmin()] = True
        hidden[hidden[:, -1]] = True  # its cells would add up to a hidden total
        return True

    def in_row(row: int) -> bool:
        return hide((row, slice(-1)), hidden[:, :-1].any(axis=0))

    def in_column(column: int) -> bool:
        return hide((slice(None), column), hidden.any(axis=1))

    def lacking(axis: int, left: NDArray[Any]) -> list[int]:
        cells = hidden.sum(axis=axis)
        return np.flatnonzero((cells == 1) | ((cells > 0) & (left < least))).tolist()

    left = np.where(hidden[:, -1], least, counts[:, -1] - (counts * ~hidden)[:, :-1].sum(axis=1))
    if sum(map(in_row, lacking(1, left))):
        return True
    if sum(map(in_column, lacking(0, by_column - (counts * ~hidden).sum(axis=0)))):
        return True
    return any(in_row(row) or in_column(column) for row, column in _bridges(hidden))


def _bridges(hidden: Mask) -> list[tuple[int, int]]:
    """The hidden cells on no cycle, in the graph whose nodes are the rows and the columns."""
    rows = len(hidden)
    neighbours = [(np.flatnonzero(line) + rows).tolist() for line in hidden]
    neighbours += [np.flatnonzero(line).tolist() for line in hidden.T]
    parents: dict[int, int] = {}  # in the order of a depth-first search
    for root in range(rows):
        stack = [(root, -1)]
        while stack:
            node, parent = stack.pop()
            if node not in parents:
                parents[node] = parent
                stack += [(other, node) for other in neighbours[node] if other not in parents]
    turn = {node: number for number, node in enumerate(parents)}
    earliest, bridges = dict(turn), []
    for node, parent in reversed(parents.items()):
        reached = (turn[other] for other in neighbours[node] if other != parent)
        earliest[node] = min(earliest[node], *reached, turn[node])
        if parent >= 0:
            earliest[parent] = min(earliest[parent], earliest[node])
            if earliest[node] == turn[node]:
                bridges.append((min(node, parent), max(node, parent) - rows))
    return bridges


def without_small_classes(metrics: Metrics, least: int) -> Metrics:
    """One group's figures, less those that would show a class of under `least` rows."""
    if metrics.rows < least:
        return Metrics(rows=metrics.rows)
    counts = {
        name: None if 0 < own.rows < least else own.rows for name, own in metrics.classes.items()
    }
    return _without(metrics, hide_in_line(counts, metrics.rows, least))


def hidden_alike(metrics: Metrics, participants: Participants | None) -> Metrics:
    """Figures on all of a site's rows must not show the classes that its participants hide."""
    counts = participants.classes if participants else {}
    hidden = [name for name, count in counts.items() if count is None]
    return _without(metrics, hidden) if hidden else metrics


def without_curves(metrics: Metrics) -> Metrics:
    """The figures less the calibration plot and the net benefits."""
    classes = {n: own.model_copy(update={"net_benefit": ()}) for n, own in metrics.classes.items()}
    return metrics.model_copy(update={"calibration": (), "classes": classes})


def with_safe_curves(metrics: Metrics, matches: NDArray[Any], least: int) -> Metrics:
    """Beside those of all rows, a group's curves could show a rule that decides few of its own."""
    support = matches.sum(axis=1)
    return without_curves(metrics) if ((support > 0) & (support < least)).any() else metrics


def _without(metrics: Metrics, classes: Collection[str]) -> Metrics:
    kept = {name: own for name, own in metrics.classes.items() if name not in classes}
    if metrics.event and classes:  # of two classes, nearly every figure tells their sizes
        intervals = {key: own for key, own in metrics.intervals.items() if key == "accuracy"}
        return Metrics(
            rows=metrics.rows, accuracy=metrics.accuracy, intervals=intervals, event=metrics.event
        )
    update: dict[str, Any] = {"classes": kept, "confusion": None}
    if metrics.majority in classes:
        update |= dict.fromkeys(["majority", "majority_accuracy", "majority_macro_f1"])
    return metrics.model_copy(update=update)


def guard_groups(
    groups: Mapping[str, Metrics], whole: Metrics | None, least: int
) -> dict[str, Metrics]:
    """Hide what the figures of the `whole` would give away of the groups that it is made of."""
    if whole is None or not whole.rows:
        return dict(groups)
    names, sizes = list(whole.classes), [own.rows for own in groups.values()]
    parts = [*groups.values()] + [Metrics(rows=whole.rows - sum(sizes))] * (whole.rows > sum(sizes))
    if not all(own.calibration for own in parts if own.rows):  # or the others would give it away
        groups = {group: without_curves(own) for group, own in groups.items()}
    guarded = dict(groups)
    if any(own.classes for own in parts):
        cells = [
            [
                own.classes[name].rows if name in own.classes else None if own.rows else 0
                for own in parts
            ]
            for name in names
        ]
        hidden = hide_in_table(
            cells, [own.rows for own in whole.classes.values()], [own.rows for own in parts], least
        )
        for (group, own), column in zip(groups.items(), hidden.T, strict=False):
            guarded[group] = _without(
                own, [name for name, is_hidden in zip(names, column, strict=True) if is_hidden]
            )
    shown = {
        number: None if own.accuracy is None else own.rows
        for number, own in enumerate(parts)
        if own.rows
    }
    unscored = hide_in_line(shown, whole.rows, least)
    return {
        group: Metrics(rows=own.rows) if number in unscored else own
        for number, (group, own) in enumerate(guarded.items())
    }


def guard_participants(
    whole: Participants, sites: Mapping[str, Participants], least: int
) -> Participants:
    """Join the exact totals and the sites' own counts, which may be partly hidden or withheld."""
    rest = whole.rows - sum(own.rows for own in sites.values())
    parts = [*sites.values()] + [Participants(rows=rest)] * (rest > 0)
    cells = [[own.classes.get(name) for own in parts] for name in whole.classes]
    totals = [count or 0 for count in whole.classes.values()]
    hidden = hide_in_table(cells, totals, [own.rows for own in parts], least)
    classes = [
        {
            name: None if is_hidden else own.classes.get(name)
            for name, is_hidden in zip(whole.classes, column, strict=True)
        }
        for own, column in zip([*parts, whole], hidden.T, strict=True)
    ]
    missing: list[dict[str, int | None]] = [{} for _ in classes]
    for name, total in whole.missing.items():
        line = {number: own.missing.get(name) for number, own in enumerate(parts)}
        unshown = hide_in_line(line, total or 0, least)
        if (total or 0) < least:
            unshown = set(range(len(classes)))
        for number, own in enumerate([*parts, whole]):
            missing[number][name] = None if number in unshown else own.missing.get(name)
    *each, in_all = (
        own.model_copy(update={"classes": classes[number], "missing": missing[number]})
        for number, own in enumerate([*parts, whole])
    )
    return in_all.model_copy(update={"sites": dict(zip(sites, each, strict=False))})
