"""How the server waits for sites and adds up their answers."""

from pydantic import Field

from rulemeld.settings.base import Section

CHECKPOINT = "checkpoint"  # in the run folder, while the run is unfinished


class NetworkSettings(Section):
    """The `[network]` section. Times are seconds; docs/deployment.md explains each key."""

    timeout: float = Field(default=3600, gt=0, le=1e7)
    wait: float = Field(default=300, ge=0, le=1e7)
    quorum: int | None = Field(default=None, ge=1)
    secure_sums: bool | None = None
