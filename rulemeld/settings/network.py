"""How the server waits for sites and adds up their answers."""

from pydantic import Field

from rulemeld.settings.base import Section


class NetworkSettings(Section):
    """The `[network]` section."""

    timeout: float = Field(default=3600, gt=0)
