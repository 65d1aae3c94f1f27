"""The learners by name. Each is imported only when chosen, since image learners need torch."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rulemeld.errors import InputError, suggest

if TYPE_CHECKING:
    from rulemeld.learners.base import Learner
    from rulemeld.settings.run import Settings

LearnerFactory = Callable[["Settings"], "Learner"]

LEARNERS = {
    "entropy": "rulemeld.learners.concepts:ConceptLearner",
    "visionlogic": "rulemeld.learners.visionlogic.learner:VisionLogicLearner",
}


def make_learner(settings: "Settings") -> "Learner":
    if settings.learner not in LEARNERS:
        raise InputError(
            f"There is no learner {settings.learner!r}. {suggest(settings.learner, LEARNERS)}"
        )
    return resolve_name(LEARNERS[settings.learner])(settings)
