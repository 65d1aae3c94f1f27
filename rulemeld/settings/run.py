"""All settings of a run. Top-level keys have the names of the command line's flags."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rulemeld.settings.algorithms import DdtSettings, LrXflSettings, MeldSettings, NetSettings
from rulemeld.settings.base import Section
from rulemeld.settings.network import NetworkSettings
from rulemeld.settings.reading import ColumnSettings, ReadingSettings
from rulemeld.settings.vision import VisionSettings

# Places on the machine that starts the run. They mean nothing to a site and are never sent.
LOCAL_KEYS = frozenset(
    {"data", "test_data", "edits", "out", "overwrite", "resume", "engine", "report"}
)


class Settings(Section):
    """docs/settings.md describes every key."""

    data: tuple[str, ...] = ()
    label: str | None = None
    drop: tuple[str, ...] = ()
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
    seed: int = Field(default=0, ge=0)
    objective: Literal["macro-f1", "accuracy"] = "macro-f1"
    costs: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    max_literals: int | None = Field(default=None, ge=1)
    min_count: int = Field(default=5, ge=1)
    edits: str | None = None

    engine: Literal["local", "flower"] = "local"
    out: str | None = None
    overwrite: bool = False
    resume: bool = False
    report: bool = True

    reading: ReadingSettings = Field(default_factory=ReadingSettings)
    columns: dict[str, ColumnSettings] = Field(default_factory=dict)
    net: NetSettings = Field(default_factory=NetSettings)
    lr_xfl: LrXflSettings = Field(default_factory=LrXflSettings)
    meld: MeldSettings = Field(default_factory=MeldSettings)
    ddt: DdtSettings = Field(default_factory=DdtSettings)
    vision: VisionSettings = Field(default_factory=VisionSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)

    @field_validator("data", "drop", mode="before")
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
        return None if self.partition == "iid" else float(self.partition.partition(":")[2])

    def for_sites(self) -> "Settings":
        """Return the settings that travel to the sites."""
        defaults = {key: Settings.model_fields[key].default for key in LOCAL_KEYS}
        return self.model_copy(update=defaults)
