"""A site's answer to each query: agreeing on a vocabulary, training, and scoring."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

import numpy as np

from rulemeld.clients import figures, habits, searching
from rulemeld.data.datasets import FEW_COPIES, fingerprint, schema_of
from rulemeld.data.features import (
    PUBLIC_EDGES,
    SKETCH_LENGTH,
    count_categories,
    count_values,
    names_in_buckets,
)
from rulemeld.data.image_folders import holds_images, own_range
from rulemeld.learners.base import Handlers, Site
from rulemeld.learners.extraction import concept_signs
from rulemeld.logic import metrics
from rulemeld.logic.formulas import Clause, tidy
from rulemeld.logic.rows import Rows
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.sampling import generator, is_drawn
from rulemeld.logic.scorecard import Form, count_rows
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.columns import (
    CategoryNames,
    CountCategories,
    CountValues,
    Describe,
    Description,
    NameCategories,
)
from rulemeld.protocol.noisy import CountNoisily
from rulemeld.protocol.queries import Counted, Payload, Query, SumQuery
from rulemeld.protocol.scoring import (
    Agreement,
    CountJoins,
    CountMatches,
    CountModel,
    CountPairs,
    CrossCheck,
    ScoringQuery,
    SiteResult,
    SiteResults,
    TryRules,
)
from rulemeld.protocol.training import GrowTree, SumWeights, Train, Tree, Update
from rulemeld.runtime.tuning import on_all_cores
from rulemeld.settings.run import LrXflSettings


def query_types(site: Site) -> dict[str, type[Query]]:
    """The queries that this site understands, by their names on the wire."""
    kinds: list[type[Query]] = [*_HANDLERS, *site.learner_handlers, SumWeights, CountNoisily]
    return {kind.__name__: kind for kind in kinds}


def answer(site: Site, query: Query) -> Payload:
    """Return the whole answer, before the gate applies the site's policy to it."""
    if isinstance(query, SumQuery) and site.data.name in query.without:
        return Counted.zeros(query.shape(site.config))
    kind = type(query)
    return (site.learner_handlers.get(kind) or _HANDLERS[kind])(site, query)


def _describe(site: Site, query: Describe) -> Description:
    data, images = site.data, holds_images(site.data.train)
    span = own_range([data.train, data.test], site.config.settings) if images else None
    return Description(
        table=schema_of(data),
        unlabelled=data.unlabelled,
        images=images,
        intensity_range=span,
        fingerprint=fingerprint(data),
        group=data.group,
        copies=data.copies > FEW_COPIES,
    )


def _count_values(site: Site, query: CountValues) -> Counted:
    def count(position: int) -> metrics.Counts:
        column = site.column(query.columns[position])
        values = np.full(len(column.values), np.nan) if column.kind == "text" else column.values
        return count_values(values, query.arrays.get(str(position), PUBLIC_EDGES))

    columns = len(query.columns)
    counts = on_all_cores(count, range(columns), columns * len(site.data.train))
    return Counted.of(np.concatenate([np.zeros(0, np.int64), *counts]))


def _count_categories(site: Site, query: CountCategories) -> Counted:
    sketches = [count_categories(site.column(name)) for name in query.columns]
    return Counted.of(np.array(sketches, np.int64).reshape(-1, SKETCH_LENGTH))


def _name_categories(site: Site, query: NameCategories) -> CategoryNames:
    wanted = query.buckets.items()
    return CategoryNames(names={n: names_in_buckets(site.column(n), b) for n, b in wanted})


_MAX_LEAVES = 4096


def is_reliable(
    confusion: metrics.Counts, settings: LrXflSettings, is_global: bool = False
) -> bool:
    """LR-XFL's accuracy threshold: only a model that passes it may propose rules.

    Accuracy alone would pass a model that only ever predicts the majority. At a site of one
    class it is all there is, and says something only if the model `is_global`.
    """
    informedness = metrics.informedness(confusion)
    if is_global and np.count_nonzero(confusion.sum(axis=1)) == 1:
        informedness = 2 * metrics.accuracy(confusion) - 1
    is_informed = informedness > 0 and informedness >= settings.gate_informedness
    return is_informed and metrics.accuracy(confusion) >= settings.gate_accuracy


def train(site: Site, query: Train) -> Update:
    """LR-XFL's Algorithm 1, lines 3 to 6."""
    settings = site.config.settings
    rows, judged = _split_for_judging(site)
    rng = generator(settings.seed, query.round, site.data.name)
    weights = site.learner.train(rows, dict(sorted(query.arrays.items())), site.config, rng)
    predicted = site.learner.classify(judged, weights, site.config)
    confusion = metrics.cross_count(judged.labels, predicted, (rows.classes, rows.classes))
    is_global = site.learner.follows_sites  # such a model was fitted with its vocabulary
    passed = not query.check_accuracy or is_reliable(confusion, settings.lr_xfl, is_global)
    proposals = site.learner.explain(rows, weights, site.config, query.connector) if passed else []
    loss = site.learner.loss(rows, weights, site.config)
    loss = round(loss, 4) if loss is not None and isfinite(loss) else None
    return Update(
        arrays=weights, rows=rows.size, reliable=passed, rules=tuple(proposals), loss=loss
    )


def _split_for_judging(site: Site) -> tuple[Rows, Rows]:
    """Return the rows to train on, and those on which the result is judged."""
    rows, settings = site.rows("train"), site.config.settings
    held = is_drawn(site.data.train.keys, settings.lr_xfl.site_validation_fraction, "gate")
    if held.all() or not held.any():
        return rows, rows
    return rows.derive("judging", lambda: (rows.take(~held), rows.take(held)))


def _grow_tree(site: Site, query: GrowTree) -> Tree:
    from sklearn.tree import DecisionTreeClassifier

    rows, settings, vocabulary = site.rows("train"), site.config.settings, site.config.agreed
    tree = DecisionTreeClassifier(
        max_depth=settings.ddt.max_depth,
        min_samples_leaf=query.min_leaf,
        max_leaf_nodes=_MAX_LEAVES,
        random_state=int(generator(settings.seed, "tree", site.data.name).integers(2**31)),
    ).fit(concept_signs(rows, vocabulary) > 0, rows.labels)
    *leaves, last = _leaves(tree, 0, (), vocabulary)
    # The tree sends whatever fails every test to its last leaf.
    rules = (*leaves, last) if last.clause else tuple(leaves)
    return Tree(rows=rows.size, rules=RuleList(rules, last.label))


def _leaves(tree: Any, node: int, path: Clause, vocabulary: Vocabulary) -> Iterator[Rule]:
    """Yield the leaves, those where a concept holds first."""
    nodes = tree.tree_
    if nodes.children_left[node] < 0:
        if (clause := tidy(path)) is not None:
            yield Rule(clause, int(tree.classes_[nodes.value[node].argmax()]))
        return
    concept = vocabulary.concepts[nodes.feature[node]]
    yield from _leaves(tree, nodes.children_right[node], (*path, concept), vocabulary)
    # The tree sends missing cells this way, but the negation would not match them. It can be
    # left out, because the rules before have taken the rows where the concept holds.
    negation = vocabulary.complements.get(concept)
    rest = path if negation is None else (*path, negation)
    yield from _leaves(tree, nodes.children_left[node], rest, vocabulary)


def _score(site: Site, query: ScoringQuery) -> Counted:
    return Counted.of(site.total(query)[0])


def _cross_check(site: Site, query: CrossCheck) -> Agreement:
    rows = site.rows("train")
    checked = site.learner.cross_check(rows, site.config)
    confusion = metrics.cross_count(rows.labels, checked, (rows.classes, rows.classes))
    is_shown = confusion.sum() >= site.config.settings.min_count
    agreement = metrics.agreement(confusion) if is_shown else None
    return Agreement(
        informedness=round(agreement[0], 3) if agreement else None,
        informedness_error=max(round(agreement[1], 3), 0.001) if agreement else None,
    )


def _try_rules(site: Site, query: TryRules) -> SiteResults:
    rows, least = site.rows(query.part), site.config.settings.min_count
    return SiteResults(results=tuple(_result(rules, rows, least) for rules in query.lists))


def _result(rules: Form, rows: Rows, least: int) -> SiteResult:
    matches = count_rows(rows, rules.clauses, rules.points)
    confusion = rules.confusion(matches)
    support = matches.sum(axis=1).tolist()
    correct = matches[np.arange(len(matches)), rules.outcomes].tolist()
    is_shown = rows.size >= least
    return SiteResult(
        rows=rows.size,
        accuracy=round(metrics.accuracy(confusion), 3) if is_shown else None,
        macro_f1=round(metrics.macro_f1(confusion), 3) if is_shown else None,
        support=tuple(n if n >= least else None for n in support),
        precision=tuple(
            round(k / n, 2) if n >= least else None for k, n in zip(correct, support, strict=True)
        ),
    )


_HANDLERS: Handlers = {
    Describe: _describe,
    CountValues: _count_values,
    CountCategories: _count_categories,
    NameCategories: _name_categories,
    Train: train,
    GrowTree: _grow_tree,
    **dict.fromkeys([CountMatches, CountPairs, CountJoins, CountModel], _score),
    CrossCheck: _cross_check,
    TryRules: _try_rules,
    **figures.HANDLERS,
    **habits.HANDLERS,
    **searching.HANDLERS,
}
