"""The server learns one set of predicates, and the class profiles, from the sites' sums."""

from collections import Counter
from collections.abc import Mapping
from math import inf, sqrt
from typing import NamedTuple

from pydantic import JsonValue

from rulemeld.errors import InputError
from rulemeld.logic.metrics import Counts
from rulemeld.protocol import images as ask
from rulemeld.protocol.federation import Federation
from rulemeld.settings.run import VisionSettings
from rulemeld.vision.distillation import Student
from rulemeld.vision.head import Head
from rulemeld.vision.predicates import Predicates
from rulemeld.vision.profiles import SCORE_COUNTS, RankScore
from rulemeld.vision.seeds import balanced_seeds, quantile_seeds
from rulemeld.vision.statistics import Grid, Histogram, Moments
from rulemeld.vision.stored import as_arrays
from rulemeld.vision.threshold_training import Batch, Trained, train_thresholds, warm_start

_QUANTILES = 0.05, 0.1, 0.2, 0.4, 0.8
_HEADROOM = 0.95  # new images fire a little more or less than those that set the thresholds


class _Candidate(NamedTuple):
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
            "Add images, use fewer sites, or set vision.head=trained."
        )
    grid = Grid.of(moments)
    (counts,) = federation.total(ask.CountActivations(arrays=vars(grid)))
    histogram = Histogram(grid, counts[0])
    seeds = _seeds(head, moments, histogram, counts[1:], settings)
    judged = _judge(federation, {name: p.within(budget, histogram) for name, p in seeds.items()})
    seed = _best(judged, errors=2)  # among this many rivals, one often leads by luck
    figures: dict[str, JsonValue] = {"seeds": seed.name, "validation_fidelity": seed.fidelity}
    if not settings.epochs:
        return seed.score, figures
    trained = _train(federation, seed.score.predicates, moments, histogram, budget)
    (hardened,) = _judge(federation, {"trained": trained.student.predicates})
    kept = hardened if settings.keep == "trained" else _best([hardened, seed], errors=1)
    return kept.score, figures | {
        "after_training": hardened.fidelity,
        "epochs": len(trained.divergences) - 1,
        "first_divergence": trained.divergences[0],
        "least_divergence": min(trained.divergences),
        "kept": "trained" if kept is hardened else "seeds",
        "rank_windows": _count_windows(trained) if settings.rank_windows else None,
    }


def _seeds(
    head: Head, moments: Moments, histogram: Histogram, influential: Counts, given: VisionSettings
) -> dict[str, Predicates]:
    quantiles = _QUANTILES if given.seed_quantile is None else [given.seed_quantile]
    seeds = {f"quantile {q:g}": quantile_seeds(histogram.grid, influential, q) for q in quantiles}
    if given.seed_quantile is not None or not given.max_active:
        return seeds
    per_class, budget = max(round(given.max_active), 1), _HEADROOM * given.max_active
    return {"balanced": balanced_seeds(head, moments, histogram, per_class, budget)} | seeds


def _judge(federation: Federation, named: Mapping[str, Predicates]) -> list[_Candidate]:
    """Harden each set and build its profiles; then try all on the validation images."""
    hardened = {name: predicates.rounded() for name, predicates in named.items()}
    totals = federation.total(
        *(ask.CountPredicates(arrays=as_arrays(p)) for p in hardened.values())
    )
    scores = {
        name: RankScore.of(predicates, total[:, :, 0])
        for (name, predicates), total in zip(hardened.items(), totals, strict=True)
        if total.any()
    }
    if not scores:
        raise InputError(
            "No predicate is true of any image. Add images that differ, or lower "
            "vision.seed-quantile."
        )
    totals = federation.total(
        *(ask.CountRankScore(part="validation", arrays=as_arrays(s)) for s in scores.values())
    )
    return [
        _Candidate(name, score, int(total[0]), int(total[SCORE_COUNTS.index("faithful")]))
        for (name, score), total in zip(scores.items(), totals, strict=True)
    ]


def beats(hits: int, rival_hits: int, images: int, errors: int = 1) -> bool:
    """Whether one count of successes leads another by more than so many standard errors."""
    error = sqrt((hits + 1) * (images - hits + 1) / (images + 2))
    return bool(hits - rival_hits > errors * max(error, 1))


def _best(candidates: list[_Candidate], errors: int) -> _Candidate:
    """Return the first that none beats, so that luck on a few images does not choose."""
    most = max(candidate.faithful for candidate in candidates)
    return next(c for c in candidates if not beats(most, c.faithful, c.images, errors))


def _train(
    federation: Federation, seeds: Predicates, moments: Moments, histogram: Histogram, budget: float
) -> Trained:
    settings = federation.config.settings.vision
    query = ask.CountPredicates(arrays=as_arrays(seeds), windows=settings.rank_windows)
    (appearances,) = federation.total(query)
    start = warm_start(seeds, appearances, moments.images, histogram, settings.gate_width)

    def summed(student: Student, batch: Batch) -> tuple[Counts, Counts | None]:
        arrays = as_arrays(student)
        gradients = ask.CountGateGradients(arrays=arrays, **batch._asdict())
        if batch.number:
            return federation.total(gradients)[0], None
        total, divergence = federation.total(gradients, ask.CountDivergence(arrays=arrays))
        return total, divergence

    return train_thresholds(start, summed, histogram, budget, settings)


def _count_windows(trained: Trained) -> JsonValue:
    return {f"top {k}": count for k, count in sorted(Counter(trained.windows).items())}
