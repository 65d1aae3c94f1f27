"""How rows become concepts, and how a site trains on them and proposes rules.

Each learner is imported only when chosen, since those for images need torch.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rulemeld.errors import InputError, suggest

if TYPE_CHECKING:
    from rulemeld.learners.base import BaseLearner
    from rulemeld.settings.run import Settings

LearnerFactory = Callable[["Settings"], "BaseLearner"]

LEARNERS = {
    "entropy": "rulemeld.learners.concepts:ConceptLearner",
    "visionlogic": "rulemeld.learners.visionlogic.learner:VisionLogicLearner",
}


def make_learner(settings: "Settings") -> "BaseLearner":
    """Return the built-in learner that the settings name."""
    if (name := settings.learner) not in LEARNERS:
        raise InputError(f"There is no learner {name!r}. {suggest(name, LEARNERS)}")
    return resolve_name(LEARNERS[name])(settings)
