"""All settings of a run, one class for each section of a settings file.

Top-level keys have the names of the command line's flags.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from rulemeld.errors import InputError
from rulemeld.settings.tables import ColumnSettings, FileMapping, ReadingSettings, Section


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

    steps: int = Field(default=12, ge=2, le=500)
    down_weight: bool = True
    balance_sites: bool = True
    max_rule_length: int = Field(default=6, ge=1, le=20)


class DdtSettings(Section):
    """The `[ddt]` section."""

    max_depth: int = Field(default=32, ge=1, le=200)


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
    # None is for the runs that release 0.1.0 stored, which have no range.
    intensity_range: tuple[float, float] | Literal["tags"] | None = "tags"
    validation_fraction: float = Field(default=0.2, ge=0, le=0.5)

    head: Literal["auto", "pretrained", "trained"] = "auto"
    class_order: tuple[str, ...] | None = None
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

    concept_steps: int = Field(default=20, ge=2, le=10_000)
    concept_rounds: int = Field(default=5, ge=1, le=10_000)
    concept_epochs: int = Field(default=1, ge=1, le=1000)
    concept_rate: float = Field(default=0.003, gt=0, le=1)
    concept_width: int = Field(default=16, ge=4, le=128, multiple_of=4)
    concept_size: int | None = Field(default=None, ge=8, le=512)

    def refuse_unused(self, keys: Iterable[str], when: str) -> None:
        """Stop if one of these keys, which have no effect `when`, differs from its default."""
        for key in keys:
            if getattr(self, key) != VisionSettings.model_fields[key].default:
                name = key.replace("_", "-")
                raise InputError(f"vision.{name} has no effect {when}. Leave it out.")

    @field_validator("intensity_range", mode="before")
    @classmethod
    def _low_and_high(cls, value: Any) -> Any:
        if value is None or value == "tags":
            return value
        with suppress(TypeError, ValueError):
            low, high = map(float, value.split(",") if isinstance(value, str) else value)
            if -inf < low < high < inf:
                return low, high
        raise ValueError("must be two numbers, the lower first, as in 0,4095")

    @field_validator("class_order", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_class_order(self) -> "VisionSettings":
        if self.class_order is not None and self.head == "trained":
            raise ValueError("can have class-order only for the model's own head")
        return self

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("preset") != "paper":
            return given
        chosen = {str(key).replace("-", "_") for key in given}
        return {key: value for key, value in _PAPER.items() if key not in chosen} | given


# Which image learner reads which keys. Both read the intensity range.
CONCEPT_KEYS = [key for key in VisionSettings.model_fields if key.startswith("concept_")]
VISIONLOGIC_KEYS = [
    key for key in VisionSettings.model_fields if key not in (*CONCEPT_KEYS, "intensity_range")
]

CHECKPOINT = "checkpoint"  # in the run folder, while the run is unfinished


class NetworkSettings(Section):
    """The `[network]` section. Times are seconds; docs/deployment.md explains each key."""

    timeout: float = Field(default=3600, gt=0, le=1e7)
    wait: float = Field(default=300, ge=0, le=1e7)
    quorum: int | None = Field(default=None, ge=1)
    secure_sums: bool | None = None


# Places on the machine that starts the run. They mean nothing to a site and are never sent.
LOCAL_KEYS = frozenset(
    {"data", "mappings", "test_data", "edits", "out", "overwrite", "resume", "engine", "report"}
)


class Settings(Section):
    """docs/settings.md describes every key."""

    data: tuple[str, ...] = ()
    label: str | None = None
    drop: tuple[str, ...] = ()
    group: str | None = None
    subgroup: tuple[str, ...] = ()
    event: str | None = None
    leave_site_out: bool = False
    test_data: str | None = None
    test_fraction: float = Field(default=0.2, ge=0, le=0.9)
    validation_fraction: float | None = Field(default=None, ge=0, le=0.5)

    sites: int | None = Field(default=None, ge=1, le=10_000)
    site_column: str | None = None
    partition: str = "iid"
    noisy_sites: float = Field(default=0, ge=0, le=1)
    noise: Literal["shuffle", "class-flip", "concept-flip"] = "shuffle"
    flips: dict[str, str] = Field(default_factory=dict)
    noise_level: float = Field(default=1, ge=0, le=1)

    strategy: str = "meld"
    learner: str = "entropy"
    backbone: str | None = None
    rounds: int | None = Field(default=None, ge=0, le=10_000)
    weighting: str | None = None
    aggregator: str | None = None
    fraction_train: float = Field(default=1, gt=0, le=1)
    seed: int = Field(default=0, ge=0)
    objective: Literal["macro-f1", "accuracy"] = "macro-f1"
    costs: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    max_literals: int | None = Field(default=None, ge=1)
    epsilon: float | None = Field(default=None, ge=0.001, le=100)
    honest_sites: int | None = Field(default=None, ge=1, le=10_000)
    site_evidence: bool = True
    min_count: int = Field(default=5, ge=1)
    edits: str | None = None

    engine: Literal["local", "flower"] = "local"
    out: str | None = None
    overwrite: bool = False
    resume: bool = False
    report: bool = True

    reading: ReadingSettings = Field(default_factory=ReadingSettings)
    columns: dict[str, ColumnSettings] = Field(default_factory=dict)
    mappings: dict[str, FileMapping] = Field(default_factory=dict)
    net: NetSettings = Field(default_factory=NetSettings)
    lr_xfl: LrXflSettings = Field(default_factory=LrXflSettings)
    meld: MeldSettings = Field(default_factory=MeldSettings)
    ddt: DdtSettings = Field(default_factory=DdtSettings)
    vision: VisionSettings = Field(default_factory=VisionSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)

    @model_validator(mode="before")
    @classmethod
    def _hooks_imply_rounds(cls, given: Any) -> Any:
        if isinstance(given, dict) and (given.get("weighting") or given.get("aggregator")):
            return {"strategy": "lr-xfl"} | given
        return given

    @field_validator("data", "drop", "subgroup", mode="before")
    @classmethod
    def _accept_one_item(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @field_validator("partition")
    @classmethod
    def _check_partition(cls, value: str) -> str:
        match = re.fullmatch(r"iid|dirichlet:(\d*\.?\d+(?:e-?\d\d?)?)", value)
        if not match or (match[1] and float(match[1]) <= 0):
            raise ValueError("must be iid, or dirichlet:ALPHA with ALPHA above 0")
        return value

    @property
    def dirichlet_alpha(self) -> float | None:
        """The concentration of a skewed partition, or None for `iid`."""
        return None if self.partition == "iid" else float(self.partition.partition(":")[2])

    @property
    def may_set_aside(self) -> bool:
        """Whether a secure sum may leave a site out, which gives that site's counts away."""
        return self.meld.down_weight and self.site_evidence

    @property
    def dropped(self) -> tuple[str, ...]:
        """The columns that `drop` or the codebook leaves out."""
        return (*self.drop, *(name for name, entry in self.columns.items() if entry.drop))

    def sample_size(self, sites: int) -> int:
        """How many of so many sites a round asks: `fraction-train`, rounded down as in Flower."""
        return max(int(sites * self.fraction_train + 1e-9), 1)

    def for_sites(self) -> "Settings":
        """Return the settings that travel to the sites."""
        return self.model_copy(update={key: default_of(key) for key in LOCAL_KEYS})

    def for_keeping(self) -> "Settings":
        """Return the settings that a run stores: without the switches of one command."""
        switches = {"overwrite": False, "resume": False, "report": True}
        return self.with_absolute_paths().model_copy(update=switches)

    def with_network(self, **changes: Any) -> "Settings":
        """Return settings with other values in the `[network]` section."""
        return self.model_copy(update={"network": self.network.model_copy(update=changes)})

    def with_intensity_range(self, span: tuple[float, float] | None) -> "Settings":
        """Return settings under which deep images are read in this range."""
        vision = self.vision.model_copy(update={"intensity_range": span})
        return self.model_copy(update={"vision": vision})

    def with_absolute_paths(self) -> "Settings":
        """Return settings whose inputs are found from any working directory."""
        paths = {
            "data": tuple(map(_absolute_source, self.data)),
            "test_data": self.test_data and _absolute_source(self.test_data),
            "edits": self.edits and str(Path(self.edits).absolute()),
        }
        return self.model_copy(update=paths)


def default_of(key: str) -> Any:
    """What a setting is if it is not given."""
    return Settings.model_fields[key].get_default(call_default_factory=True)


def _absolute_source(source: str) -> str:
    """What is no file or folder, such as the name of a built-in data set, stays as it is."""
    return str(Path(source).absolute()) if Path(source).exists() else source
