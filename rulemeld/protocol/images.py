"""The questions put to sites that hold images. What they say of images is always a sum."""

from typing import ClassVar, Literal

from pydantic import Field

from rulemeld.logic.rules import RuleList
from rulemeld.protocol.queries import Payload, Query, RunConfig, SumQuery
from rulemeld.vision.profiles import SCORE_COUNTS
from rulemeld.vision.statistics import BINS
from rulemeld.vision.stored import BackboneTerms, read_student


class BackboneHash(Payload):
    hash: str = Field(pattern="^[0-9a-f]{64}$")


class HashBackbone(Query):
    """What is the hash of the backbone that you hold under this name?"""

    answer_type = BackboneHash

    name: str


class CountMoments(SumQuery):
    """Sums of activations by class, and of their squares."""

    signed: ClassVar[bool] = True

    only_correct: bool

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        terms = BackboneTerms.of(config.details)
        return len(terms.classes) + 1, terms.channels + 1


class CountHeadGradient(SumQuery):
    """The gradient and loss of the head in `arrays`."""

    signed: ClassVar[bool] = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (sum(array.size for array in self.arrays.values()) + 1,)


class CountActivations(SumQuery):
    """Histograms of every channel, on the grid in `arrays`."""

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return 3, BackboneTerms.of(config.details).channels, BINS


class CountPredicates(SumQuery):
    """How often each predicate in `arrays` appears in each class, within each rank window."""

    windows: int = Field(default=0, ge=0, le=10)

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        classes = len(BackboneTerms.of(config.details).classes)
        return classes, len(self.arrays["channels"]), max(self.windows, 1)


class CountGateGradients(SumQuery):
    """Eq. 5's gradients for the student in `arrays`, on one batch of an epoch."""

    signed: ClassVar[bool] = True

    epoch: int = Field(ge=0)
    number: int = Field(ge=0)
    batches: int = Field(ge=1)

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (read_student(self.arrays).gradient_size,)


class CountDivergence(SumQuery):
    """The KL divergence of the student in `arrays` on validation images, and their number."""

    signed: ClassVar[bool] = True

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (2,)


class CountRankScore(SumQuery):
    """D.1's counts for the rank score in `arrays`, then the images that satisfy the site's DNF."""

    part: Literal["validation", "test"]

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return (len(SCORE_COUNTS) + len(self.arrays["channels"]) + 1,)


class CountRivals(SumQuery):
    """On validation images, by predicted class: how many there are and how many are right, for
    `rules` and then for the rank score, which leaves to the rules what it does not cover."""

    rules: RuleList

    def shape(self, config: RunConfig) -> tuple[int, ...]:
        return 2, 2, len(config.agreed.classes)
