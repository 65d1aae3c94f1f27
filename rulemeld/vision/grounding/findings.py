"""What grounding found for one predicate on one picture, and its form as JSON."""

import base64
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rulemeld.vision.grounding.boxes import Box, Region, Segment

# Raise this when the stored form, a search or a test changes: earlier findings are then redone.
# A gallery's regions.json holds the same form, under a version of its own.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Evidence:
    """A region that passed both tests, and the activations that show it."""

    region: Region
    area: float  # as a share of the picture
    hidden: float
    alone: float
    passes_on_noise: bool  # the stricter sufficiency test of the paper's section C.1
    random_boxes: int
    random_passed: int

    @property
    def is_outlined(self) -> bool:
        return not isinstance(self.region, Box)


@dataclass(frozen=True)
class Finding:
    """The outcome for one predicate on one picture. Without evidence, no region was found."""

    activation: float
    search_passes: int
    evidence: Evidence | None


def to_record(finding: Finding) -> dict[str, Any]:
    record = asdict(finding)
    if finding.evidence:
        record["evidence"]["region"] = _region_record(finding.evidence.region)
    return record


def from_record(record: dict[str, Any]) -> Finding:
    fields = record["evidence"]
    evidence = fields and Evidence(**fields | {"region": _read_region(fields["region"])})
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
