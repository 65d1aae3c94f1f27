"""What grounding finds (VisionLogic, section 3.3), and its form as JSON.

A *region* is a box of a picture, or part of one. A *finding* is the outcome for one predicate on
one picture, and a *visual concept* gathers a predicate's findings across the images of a class.
"""

import base64
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemeld.vision.predicates import Predicate

Size = tuple[int, int]  # height, width
Mask = NDArray[np.bool_]


class Box(NamedTuple):
    """The pixels with left <= x < right and top <= y < bottom."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        """In pixels."""
        return self.right - self.left

    @property
    def height(self) -> int:
        """In pixels."""
        return self.bottom - self.top

    @property
    def area(self) -> int:
        """In pixels."""
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and the columns, for indexing a picture."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def frame(self) -> "Box":
        """The box itself, so that a box serves wherever a segment does."""
        return self

    def mask(self, size: Size) -> Mask:
        """Mark the box's pixels in a picture of (height, width)."""
        inside = np.zeros(size, dtype=bool)
        inside[self.slices] = True
        return inside


@dataclass(frozen=True, eq=False)
class Segment:
    """Part of a box. `inside` has the box's height and width."""

    frame: Box
    inside: Mask

    @property
    def area(self) -> int:
        """The pixels inside."""
        return int(self.inside.sum())

    def mask(self, size: Size) -> Mask:
        """Mark the segment's pixels in a picture of (height, width)."""
        inside = np.zeros(size, dtype=bool)
        inside[self.frame.slices] = self.inside
        return inside


Region = Box | Segment


def whole_picture(size: Size) -> Box:
    """Return the box that leaves nothing out."""
    return Box(0, 0, size[1], size[0])


def placed_at_random(height: int, width: int, within: Box, rng: np.random.Generator) -> Box:
    """Return a box of this shape, anywhere in `within` with equal chance."""
    left = int(rng.integers(within.left, within.right - width + 1))
    top = int(rng.integers(within.top, within.bottom - height + 1))
    return Box(left, top, left + width, top + height)


# Raise this when the stored form, a search or a test changes: earlier findings are then redone.
# A gallery's regions.json holds the same form, under a version of its own.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class GroundedRegion:
    """A region that passed both tests, and the activations that show it."""

    region: Region
    area: float  # as a fraction of the picture
    hidden: float
    alone: float
    passes_on_noise: bool  # the stricter sufficiency test of the paper's section C.1
    random_boxes: int
    random_passed: int

    @property
    def is_outlined(self) -> bool:
        """Whether a segmenter trimmed the box."""
        return not isinstance(self.region, Box)


@dataclass(frozen=True)
class Finding:
    """The outcome for one predicate on one picture. Without evidence, no region was found."""

    activation: float
    search_passes: int
    evidence: GroundedRegion | None


def to_record(finding: Finding) -> dict[str, Any]:
    """Return the form in which the cache and a gallery's regions.json hold a finding."""
    record = asdict(finding)
    if finding.evidence:
        record["evidence"]["region"] = _region_record(finding.evidence.region)
    return record


def from_record(record: dict[str, Any]) -> Finding:
    """Undo `to_record`."""
    fields = record["evidence"]
    evidence = fields and GroundedRegion(**fields | {"region": _read_region(fields["region"])})
    return Finding(record["activation"], record["search_passes"], evidence)


def _region_record(region: Region) -> dict[str, Any]:
    if isinstance(region, Box):
        return {"box": region, "mask": None}
    bits = np.packbits(region.inside).tobytes()
    return {"box": region.frame, "mask": base64.b64encode(bits).decode()}


def _read_region(record: dict[str, Any]) -> Region:
    box = Box(*record["box"])
    if record["mask"] is None:
        return box
    bits = np.unpackbits(np.frombuffer(base64.b64decode(record["mask"]), np.uint8), count=box.area)
    return Segment(box, bits.reshape(box.height, box.width).astype(bool))


# A class's rules need a predicate on or off, or else it leads the class's rank profile.
Role = Literal["on", "off", "profile"]


class Proportion(NamedTuple):
    """So many of so many."""

    part: int
    whole: int

    @property
    def ratio(self) -> float | None:
        """None if there is nothing to divide by."""
        return self.part / self.whole if self.whole else None


class Example(NamedTuple):
    """An image file, and what was found on it."""

    path: str
    finding: Finding


@dataclass(frozen=True)
class VisualConcept:
    """Examples come from the class, or from the others if its rules need the predicate off."""

    label: str
    predicate: Predicate
    condition: str
    name: str | None
    role: Role
    on_in_class: Proportion
    on_elsewhere: Proportion
    examples: tuple[Example, ...] = ()
    shown_under: str | None = None  # the class that has the examples, if not this one


@dataclass(frozen=True)
class GroundingMetrics:
    """Sums over findings. They say nothing of any one image."""

    grounded: Proportion
    mean_area: float | None
    random_boxes: Proportion
    passes_on_noise: Proportion
    outlined: Proportion

    @classmethod
    def of(cls, concepts: Sequence[VisualConcept]) -> "GroundingMetrics":
        """Sum over the concepts' examples. One that two classes share counts once."""
        findings = {(c.predicate, e.path): e.finding for c in concepts for e in c.examples}.values()
        found = [finding.evidence for finding in findings if finding.evidence]
        return cls(
            grounded=Proportion(len(found), len(findings)),
            mean_area=fmean(each.area for each in found) if found else None,
            random_boxes=Proportion(
                sum(each.random_passed for each in found), sum(each.random_boxes for each in found)
            ),
            passes_on_noise=Proportion(sum(each.passes_on_noise for each in found), len(found)),
            outlined=Proportion(sum(each.is_outlined for each in found), len(found)),
        )

    def counts(self) -> dict[str, int]:
        """Return the integers of summary.json, which add across sites."""
        return {
            "tried": self.grounded.whole,
            "grounded": self.grounded.part,
            "area_percent_sum": round(100 * (self.mean_area or 0) * self.grounded.part),
            "random_boxes": self.random_boxes.whole,
            "random_boxes_passed": self.random_boxes.part,
            "passed_on_noise": self.passes_on_noise.part,
            "outlined": self.outlined.part,
        }
