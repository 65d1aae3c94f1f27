"""The server's side of VisionLogic, top to bottom (sections 3.1, 3.2 and C.2).

`settle_head` fixes the net that is explained. `learn_rank_score` then seeds
the thresholds, trains them by Eq. 5, hardens them, and builds the profiles of Eq. 7.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import count
from math import inf, sqrt
from statistics import fmean
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from rulemeld.errors import InputError
from rulemeld.learners.visionlogic import queries, thresholds
from rulemeld.learners.visionlogic.head import Head, Moments, fit_head
from rulemeld.learners.visionlogic.images import BackboneDetails
from rulemeld.learners.visionlogic.queries import as_arrays
from rulemeld.learners.visionlogic.rank_score import SCORE_COUNTS, RankScore
from rulemeld.learners.visionlogic.seeds import (
    ChannelBins,
    ChannelHistograms,
    balanced_seeds,
    quantile_seeds,
)
from rulemeld.learners.visionlogic.thresholds import Batch, Student, Trained
from rulemeld.logic.metrics import Counts
from rulemeld.progress import advance, log
from rulemeld.protocol.federation import Federation
from rulemeld.settings.run import VisionSettings
from rulemeld.vision.predicates import Predicates

_SUSPECT_FRACTION = 0.75  # A pretrained head has more of its own classes' images right.
_QUANTILES = 0.05, 0.1, 0.2, 0.4, 0.8  # of the seeds; the last is the paper's
_HEADROOM = 0.95  # New images fire a little more or less than those that set the thresholds.


def settle_head(
    federation: Federation, head: Head | None, *, is_frozen: bool
) -> tuple[Head, Moments]:
    """Return the head, which the sites fit if there is none, and the channels' moments.

    A fit asks for moments only once: two sums over nearly the same images would give one away.
    """
    if head is None or not is_frozen:
        moments = Moments.of(federation.total(queries.CountMoments(only_correct=False))[0])
        return head or _train_head(federation, moments), moments
    federation = federation.changing(arrays=as_arrays(head))
    return head, Moments.of(federation.total(queries.CountMoments(only_correct=True))[0])


def warn_of_a_strange_head(federation: Federation, moments: Moments) -> None:
    """A class's name may match one of ImageNet's by accident."""
    settings = federation.config.settings.vision
    offered = sum(federation.site_rows.values()) * (1 - settings.validation_fraction)
    if 0 < (usable := moments.images.sum() / offered) < _SUSPECT_FRACTION:
        log.warning(
            "Only about %.0f%% of the images are usable under the pretrained head. If your "
            "classes are not ImageNet's of the same names, set vision.head=trained.",
            100 * usable,
        )


def _repeats(federation: Federation) -> float:
    """How often an average image is in a weighted sum."""
    weights, rows = BackboneDetails.of(federation.config.details).site_weights, federation.site_rows
    return fmean(list(weights.values()), [rows[site] for site in weights]) if weights else 1


def _train_head(federation: Federation, moments: Moments) -> Head:
    if np.count_nonzero(moments.images) < 2:
        raise InputError(
            "Too few images: a site takes part for a class only with two or more of it. "
            "Add images, or use fewer sites."
        )
    steps, done = federation.config.settings.vision.head_steps, count()

    def summed_gradient(head: Head) -> Counts:
        advance("Training the head", next(done), steps)
        return federation.total(queries.CountHeadGradient(arrays=as_arrays(head)))[0]

    head = fit_head(moments, summed_gradient, steps, repeats=_repeats(federation))
    advance("Training the head", steps, steps)
    return head


class _Hardened(NamedTuple):
    """`faithful` of the validation `images` get the network's class from `score`."""

    name: str
    score: RankScore
    images: int
    faithful: int

    @property
    def fidelity(self) -> float | None:
        return self.faithful / self.images if self.images else None


def learn_rank_score(
    federation: Federation, head: Head, moments: Moments
) -> tuple[RankScore, dict[str, JsonValue]]:
    """Seed, train, harden and rank. Also return what each step did to validation fidelity."""
    settings = federation.config.settings.vision
    budget = _HEADROOM * settings.max_active or inf
    if not moments.images.any():
        raise InputError(
            "No site has two images of one class that the net classifies rightly. "
            "Add images, use fewer sites, check vision.class-order, or set vision.head=trained."
        )
    bins = ChannelBins.of(moments)
    (counts,) = federation.total(queries.CountActivations(arrays=vars(bins)))
    histograms = ChannelHistograms(bins, counts[0])
    seeds = _seeds(head, moments, histograms, counts[1:], settings)
    judged = _harden(federation, {name: histograms.tighten(p, budget) for name, p in seeds.items()})
    if not judged:
        raise InputError(
            "No predicate is true of any image. Add images that differ, or lower "
            "vision.seed-quantile."
        )
    seed = _best(judged, errors=2)  # among this many rivals, one often leads by luck
    metrics: dict[str, JsonValue] = {"seeds": seed.name, "validation_fidelity": seed.fidelity}
    if not settings.epochs:
        return seed.score, metrics
    trained = _train(federation, seed.score.predicates, moments, histograms, budget)
    if not (after := _harden(federation, {"trained": trained.student.predicates})):
        return seed.score, metrics | {"kept": "seeds"}  # Training moved them beyond every image.
    (hardened,) = after
    windows = sorted(Counter(trained.windows).items())
    kept = hardened if settings.keep == "trained" else _best([hardened, seed], errors=1)
    return kept.score, metrics | {
        "after_training": hardened.fidelity,
        "epochs": len(trained.divergences) - 1,
        "first_divergence": trained.divergences[0],
        "least_divergence": min(trained.divergences),
        "kept": "trained" if kept is hardened else "seeds",
        "rank_windows": {f"top {k}": n for k, n in windows} if settings.rank_windows else None,
    }


def _seeds(
    head: Head,
    moments: Moments,
    histograms: ChannelHistograms,
    influential: Counts,
    given: VisionSettings,
) -> dict[str, Predicates]:
    quantiles = _QUANTILES if given.seed_quantile is None else [given.seed_quantile]
    seeds = {f"quantile {q:g}": quantile_seeds(histograms.bins, influential, q) for q in quantiles}
    if given.seed_quantile is not None or not given.max_active:
        return seeds
    per_class, budget = max(round(given.max_active), 1), _HEADROOM * given.max_active
    return {"balanced": balanced_seeds(head, moments, histograms, per_class, budget)} | seeds


def _harden(federation: Federation, named: Mapping[str, Predicates]) -> list[_Hardened]:
    """Round each set of thresholds and build its profiles; then try all on validation images.

    A set of which no predicate is ever true is left out.
    """
    hardened = {name: predicates.rounded() for name, predicates in named.items()}
    totals = federation.total(
        *(queries.CountPredicates(arrays=as_arrays(p)) for p in hardened.values())
    )
    scores = {
        name: RankScore.of(predicates, total[:, :, 0])
        for (name, predicates), total in zip(hardened.items(), totals, strict=True)
        if total.any()
    }
    if not scores:
        return []
    totals = federation.total(
        *(queries.CountRankScore(part="validation", arrays=as_arrays(s)) for s in scores.values())
    )
    return [
        _Hardened(name, score, int(total[0]), int(total[SCORE_COUNTS.index("faithful")]))
        for (name, score), total in zip(scores.items(), totals, strict=True)
    ]


def beats(hits: int, rival_hits: int, images: int, errors: int = 1) -> bool:
    """Whether one count of successes leads another by more than so many standard errors."""
    error = sqrt((hits + 1) * (images - hits + 1) / (images + 2))
    return bool(hits - rival_hits > errors * max(error, 1))


def _best(rivals: list[_Hardened], errors: int) -> _Hardened:
    """Return the first that none beats, so that luck on a few images does not choose."""
    most = max(rival.faithful for rival in rivals)
    return next(c for c in rivals if not beats(most, c.faithful, c.images, errors))


def _train(
    federation: Federation,
    seeds: Predicates,
    moments: Moments,
    histograms: ChannelHistograms,
    budget: float,
) -> Trained:
    settings = federation.config.settings.vision
    query = queries.CountPredicates(arrays=as_arrays(seeds), windows=settings.rank_windows)
    (appearances,) = federation.total(query)
    start = thresholds.warm_start(
        seeds, appearances, moments.images, histograms, settings.gate_width
    )

    def summed(student: Student, batch: Batch) -> tuple[Counts, Counts | None]:
        arrays = as_arrays(student)
        gradients = queries.CountGateGradients(arrays=arrays, **batch._asdict())
        if batch.number:
            return federation.total(gradients)[0], None
        total, divergence = federation.total(gradients, queries.CountDivergence(arrays=arrays))
        return total, divergence

    return thresholds.train_thresholds(
        start, summed, histograms, budget, settings, _repeats(federation)
    )
