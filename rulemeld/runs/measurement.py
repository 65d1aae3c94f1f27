"""The sum queries behind one set of metrics, and the metrics from their sums."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rulemeld.logic import metrics
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Join
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.protocol.queries import Part, SumQuery
from rulemeld.protocol.scoring import CountJoins, CountMatches, CountModel
from rulemeld.runs.record import Metrics


@dataclass(frozen=True)
class Measurement:
    """One rule list on one part of the rows. `weights` is None where there is no model."""

    rules: RuleList
    classes: int
    part: Part
    class_formulas: bool = False
    weights: Weights | None = None
    without: tuple[str, ...] = ()

    def queries(self) -> list[SumQuery]:
        """Return what must be summed, in the order in which `read` takes the totals."""
        formulas = self.rules.formulas(self.classes) if self.class_formulas else None
        queries: list[SumQuery] = [CountMatches(ordered=self.rules.clauses, part=self.part)]
        if formulas is not None:
            joins = [Join(label, "or", (formula,)) for label, formula in enumerate(formulas)]
            queries.append(CountJoins.of(joins, self.part))
        if self.weights is not None:
            rules = self.rules if formulas is None else None
            queries.append(
                CountModel(arrays=self.weights, formulas=formulas, rules=rules, part=self.part)
            )
        return [query.model_copy(update={"without": self.without}) for query in queries]

    def read(self, totals: Iterator[Counts], majority: int) -> tuple[Counts, Metrics]:
        """Take this measurement's totals. Return the counts by (rule, class), and the metrics."""
        matches = next(totals)
        confusion = self.rules.confusion(matches)
        fired = next(totals) if self.class_formulas else metrics.one_against_rest(confusion)
        model = next(totals) if self.weights is not None else None
        members = matches.sum(axis=0)
        rows = int(members.sum())
        if not rows:
            return matches, Metrics(rows=0)
        guessing = RuleList((), majority).confusion(members[np.newaxis])
        return matches, Metrics(
            rows=rows,
            accuracy=metrics.accuracy(confusion),
            macro_f1=metrics.macro_f1(confusion),
            coverage=1 - matches[-1].sum() / rows,
            majority_accuracy=metrics.accuracy(guessing),
            majority_macro_f1=metrics.macro_f1(guessing),
            model_accuracy=None if model is None else model[:, 1].sum() / rows,
            rule_accuracy=metrics.mean_rule_accuracy(fired, members),
            rule_fidelity=None
            if model is None
            else metrics.mean_rule_accuracy(model[:, 2:], model[:, 0]),
            confusion=confusion.tolist(),
        )
