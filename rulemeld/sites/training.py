"""A site's part in a training round, for LR-XFL and for DDT."""

from collections.abc import Iterator
from typing import Any

from rulemeld.learners.base import BriefedSite, Handlers
from rulemeld.learners.extraction import concept_signs
from rulemeld.logic import metrics
from rulemeld.logic.dnf import Clause, tidy
from rulemeld.logic.randomness import generator
from rulemeld.logic.rows import Rows
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.protocol.training import GrowTree, Train, Tree, Update
from rulemeld.settings.algorithms import LrXflSettings

_MAX_LEAVES = 4096


def passes_gate(confusion: metrics.Counts, settings: LrXflSettings) -> bool:
    """Accuracy alone would pass a model that only ever predicts the majority."""
    informedness = metrics.informedness(confusion)
    is_informed = informedness > 0 and informedness >= settings.gate_informedness
    return is_informed and metrics.accuracy(confusion) >= settings.gate_accuracy


def _train(site: BriefedSite, question: Train) -> Update:
    settings = site.brief.settings
    rows, judged = _split_for_gate(site)
    rng = generator(settings.seed, question.round, site.data.name)
    weights = site.learner.train(rows, dict(sorted(question.arrays.items())), site.brief, rng)
    predicted = site.learner.classify(judged, weights, site.brief)
    confusion = metrics.cross_count(judged.labels, predicted, (rows.classes, rows.classes))
    passed = not question.gate or passes_gate(confusion, settings.lr_xfl)
    proposals = (
        site.learner.explain(rows, weights, site.brief, question.connector) if passed else []
    )
    return Update(arrays=weights, rows=rows.size, passed_gate=passed, proposals=tuple(proposals))


def _split_for_gate(site: BriefedSite) -> tuple[Rows, Rows]:
    """Return the rows to train on, and those on which the gate judges the result."""
    rows, settings = site.rows("train"), site.brief.settings
    held = int(settings.lr_xfl.site_validation_fraction * rows.size)
    if not held:
        return rows, rows
    order = generator(settings.seed, "gate", site.data.name).permutation(rows.size)
    return rows.derive("gate", lambda: (rows.take(order[held:]), rows.take(order[:held])))


def _grow_tree(site: BriefedSite, question: GrowTree) -> Tree:
    from sklearn.tree import DecisionTreeClassifier

    rows, settings, vocabulary = site.rows("train"), site.brief.settings, site.brief.agreed
    tree = DecisionTreeClassifier(
        max_depth=settings.ddt.max_depth,
        min_samples_leaf=question.min_leaf,
        max_leaf_nodes=_MAX_LEAVES,
        random_state=int(generator(settings.seed, "tree", site.data.name).integers(2**31)),
    ).fit(concept_signs(rows, vocabulary) > 0, rows.labels)
    *leaves, last = _leaves(tree, 0, (), vocabulary)
    # The tree sends whatever fails every test to its last leaf.
    return Tree(rules=RuleList((*leaves, last) if last.clause else tuple(leaves), last.label))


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


HANDLERS: Handlers = {Train: _train, GrowTree: _grow_tree}
