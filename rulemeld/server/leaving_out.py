"""`--leave-site-out`: learn again without each site, and score those rules on all its rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from rulemeld.errors import InputError, listed
from rulemeld.progress import advance, log, muted, warn_privately
from rulemeld.protocol.figures import Metrics
from rulemeld.protocol.queries import RunConfig
from rulemeld.runs.disclosure import hidden_alike
from rulemeld.runs.performance import spread_of
from rulemeld.runs.record import LeftOut, RunRecord
from rulemeld.server.breakdown import score_query
from rulemeld.server.federation import GridFederation
from rulemeld.settings.run import Settings


class Fold(NamedTuple):
    """A run within a run, whose `federation` lacks one `site`.

    It keeps the whole run's `classes`, its `event` class and its number of `rounds`.
    """

    site: str
    federation: GridFederation
    classes: tuple[str, ...]
    event: str | None
    rounds: int | None


def check_leaving_out(settings: Settings, sites: int, sums_securely: bool) -> None:
    """Refuse, before anything is learned, a run in which no site can be left out."""
    if sites < 2:
        raise InputError(
            "Leaving each site out takes at least two sites, whose rows are not pooled."
        )
    if not settings.site_evidence:
        raise InputError("--leave-site-out needs each site's figures, which site-evidence forbids.")
    if sums_securely and not settings.may_set_aside:
        raise InputError(
            "Sums without a site give away its counts, which meld.down-weight=false forbids. "
            "Go without either that or --leave-site-out."
        )


def leave_each_out(
    federation: GridFederation, whole: RunRecord, learn: Callable[[Fold], RunRecord]
) -> RunRecord:
    """Return the `whole` run with its figures at each site that was left out."""
    classes, sites = whole.model.classes, list(federation.site_rows)
    event = None if whole.model.event is None else classes[whole.model.event]
    bare = federation.under(RunConfig(settings=federation.config.settings))
    scores, literals = {}, {}
    for done, site in enumerate(sites):
        advance("Sites left out", done, len(sites))
        fold = Fold(site, bare.leaving_out([site]), classes, event, whole.settings.rounds)
        try:
            with muted():
                record = learn(fold)
        except InputError as error:
            warn_privately("No rules could be learned without %s. %s", site, error)
            continue
        if (found := _score(federation, site, record, whole)) is not None:
            scores[site], literals[site] = found, record.metrics.literals
    advance("Sites left out", len(sites), len(sites))
    course = {"site_left_out": _summarise(scores, literals), "exchanges": federation.exchanges}
    return replace(whole, metrics=whole.metrics.model_copy(update=course))


def _score(
    federation: GridFederation, site: str, fold: RunRecord, whole: RunRecord
) -> Metrics | None:
    """Score the rules learned without a site on all its rows, as the `whole` run would."""
    model = fold.model
    asked = federation.changing(
        vocabulary=model.vocabulary, details=model.details, arrays=fold.arrays
    )
    answer = asked.exchange(each=[score_query(model, "all", at=site)]).each[0].get(site)
    if answer is None:
        log.warning("%s gave no figures for the rules that were learned without it.", site)
        return None
    if answer.doubted:
        log.warning(
            "The rules learned without %s use %s, which it lacks or holds in another form.",
            site,
            listed(answer.doubted),
        )
    everyone = whole.metrics.participants
    return hidden_alike(answer.metrics, everyone.sites.get(site) if everyone else None)


def _summarise(sites: Mapping[str, Metrics], literals: Mapping[str, int]) -> LeftOut | None:
    """Each site counts the same, as the next one might be any of them."""
    scored = [site for site in sites.values() if site.accuracy is not None]
    if not scored:
        return None
    majorities = [site.majority_accuracy for site in scored if site.majority_accuracy is not None]
    return LeftOut(
        accuracy=fmean(site.accuracy or 0 for site in scored),
        majority_accuracy=fmean(majorities) if len(majorities) == len(scored) else None,
        sites=dict(sites),
        spread=spread_of(sites),
        literals=dict(literals),
    )
