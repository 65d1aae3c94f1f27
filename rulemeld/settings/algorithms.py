"""Settings of the vocabulary, the entropy net and the strategies."""

from typing import Literal

from pydantic import Field

from rulemeld.settings.base import Section


class NetSettings(Section):
    """The `[net]` section."""

    cuts: int = Field(default=5, ge=1, le=64)
    hidden: int = Field(default=10, ge=1, le=1024)
    temperature: float = Field(default=1.0, ge=0.001)
    entropy_weight: float = Field(default=1e-5, ge=0)
    learning_rate: float = Field(default=0.01, gt=0, le=10)
    epochs: int = Field(default=20, ge=1, le=100_000)


class LrXflSettings(Section):
    """The `[lr-xfl]` section."""

    connector: Literal["vote", "and", "or", "best"] = "vote"
    diagonality: float = Field(default=0.9, ge=0, le=1)
    exclusivity: float = Field(default=0.8, ge=0, le=1)
    sample_rules: int = Field(default=10, ge=1, le=100)
    score: Literal["accuracy", "f1"] = "accuracy"
    gate_informedness: float = Field(default=0.1, ge=0, le=1)
    gate_accuracy: float = Field(default=0, ge=0, le=1)
    site_validation_fraction: float = Field(default=0, ge=0, le=0.5)
    beam_width: int = Field(default=3, ge=1, le=100)
    beam_depth: int = Field(default=10, ge=1, le=100)
    keep_round: Literal["best", "last"] = "best"
    target_accuracy: float | None = Field(default=None, gt=0, le=1)


class MeldSettings(Section):
    """The `[meld]` section."""

    steps: int = Field(default=21, ge=2, le=500)
    down_weight: bool = True
    max_rule_length: int = Field(default=6, ge=1, le=20)


class DdtSettings(Section):
    """The `[ddt]` section."""

    max_depth: int = Field(default=32, ge=1, le=200)
