"""Which predicates the gallery shows for each class, and on which images."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.api.grounding.image_run import ImageRun, is_threshold
from rulemeld.data.conform import recode
from rulemeld.data.image_folders import CLASS, image_paths
from rulemeld.logic.formulas import Condition
from rulemeld.logic.table import Table, format_number
from rulemeld.progress import log
from rulemeld.vision.counting import Floats
from rulemeld.vision.grounding.concepts import Concept, Role, Share

_FROM_PROFILE = 2


class Selection(NamedTuple):
    """A concept without its findings yet, and the images on which to ground it."""

    concept: Concept
    paths: list[str]


def select(run: ImageRun, images: Table, per_predicate: int) -> list[Selection]:
    """Take the first images on which each predicate is on, for each class that has images.

    A predicate that must be off is shown only once, and by choice where a class needs it on.
    """
    selections = list(_select_each(run, images, per_predicate))
    homes: dict[str, str] = {}
    for concept, paths in sorted(selections, key=lambda each: each.concept.role == "off"):
        if paths:
            homes.setdefault(concept.condition, concept.label)
    for position, (concept, _) in enumerate(selections):
        home = homes.get(concept.condition, concept.label)
        if concept.role == "off" and home != concept.label:
            selections[position] = Selection(replace(concept, shown_under=home), [])
    return selections


def _select_each(run: ImageRun, images: Table, per_predicate: int) -> Iterator[Selection]:
    paths, features = image_paths(images), run.features(images)
    labels = _labels(run, images, features)
    for label in np.unique(labels).tolist():
        own = labels == label
        for condition, role in class_predicates(run, label).items():
            predicate = run.predicate(condition)
            is_on = np.array([predicate.holds(z) for z in features[:, predicate.channel].tolist()])
            concept = Concept(
                label=run.model.classes[label],
                predicate=predicate,
                condition=_unnamed(condition),
                name=run.model.vocabulary.by_name[condition.column].display_name,
                role=role,
                on_in_class=Share(int(is_on[own].sum()), int(own.sum())),
                on_elsewhere=Share(int(is_on[~own].sum()), int((~own).sum())),
            )
            rows = np.flatnonzero(is_on & (~own if role == "off" else own))[:per_predicate]
            yield Selection(concept, [paths[row] for row in rows])


def class_predicates(run: ImageRun, label: int) -> dict[Condition, Role]:
    """Return what a class's rules need, in the order in which they first need it."""
    roles: dict[Condition, Role] = {}
    for rule in run.model.rule_list.rules:
        for condition in filter(is_threshold, rule.clause if rule.label == label else ()):
            if run.needs_presence(condition):
                roles[condition] = "on"
            else:
                roles.setdefault(condition.negated(), "off")
    if "on" not in roles.values():  # such as the class of `otherwise`
        conditions, ranks = run.score.predicates.conditions, run.score.ranks[label]
        for position in np.argsort(ranks, kind="stable")[:_FROM_PROFILE]:
            if ranks[position] < len(ranks):  # The worst rank is for what the class never showed.
                roles.setdefault(conditions[position], "profile")
    return dict(sorted(roles.items(), key=lambda entry: entry[1] == "off"))


def _unnamed(condition: Condition) -> str:
    return f"{condition.column} {condition.op} {format_number(float(condition.value or 0))}"


def _labels(run: ImageRun, images: Table, features: Floats) -> NDArray[np.intp]:
    """An image's class is its subfolder, if the run knows that, or else what the network says."""
    labels = run.head.predict(features)
    named = np.zeros(len(images), bool)
    if CLASS in images.columns:
        positions = recode(images.columns[CLASS], run.model.classes).values
        named = (positions >= 0) & (positions < len(run.model.classes))
        labels[named] = positions[named]
    if not named.all():
        log.warning(
            "%s: %d image(s) are in no class's subfolder, and take the net's class.",
            images.source,
            (~named).sum(),
        )
    return labels
