"""The learners by name. Each is imported only when chosen, since image learners need torch."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rulemeld.errors import InputError, suggest

if TYPE_CHECKING:
    from rulemeld.learners.base import BaseLearner
    from rulemeld.settings.run import Settings

LearnerFactory = Callable[["Settings"], "BaseLearner"]

LEARNERS = {
    "entropy": "rulemeld.learners.entropy.concepts:ConceptLearner",
    "visionlogic": "rulemeld.learners.visionlogic.learner:VisionLogicLearner",
}


def check_learner(name: str) -> None:
    if name not in LEARNERS:
        raise InputError(f"There is no learner {name!r}. {suggest(name, LEARNERS)}")


def make_learner(settings: "Settings") -> "BaseLearner":
    check_learner(settings.learner)
    return resolve_name(LEARNERS[settings.learner])(settings)
