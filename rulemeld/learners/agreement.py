"""The server's side of agreeing on a vocabulary for tables, from summed counts."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from rulemeld.data import features
from rulemeld.data.plausibility import coarse_facts
from rulemeld.errors import InputError, listed, suggest
from rulemeld.learners import screening
from rulemeld.learners.summary import Summary, summarise
from rulemeld.logic.formulas import Condition
from rulemeld.logic.schema import Schema, reconcile
from rulemeld.logic.spelling import name_key
from rulemeld.logic.table import Style
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.progress import log
from rulemeld.protocol.columns import Description
from rulemeld.protocol.federation import Federation
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ColumnSettings
from rulemeld.vision.intensity import common_range


def common_schema(
    descriptions: Mapping[str, Description], settings: Settings, classes: tuple[str, ...] = ()
) -> tuple[Schema, bool]:
    """Check that the sites' columns and classes fit each other and the settings.

    Return their schema, and whether they hold images. `classes` are those of a run over more sites.
    """
    holders = {answer.images: site for site, answer in descriptions.items()}
    if len(holders) > 1:
        raise InputError(
            f"{holders[True]} holds images but {holders[False]} a table. Give all the same kind."
        )
    tables = {site: answer.table for site, answer in descriptions.items()}
    _warn_of_people(descriptions, settings)
    dropped = set(map(name_key, settings.dropped))  # which sites describe if it makes subgroups
    if True in holders:
        return reconcile(tables, classes).without(dropped), True
    label = next(iter(tables.values())).label
    is_declared = any(
        name_key(n) == name_key(label) and c.categories for n, c in settings.columns.items()
    )
    if not (is_declared or classes) and settings.partition == "iid":
        screening.check_classes(label, {site: table.classes for site, table in tables.items()})
    schema = reconcile(tables, classes)
    groups = {name_key(site.group) for site in descriptions.values() if site.group}
    _check_named_columns(schema, settings, groups)
    # Where one site took a column for the identifier of its people, it is none at any.
    held = Counter(name_key(name) for table in tables.values() for name in table.names)
    gone = {key for key in groups if held[key] < len(tables)}
    return schema.without(gone | dropped), False


def _warn_of_people(descriptions: Mapping[str, Description], settings: Settings) -> None:
    found = sorted({site.group for site in descriptions.values() if site.group})
    for name in () if settings.group else found:
        log.warning(
            "Rows that share a value of %r look like one person's, and were kept on one side of "
            "every split. Say so with --group. If they are not, set the column's type.",
            name,
        )
    if not found and any(site.copies for site in descriptions.values()):
        log.warning(
            "Whole rows repeat more often than chance explains. Equal rows were taken for one "
            "person's, and kept on one side of every split."
        )


def _check_named_columns(schema: Schema, settings: Settings, groups: Collection[str]) -> None:
    """A codebook may describe more than the sites have, but a stray name is taken for a slip."""
    names = [schema.label, *schema.names]
    known = {*map(name_key, [*names, *settings.dropped, settings.site_column or ""]), *groups}
    described = set(map(name_key, settings.columns))
    others = [name for name in names if name_key(name) not in described]
    absent = [name for name in settings.columns if name_key(name) not in known]
    for name in absent:
        if 2 * len(others) > len(names) or suggest(name, others).startswith("Did"):
            raise InputError(f"The settings name a column {name!r}. {suggest(name, names)}")
    if absent:
        log.warning("No site has the codebook's column(s) %s.", listed(absent))


def with_common_range(settings: Settings, descriptions: Mapping[str, Description]) -> Settings:
    """Fill in the one intensity range in which all sites, and later the run, read deep images."""
    span = common_range({site: answer.intensity_range for site, answer in descriptions.items()})
    if span and settings.vision.intensity_range == "tags":
        return settings.with_intensity_range(span)
    return settings


def agree_on_table(federation: Federation, schema: Schema, *, screens: bool = True) -> Vocabulary:
    """Choose each column's cut points or categories, and so the concepts, from summed counts."""
    settings = federation.config.settings
    given = _column_settings(schema, settings)
    summary = summarise(federation, schema)
    histograms, sketches = summary.histograms, summary.sketches
    pairs = sum(rows * (rows - 1) // 2 for rows in federation.site_rows.values())
    names = [schema.label, *schema.names]
    for name, kind in schema.columns:
        if name in sketches:
            is_identifier = sketches[name].is_identifier and not given[name].categories
        else:
            is_identifier = (
                kind == "number"
                and name in histograms
                and given[name].type is None
                and features.is_numbered(name, names, histograms[name], pairs)
            )
        if is_identifier:
            log.warning("Left out the column %r: it looks like an identifier or free text.", name)
            summary.forget(name)
    blanked = _screen(federation, schema, summary, given) if screens else {}

    spans = [histogram.span for histogram in histograms.values()]
    all_probabilities = not sketches and all(low >= 0 and high <= 1 for low, high in spans)
    search_cuts = features.search_cut_count(schema.rows, len(histograms))
    kept: list[Feature] = []
    concepts: list[Condition] = []
    # Ties go to the earlier column, so the order must not be that of any one site's file.
    for heading in sorted(schema.columns, key=lambda heading: name_key(heading.name)):
        entry, style = given[heading.name], schema.styles.get(heading.name, Style())
        if histogram := histograms.get(heading.name):
            low, high = histogram.span
            is_guessed = all_probabilities and low < 0.5 < high and entry == _untyped(entry)
            passes = entry.type == "probability" or is_guessed
            feature = features.numeric_feature(heading, histogram, entry, search_cuts, passes)
            feature = feature.styled(style)
            if feature.kind != "date" and not feature.values and not feature.clock:
                facts = coarse_facts(histogram.points(settings.min_count), histogram.rows)
                feature = replace(feature, **facts)
            cuts = feature.cuts
            if entry.cuts is None and len(cuts) > settings.net.cuts:
                cuts = histogram.cuts(settings.net.cuts, with_tails=False)
        elif sketch := sketches.get(heading.name):
            feature = features.category_feature(
                heading, sketch, summary.spellings(heading.name), entry
            )
            if style.order and not entry.categories and not sketch.has_others(style.order):
                labels = dict(zip(style.order, style.order, strict=True))
                feature = features.ordered_feature(heading, labels, sketch.has_missing, entry)
            cuts = feature.cuts
        else:
            continue
        if sites := blanked.get(heading.name):
            feature = replace(feature, has_missing=True, blanked_at=sites)
        if found := features.concepts_of(feature, cuts):
            kept.append(feature)
            concepts += found
    if not kept:
        raise InputError(f"Apart from the label {schema.label!r}, no column varies between rows.")
    return Vocabulary(schema.label, schema.classes, tuple(kept), tuple(concepts))


def _screen(
    federation: Federation, schema: Schema, summary: Summary, given: Mapping[str, ColumnSettings]
) -> dict[str, tuple[str, ...]]:
    """Take sites' habits out of the summary, and return the sites at which columns are blanked."""
    findings = screening.absent_columns(federation.descriptions, schema)
    open_to_doubt = {
        name for name in (*summary.histograms, *summary.sketches) if not given[name].keep
    }
    query = summary.comparison(
        open_to_doubt, federation.descriptions, federation.config.settings.min_count
    )
    if query.columns and len(federation.site_rows) > 1:
        for site, answer in federation.exchange(each=[query]).each[0].items():
            for name, habit in answer.habits.items():
                findings.setdefault(name, {}).setdefault(site, habit)
    # Blanking sums without some sites, which sites that were invited under this setting refuse.
    needs_all = federation.sums_securely and not federation.config.settings.may_set_aside
    left_out, blanked = screening.screen(
        {name: findings[name] for name in sorted(findings.keys() & open_to_doubt)},
        federation.site_rows,
        least_sites=len(federation.site_rows) if needs_all else federation.fewest_in_a_sum,
    )
    for name in (*left_out, *blanked):
        summary.forget(name)
    for sites in dict.fromkeys(blanked.values()):
        columns = tuple(h for h in schema.columns if blanked.get(h.name) == sites)
        summary.add(summarise(federation, replace(schema, columns=columns), sites))
    return blanked


def _untyped(given: ColumnSettings) -> ColumnSettings:
    return given.model_copy(update={"type": None, "cuts": None})


def _column_settings(schema: Schema, settings: Settings) -> dict[str, ColumnSettings]:
    by_key = {name_key(name): given for name, given in settings.columns.items()}
    found = {}
    for name, kind in schema.columns:
        given = settings.columns.get(name) or by_key.get(name_key(name), ColumnSettings())
        found[name] = given
        if given.type == "flag" and kind not in ("binary", "yes/no", "empty"):
            raise InputError(f"The column {name!r} is set to be a flag, but is not just yes or no.")
        if given.cuts is not None and kind in ("text", "yes/no"):
            raise InputError(f"The column {name!r} is given cut points, but holds text.")
    shown = [given.display_name or name for name, given in found.items()]
    for name, given in found.items():
        if given.display_name not in (None, name) and (
            given.display_name in found or shown.count(given.display_name) > 1
        ):
            raise InputError(f"The display name {given.display_name!r} fits two columns.")
    return found
