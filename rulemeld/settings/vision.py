"""Settings for sites that hold images."""

from rulemeld.settings.base import Section


class VisionSettings(Section):
    """The `[vision]` section."""
