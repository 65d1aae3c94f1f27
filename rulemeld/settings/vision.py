"""Settings for sites that hold images."""

from typing import Any, Literal

from pydantic import Field, model_validator

from rulemeld.settings.base import Section

# VisionLogic's Appendix C.2.
_PAPER = {
    "seed_quantile": 0.8,
    "max_active": 0,
    "rank_windows": 3,
    "gate_width": 0,
    "epochs": 30,
    "batch_size": 512,
    "threshold_rate": 1e-3,
    "rule_rate": 5e-4,
    "lambda_threshold": 1.0,
    "profile": "patterns",
    "keep": "trained",
}


class VisionSettings(Section):
    """The `[vision]` section. docs/images.md describes every key; zero turns a feature off."""

    preset: Literal["default", "paper"] = "default"
    validation_fraction: float = Field(default=0.2, ge=0, le=0.5)

    head: Literal["auto", "pretrained", "trained"] = "auto"
    head_steps: int = Field(default=12, ge=2, le=1000)

    seed_quantile: float | None = Field(default=None, ge=0, le=1)
    max_active: float = Field(default=10, ge=0, le=1000)
    profile: Literal["images", "patterns"] = "images"

    epochs: int = Field(default=10, ge=0, le=1000)
    batch_size: int = Field(default=0, ge=0)
    patience: int = Field(default=5, ge=1)
    rank_windows: int = Field(default=0, ge=0, le=10)
    softsort_temperature: float = Field(default=0.05, ge=1e-6)
    gate_width: float = Field(default=0.33, ge=0, le=100)
    threshold_rate: float = Field(default=0.2, gt=0, le=100)
    rule_rate: float = Field(default=0.02, gt=0, le=100)
    lambda_threshold: float = Field(default=0, ge=0)
    lambda_sharpness: float = Field(default=0.1, ge=0)
    lambda_use: float = Field(default=5e-3, ge=0)
    keep: Literal["better", "trained"] = "better"

    concept_rounds: int = Field(default=5, ge=1, le=10_000)
    concept_epochs: int = Field(default=1, ge=1, le=1000)
    concept_rate: float = Field(default=0.003, gt=0, le=1)
    concept_width: int = Field(default=16, ge=4, le=128, multiple_of=4)
    concept_size: int | None = Field(default=None, ge=8, le=512)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("preset") != "paper":
            return given
        chosen = {str(key).replace("-", "_") for key in given}
        return {key: value for key, value in _PAPER.items() if key not in chosen} | given
