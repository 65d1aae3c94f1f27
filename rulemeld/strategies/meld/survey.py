"""What every search through summed counts shares: which sites and rows count, and for how much."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.bins import bins_of
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.sampling import BUCKETS, WEIGHT_UNIT, Draw
from rulemeld.logic.scorecard import Form
from rulemeld.progress import log
from rulemeld.protocol.federation import Federation
from rulemeld.protocol.queries import SumQuery
from rulemeld.protocol.searching import (
    CountBins,
    CountBuckets,
    CountCells,
    CountHeldOut,
    CountRepeats,
    CountSquares,
)
from rulemeld.strategies.base import Task
from rulemeld.strategies.meld.bad_sites import SiteChecks
from rulemeld.strategies.meld.chance import Chance
from rulemeld.strategies.meld.diagnostics import (
    design_effect,
    is_confounded,
    usual_mix,
    warn_of_leaks,
)
from rulemeld.strategies.meld.objective import Objective

Curve = dict[Form, float | None]


class Survey(ABC):
    """It starts without the sites in `set_aside`, and with `checks_sites` may change them.

    Sites that are `absent` neither count nor are judged.
    """

    def __init__(
        self,
        task: Task,
        set_aside: tuple[str, ...],
        *,
        checks_sites: bool,
        absent: tuple[str, ...] = (),
    ) -> None:
        self._task, self._absent = task, absent
        self._checks = SiteChecks(task.federation, set_aside, checks_sites, absent)
        self._validated: dict[int, float] = {}
        self._bins, self._rows = bins_of(task.vocabulary), sum(task.federation.site_rows.values())
        self._chance = Chance(self._bins, self._rows, len(task.vocabulary.classes))
        self._objective = Objective.of(task.settings, task.vocabulary)

    @property
    def set_aside(self) -> tuple[str, ...]:
        """The sites whose rows do not count."""
        return self._checks.set_aside

    @property
    def is_balanced(self) -> bool:
        """Whether the search, once it has run, weighted the sites to one mix of classes."""
        return bool(self._draw.mix)

    @abstractmethod
    def run(self, proposed: Sequence[Rule]) -> tuple[Form, Curve]:
        """Return the chosen rules, and the rules of each size with their validation score."""

    def _look(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Plan the draw. Return each class's rows, and what one of them will count for."""
        task, meld, bins = self._task, self._task.settings.meld, self._bins
        classes = len(task.vocabulary.classes)
        draw = Draw.first(self._rows, classes, hides=meld.steps > 2)
        descriptions = task.federation.descriptions.values()
        is_grouped = any(site.group or site.copies for site in descriptions)
        may_balance = meld.balance_sites and len(descriptions) > 1
        buckets, histograms, *others = self._trusted.total(
            CountBuckets(),
            CountBins.of_all(classes, draw),
            *[CountRepeats()] * is_grouped,
            *[CountSquares(draw=draw)] * may_balance,
        )
        members, self._draw = buckets.sum(axis=1), Draw.plan(buckets)
        repeats = design_effect(members, others[0]) if is_grouped else 1
        is_balanced = may_balance and is_confounded(histograms, others[-1], bins, repeats)
        if draw.misses_kinds(buckets):
            (histograms,) = self._trusted.total(CountBins.of_all(classes, draw := Draw()))
        if task.reads_tables:
            warn_of_leaks(histograms, bins)
        if is_grouped:  # a person with many rows is no kind of case
            self._draw = self._draw._replace(repeated=())
        counted = bins.rows_in(histograms)
        if is_balanced:
            log.info(
                "The sites differ in their classes and their rows, so each is weighted to one mix."
            )
            mix = usual_mix(others[-1])
            self._draw = self._draw._replace(mix=mix)
            (histograms,) = self._trusted.total(CountBins.of_all(classes, draw._replace(mix=mix)))
        self._unit = repeats * (WEIGHT_UNIT if is_balanced else 1)
        self._histograms = self._in_rows(histograms)
        weights = np.where(counted, bins.rows_in(self._histograms) / np.maximum(counted, 1), 1)
        if is_balanced:
            aimed = members.sum() * np.array(mix) * (members > 0)
            members, weights = aimed, weights * (members + 1e-9) / (aimed + 1e-9)
        return members, weights * np.array(self._draw.sample or [BUCKETS] * classes) / BUCKETS

    def _in_rows(self, counts: Counts) -> NDArray[Any]:
        """Turn sums into the number of independent rows that they are worth."""
        return counts if self._unit == 1 else counts / self._unit

    @property
    def _trusted(self) -> Federation:
        return self._task.federation.without((*self.set_aside, *self._absent))

    def _seeds_among(self, proposed: Sequence[Rule]) -> list[Rule]:
        """The expert's added rules, and then the sites', the latest first."""
        return list(dict.fromkeys([*self._task.constraints.offered, *reversed(proposed)]))

    def _exchange(
        self, cells: CountCells, bins: CountBins, trial: Sequence[Form], rules: RuleList
    ) -> list[NDArray[Any]]:
        """Return a step's two sums. Beside them, score `trial` and check the sites by `rules`."""
        summed, each = self._checks.ask(rules)
        answers = self._trusted.exchange([cells, bins, *self._held_out(trial), *summed], each)
        others = answers.totals[2:]
        self._validate(trial, others[: len(trial)])
        self._checks.learn(rules, others[len(trial) :], answers.each, self._chance)
        return list(map(self._in_rows, answers.totals[:2]))

    def _held_out(self, forms: Sequence[Form]) -> list[SumQuery]:
        return [CountHeldOut(ordered=f.clauses, points=f.points, draw=self._draw) for f in forms]

    def _validate(self, forms: Sequence[Form], held_out: Sequence[Counts]) -> None:
        for form, matches in zip(forms, held_out, strict=True):
            if matches.any():
                self._validated[form.literals] = self._objective.score(form.confusion(matches))

    def _curve(self, forms: Sequence[Form]) -> Curve:
        """The last of each size, with its validation score."""
        by_size = {form.literals: form for form in forms}
        return {by_size[size]: self._validation_score(size) for size in sorted(by_size)}

    def _validation_score(self, literals: int) -> float | None:
        """That of the list nearest in size that was found without the validation rows."""
        nearest = min(self._validated, key=lambda size: abs(size - literals), default=None)
        return None if nearest is None else self._validated[nearest]
