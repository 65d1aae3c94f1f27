"""Figures for each site and subgroup, and the participants. They take one more exchange."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from rulemeld.data.codebook import entry_for
from rulemeld.data.subgroups import Subgroups, subgroups_of
from rulemeld.errors import InputError, suggest
from rulemeld.learners.agreement import agree_on_table
from rulemeld.logic.metrics import Counts
from rulemeld.logic.schema import reconcile
from rulemeld.logic.spelling import name_key
from rulemeld.logic.vocabulary import Feature
from rulemeld.progress import muted
from rulemeld.protocol.columns import CountMissing
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.figures import (
    MOST_CLASSES_IN_DETAIL,
    Metrics,
    Participants,
    ScoreRules,
    SiteFigures,
)
from rulemeld.protocol.queries import Part, RunConfig
from rulemeld.runs.disclosure import guard_groups, guard_participants
from rulemeld.runs.measurement import SubgroupMeasurement, has_repeats
from rulemeld.runs.model import RuleModel
from rulemeld.runs.performance import spread_of
from rulemeld.settings.run import Settings

_MOST_COLUMNS = 40  # whose missing cells are listed


def agree_on_subgroups(federation: Federation, known: Sequence[Feature]) -> list[Subgroups]:
    """A column that is none of the `known` features, such as a dropped one, is agreed on now."""
    settings, found = federation.config.settings, []
    for name in settings.subgroup:
        features = [feature for feature in known if name_key(feature.name) == name_key(name)]
        feature = features[0] if features else _agree_on_column(federation, name)
        found.append(subgroups_of(feature, entry_for(name, settings.columns)))
    return found


def _agree_on_column(federation: Federation, name: str) -> Feature:
    tables = {site: description.table for site, description in federation.descriptions.items()}
    schema = reconcile(tables, federation.config.agreed.classes)
    columns = tuple(column for column in schema.columns if name_key(column.name) == name_key(name))
    if not columns:
        raise InputError(
            f"There is no column {name!r} for subgroups. {suggest(name, schema.names)}"
        )
    bare = federation.under(RunConfig(settings=federation.config.settings))
    with muted(), suppress(InputError):
        return agree_on_table(bare, replace(schema, columns=columns), screens=False).features[0]
    raise InputError(f"The column {name!r} makes no subgroups: it is constant, or an identifier.")


def count_participants(federation: Federation, settings: Settings) -> CountMissing:
    """The query for all sites' labelled rows. It passes over dropped and banned columns."""
    sites = [] if federation.holds_images else federation.descriptions.values()
    names = {name_key(name): name for site in sites for name in site.table.names}
    unwanted = set(map(name_key, settings.dropped))
    columns = tuple(name for key, name in sorted(names.items()) if key not in unwanted)
    return CountMissing(classes=federation.config.agreed.classes, columns=columns, part="all")


@dataclass(frozen=True)
class Breakdown:
    """`doubted` gives, by site, the rules' columns that it holds in another form."""

    metrics: Metrics
    participants: Participants
    doubted: dict[str, tuple[str, ...]]


def break_down(
    federation: Federation,
    model: RuleModel,
    whole: Metrics,
    part: Part,
    counted: tuple[CountMissing, Counts],
    subgroups: Sequence[Subgroups],
    absent: Collection[str] = (),
) -> Breakdown:
    """`whole` are the figures on this part of the rows, which do not count the `absent` sites."""
    least, everyone = federation.config.settings.min_count, _participants(*counted, model.columns)
    repeats = has_repeats(federation.descriptions)
    measurements = [
        SubgroupMeasurement(groups, model, part, repeats, tuple(absent))
        for groups in subgroups
        if whole.rows
    ]
    summed = [query for each in measurements for query in each.queries()]
    asks_each = len(federation.site_rows) > 1 or part == "all" or repeats
    each = [score_query(model, part, tuple(everyone.missing))] if asks_each else []
    answers = federation.exchange(summed, each) if summed or each else None
    totals = iter(answers.totals if answers else ())
    by_subgroup = {
        name: found for m in measurements for name, found in m.read(totals, whole, least).items()
    }
    figures: dict[str, SiteFigures] = answers.each[0] if answers and each else {}
    is_alone = len(federation.site_rows) == 1
    scored = {s: f.metrics for s, f in figures.items() if s not in absent and not is_alone}
    sites = guard_groups(scored, whole, least) if whole.rows else {}
    own_rows = {site: f.participants for site, f in figures.items()}
    if repeats and len(own_rows) == len(federation.site_rows):
        people = sum(site.people or site.rows for site in own_rows.values())
        everyone = everyone.model_copy(update={"people": people})
    parts = {"sites": sites, "spread": spread_of(sites), "subgroups": by_subgroup}
    return Breakdown(
        whole.model_copy(update=parts),
        guard_participants(everyone, {} if is_alone else own_rows, least),
        {site: f.doubted for site, f in figures.items() if f.doubted},
    )


def score_query(
    model: RuleModel, part: Part, columns: tuple[str, ...] = (), at: str | None = None
) -> ScoreRules:
    """The query for each site's own figures, or for those of the one `at`."""
    arrays = {"probabilities": model.class_probabilities()}
    return ScoreRules(
        rules=model.form, part=part, event=model.event, columns=columns, at=at, arrays=arrays
    )


def _participants(query: CountMissing, counts: Counts, first: Collection[str]) -> Participants:
    rows, *missing = counts.sum(axis=0).tolist()
    gaps = [(name, count) for name, count in zip(query.columns, missing, strict=True) if count]
    gaps.sort(key=lambda gap: (name_key(gap[0]) not in map(name_key, first), -gap[1]))
    classes = dict(zip(query.classes, counts[:, 0].tolist(), strict=True))
    is_listed = len(classes) <= MOST_CLASSES_IN_DETAIL
    return Participants(
        rows=rows, classes=classes if is_listed else {}, missing=dict(gaps[:_MOST_COLUMNS])
    )
