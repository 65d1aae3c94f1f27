"""A concept: one predicate's validated regions across the images of a class (section 3.3)."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from rulemeld.vision.grounding.findings import Finding
from rulemeld.vision.grounding.predicate import Predicate

# A class's rules need a predicate on or off, or else it leads the class's rank profile.
Role = Literal["on", "off", "profile"]


class Share(NamedTuple):
    part: int
    whole: int

    @property
    def ratio(self) -> float | None:
        return self.part / self.whole if self.whole else None


class Example(NamedTuple):
    path: str
    finding: Finding


@dataclass(frozen=True)
class Concept:
    """Examples come from the class, or from the others if its rules need the predicate off."""

    label: str
    predicate: Predicate
    condition: str
    name: str | None
    role: Role
    on_in_class: Share
    on_elsewhere: Share
    examples: tuple[Example, ...] = ()
    shown_under: str | None = None  # the class that has the examples, if not this one


@dataclass(frozen=True)
class Figures:
    """Sums over findings. They say nothing of any one image."""

    grounded: Share
    mean_area: float | None
    random_boxes: Share
    passes_on_noise: Share
    outlined: Share

    @classmethod
    def of(cls, concepts: Sequence[Concept]) -> "Figures":
        # Classes may share a predicate, and then an example, which counts once.
        findings = {(c.predicate, e.path): e.finding for c in concepts for e in c.examples}.values()
        found = [finding.evidence for finding in findings if finding.evidence]
        return cls(
            grounded=Share(len(found), len(findings)),
            mean_area=fmean(each.area for each in found) if found else None,
            random_boxes=Share(
                sum(each.random_passed for each in found), sum(each.random_boxes for each in found)
            ),
            passes_on_noise=Share(sum(each.passes_on_noise for each in found), len(found)),
            outlined=Share(sum(each.is_outlined for each in found), len(found)),
        )

    def counts(self) -> dict[str, int]:
        return {
            "tried": self.grounded.whole,
            "grounded": self.grounded.part,
            "area_percent_sum": round(100 * (self.mean_area or 0) * self.grounded.part),
            "random_boxes": self.random_boxes.whole,
            "random_boxes_passed": self.random_boxes.part,
            "passed_on_noise": self.passes_on_noise.part,
            "outlined": self.outlined.part,
        }
