"""Settings for grounding and probing a finished image run. They never leave the site."""

from typing import Literal

from pydantic import Field

from rulemeld.settings.tables import Section

Fill = Literal["blur", "noise", "mean", "white", "black"]
Search = Literal["fast", "paper"]


class GroundingSettings(Section):
    """How the region of a predicate is found and tested."""

    search: Search = "fast"
    fill: Fill = "blur"
    segmenter: str | None = None
    random_boxes: int = Field(5, ge=1)
    seed: int = Field(0, ge=0)

    # Algorithm 1's inputs, with the values of the paper's section C.1.
    shrink: float = Field(0.9, gt=0, lt=1)
    attempts: int = Field(10, ge=1)
    trials: int = Field(5, ge=1)
