"""How the run went: sizes tried, rounds played, and what each site counted for."""

from statistics import fmean
from typing import NamedTuple

from rulemeld.report.page.charts import Chart, line_chart
from rulemeld.runs.record import Round, RunRecord

_WIDE_RANGE = 40


class SiteWeight(NamedTuple):
    """`weight` is the mean over the rounds, or without rounds the share of the rows that count."""

    name: str
    rows: int
    weight: float
    last_weight: float | None
    failed_gate: int
    is_set_aside: bool


def curve_chart(record: RunRecord) -> Chart | None:
    points, settings = record.curve.points, record.settings
    series = {"on validation rows": [(p.literals, p.validation_score) for p in points]}
    if not settings.costs:
        figure = settings.objective.replace("-", "_")
        series["on the test rows"] = [(p.literals, getattr(p.test, figure)) for p in points]
    is_wide = bool(points) and points[-1].literals > _WIDE_RANGE
    return line_chart(series, record.metrics.literals, logarithmic=is_wide)


def rounds_chart(record: RunRecord) -> Chart | None:
    rounds = record.history.rounds
    return line_chart(
        {
            "the net's accuracy": [(r.number, r.validation_accuracy) for r in rounds],
            "the selected rules' mean score": [(r.number, _mean_score(r)) for r in rounds],
        },
        next((played.number for played in rounds if played.kept), None),
    )


def site_weights(record: RunRecord) -> list[SiteWeight]:
    history, rounds = record.history, record.history.rounds
    counting = {s: rows for s, rows in history.site_rows.items() if s not in history.set_aside}
    total = max(sum(counting.values()), 1)
    lines = []
    for site, rows in history.site_rows.items():
        weights = [played.weights.get(site, 0.0) for played in rounds]
        lines.append(
            SiteWeight(
                site,
                rows,
                fmean(weights) if rounds else counting.get(site, 0) / total,
                weights[-1] if rounds else None,
                sum(site in played.failed_gate for played in rounds),
                site in history.set_aside,
            )
        )
    return lines


def _mean_score(played: Round) -> float | None:
    scores = [choice.score for choice in played.classes.values() if choice.score is not None]
    return fmean(scores) if scores else None
