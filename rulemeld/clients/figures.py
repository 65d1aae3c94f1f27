"""A site's own figures and participants, less whatever rests on too few rows."""

from rulemeld.clients.habits import count_missing
from rulemeld.data.plausibility import doubt
from rulemeld.learners.base import Handlers, Site
from rulemeld.protocol.figures import (
    MOST_CLASSES_IN_DETAIL,
    Metrics,
    Participants,
    ScoreRules,
    SiteFigures,
)
from rulemeld.protocol.queries import Part
from rulemeld.runs.disclosure import hide_in_line, with_safe_curves, without_small_classes
from rulemeld.runs.measurement import Measurement


def _score_rules(site: Site, query: ScoreRules) -> SiteFigures:
    if query.at not in (None, site.data.name):
        return SiteFigures(metrics=Metrics(rows=0), participants=Participants(rows=0))
    classes, least = site.config.agreed.classes, site.config.settings.min_count
    measurement = Measurement(query.rules, classes, query.part, has_repeats=site.data.has_repeats)
    measured = measurement.read(iter(site.total(*measurement.queries())))
    metrics = measured.metrics
    members = measured.matches.sum(axis=0)
    if metrics.rows >= least:
        is_worth_curves = len(classes) > 2 or not ((members > 0) & (members < least)).any()
        metrics = measured.with_estimates(
            query.arrays["probabilities"], query.event, least if is_worth_curves else None
        )
    if query.at is None:  # else there are no figures of all sites to subtract these from
        metrics = with_safe_curves(metrics, measured.matches, least)
    metrics = without_small_classes(metrics, least)
    if len(classes) > MOST_CLASSES_IN_DETAIL:
        metrics = metrics.model_copy(update={"classes": {}})
    return SiteFigures(
        metrics=metrics,
        participants=_participants(site, query.columns, least),
        doubted=_doubted(site, query.rules.columns, query.part) if query.part == "all" else (),
    )


def _participants(site: Site, columns: tuple[str, ...], least: int) -> Participants:
    data, classes = site.data, site.config.agreed.classes
    counts = count_missing(site, classes, columns, "all")
    rows, *missing = counts.sum(axis=0).tolist()

    def shown(count: int) -> int | None:
        return None if 0 < count < least or rows < least else count

    members = dict(zip(classes, map(shown, counts[:, 0].tolist()), strict=True))
    members |= dict.fromkeys(hide_in_line(members, rows, least))
    people = data.people(data.part("all")) if data.has_repeats else None
    return Participants(
        rows=rows,
        people=None if people is None else int(people.max(initial=-1)) + 1,
        classes=members if len(classes) <= MOST_CLASSES_IN_DETAIL else {},
        missing=dict(zip(columns, map(shown, missing), strict=True)),
    )


def _doubted(site: Site, columns: tuple[str, ...], part: Part) -> tuple[str, ...]:
    table, features = site.data.part(part), site.config.agreed.by_name
    return tuple(
        name
        for name in (columns if site.learner.reads_tables else ())
        if not (found := table.find(name)) or doubt(table.columns[found], features[name], "")
    )


HANDLERS: Handlers = {ScoreRules: _score_rules}
