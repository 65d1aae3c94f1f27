"""The sum queries behind one set of metrics, and the metrics from their sums."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from rulemeld.data.subgroups import Subgroups
from rulemeld.errors import InputError
from rulemeld.logic import metrics
from rulemeld.logic.estimates import Floats, Outcomes
from rulemeld.logic.fixed_point import Weights
from rulemeld.logic.formulas import Join
from rulemeld.logic.grammar import format_classes, parse_formula
from rulemeld.logic.metrics import Counts
from rulemeld.logic.rules import RuleList
from rulemeld.logic.scorecard import Form
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.columns import Description
from rulemeld.protocol.figures import ClassFigures, Metrics
from rulemeld.protocol.queries import Part, SumQuery
from rulemeld.protocol.scoring import CountJoins, CountMatches, CountModel, CountPairs, Within
from rulemeld.protocol.training import Round
from rulemeld.runs.disclosure import guard_groups, with_safe_curves, without_small_classes
from rulemeld.runs.model import RuleModel
from rulemeld.runs.performance import with_estimates
from rulemeld.runs.record import LocalRule

MOST_TREES = 100  # every site scores each, so the work grows with the square of their number


def has_repeats(descriptions: Mapping[str, Description]) -> bool:
    """Whether a person may have several rows at any site."""
    return any(own.group or own.copies for own in descriptions.values())


@dataclass(frozen=True)
class Measured:
    """A list's rows by (deciding rule, class), their `pairs`, and the metrics that need no more."""

    rules: Form
    matches: Counts
    pairs: Counts | None
    metrics: Metrics

    def with_estimates(
        self, probabilities: Floats, event: int | None, least: int | None
    ) -> Metrics:
        """The metrics with the field's figures, and with its curves if `least` is given."""
        if not self.metrics.rows:
            return self.metrics
        outcomes = Outcomes(self.matches, self.rules.outcomes, self.pairs)
        return with_estimates(self.metrics, outcomes, probabilities, event, least)


@dataclass(frozen=True)
class Measurement:
    """One rule list on one part of the rows. `weights` is None where there is no model."""

    rules: Form
    classes: tuple[str, ...]
    part: Part
    class_formulas: bool = False
    weights: Weights | None = None
    without: tuple[str, ...] = ()
    has_repeats: bool = False
    within: Within | None = None

    def queries(self) -> list[SumQuery]:
        """Return what must be summed, in the order in which `read` takes the totals."""
        formulas = (
            RuleList(self.rules.rules, 0).formulas(len(self.classes))
            if self.class_formulas
            else None
        )
        queries: list[SumQuery] = [
            kind(
                ordered=self.rules.clauses,
                points=self.rules.points,
                part=self.part,
                within=self.within,
            )
            for kind in (CountMatches, CountPairs)[: 1 + self.has_repeats]
        ]
        if formulas is not None:
            joins = [Join(label, "or", (formula,)) for label, formula in enumerate(formulas)]
            queries.append(CountJoins.of(joins, self.part))
        if self.weights is not None:
            rules = self.rules if formulas is None else None
            queries.append(
                CountModel(arrays=self.weights, formulas=formulas, rules=rules, part=self.part)
            )
        return [query.model_copy(update={"without": self.without}) for query in queries]

    def read(self, totals: Iterator[Counts]) -> Measured:
        """Take this measurement's totals."""
        matches, pairs = next(totals), next(totals) if self.has_repeats else None
        confusion = self.rules.confusion(matches)
        fired = next(totals) if self.class_formulas else metrics.one_against_rest(confusion)
        model = next(totals) if self.weights is not None else None
        members = matches.sum(axis=0)
        rows = int(members.sum())
        if not rows:
            return Measured(self.rules, matches, pairs, Metrics(rows=0))
        guessing = RuleList((), majority := int(members.argmax())).confusion(members[np.newaxis])
        found = Metrics(
            rows=rows,
            accuracy=metrics.accuracy(confusion),
            macro_f1=metrics.macro_f1(confusion),
            coverage=1 - matches[-1].sum() / rows if self.rules.points is None else None,
            majority=self.classes[majority],
            majority_accuracy=metrics.accuracy(guessing),
            majority_macro_f1=metrics.macro_f1(guessing),
            model_accuracy=None if model is None else model[:, 1].sum() / rows,
            rule_accuracy=metrics.mean_rule_accuracy(fired, members),
            rule_fidelity=None
            if model is None
            else metrics.mean_rule_accuracy(model[:, 2:], model[:, 0]),
            confusion=confusion.tolist(),
            classes=dict(zip(self.classes, class_figures(fired, members, model), strict=True)),
        )
        return Measured(self.rules, matches, pairs, found)


class SubgroupMeasurement:
    """A model's rules in each subgroup of one column."""

    def __init__(
        self,
        subgroups: Subgroups,
        model: RuleModel,
        part: Part,
        has_repeats: bool,
        without: tuple[str, ...] = (),
    ) -> None:
        self._model = model
        self._each = {
            name: Measurement(
                model.form,
                model.classes,
                part,
                without=without,
                has_repeats=has_repeats,
                within=Within(subgroups.feature, clause),
            )
            for name, clause in subgroups.clauses.items()
        }

    def queries(self) -> list[SumQuery]:
        """Return what must be summed, in the order in which `read` takes the totals."""
        return [query for own in self._each.values() for query in own.queries()]

    def read(self, totals: Iterator[Counts], whole: Metrics, least: int) -> dict[str, Metrics]:
        """Take those totals, and hide what rests on fewer than `least` rows."""
        probabilities, event = self._model.class_probabilities(), self._model.event
        measured = {name: own.read(totals) for name, own in self._each.items()}
        found = {
            name: with_safe_curves(
                own.with_estimates(probabilities, event, least), own.matches, least
            )
            for name, own in measured.items()
            if own.metrics.rows
        }
        if least == 1:
            return found
        return guard_groups(
            {n: without_small_classes(own, least) for n, own in found.items()}, whole, least
        )


def class_figures(
    fired: Counts, members: Counts, model: Counts | None = None
) -> list[ClassFigures]:
    """Score each class's rule by its hits and false alarms, `(classes, 2)`, and by `CountModel`."""
    rows, figures = int(members.sum()), []
    for label, own in enumerate(members.tolist()):
        by_net = {}
        if model is not None:
            chosen, _, hits, false_alarms = model[label].tolist()
            fidelity = metrics.rule_score("accuracy", hits, false_alarms, chosen, rows)
            by_net = {"net_rows": chosen, "fidelity": fidelity}
        figures.append(ClassFigures(rows=own, **_scores(fired[label], own, rows), **by_net))
    return figures


def _scores(fired: Counts, members: int, rows: int) -> dict[str, float]:
    hits, false_alarms = fired.tolist()
    kinds: Sequence[metrics.RuleScore] = ("accuracy", "f1")
    return {kind: metrics.rule_score(kind, hits, false_alarms, members, rows) for kind in kinds}


class LocalMeasurement:
    """The rules that each site sent in one round, or its tree, on the test rows of all sites."""

    def __init__(
        self, played: Round | None, trees: Mapping[str, RuleList], vocabulary: Vocabulary
    ) -> None:
        self._trees, self._classes = trees, vocabulary.classes
        self._sent: dict[tuple[str, str], LocalRule] = {}
        self._joins: dict[tuple[str, str], Join] = {}
        if played is None:
            return
        labels = {name: label for label, name in enumerate(vocabulary.classes)}
        for site, own in played.sites.items():
            for name, sent in own.rules.items():
                self._sent[site, name] = LocalRule(rule=sent.rule, selected=sent.selected)
                with suppress(InputError):  # A vocabulary that was fitted again may lack a channel.
                    formula = parse_formula(sent.rule, vocabulary)
                    self._joins[site, name] = Join(labels[name], "or", (formula,))
        for site, tree in trees.items():
            for name, text in format_classes(tree, vocabulary).items():
                self._sent[site, name] = LocalRule(rule=text, selected=bool(played.weights[site]))
        if len(trees) > MOST_TREES:
            self._trees = {site: tree for site, tree in trees.items() if played.weights[site]}

    def queries(self) -> list[SumQuery]:
        """Return what must be summed, in the order in which `read` takes the totals."""
        joined = [CountJoins.of(list(self._joins.values()), "test")] if self._joins else []
        trees = (CountMatches(ordered=tree.clauses, part="test") for tree in self._trees.values())
        return [*joined, *trees]

    def read(self, totals: Iterator[Counts], test: Metrics) -> dict[str, dict[str, LocalRule]]:
        """Take this measurement's totals. `test` is any rule list's, for the classes' sizes."""
        fired = dict(zip(self._joins, next(totals), strict=True)) if self._joins else {}
        for site, tree in self._trees.items():
            counts = metrics.one_against_rest(tree.confusion(next(totals)))
            fired |= {(site, name): own for name, own in zip(self._classes, counts, strict=True)}
        found: dict[str, dict[str, LocalRule]] = {}
        for (site, name), rule in self._sent.items():
            if test.rows and (site, name) in fired:
                scores = _scores(fired[site, name], test.classes[name].rows, test.rows)
                rule = rule.model_copy(update=scores)
            found.setdefault(site, {})[name] = rule
        return found
