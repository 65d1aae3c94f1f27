"""How a table is read, where the guesses are not what the user means."""

from typing import Literal

from rulemeld.settings.base import Section


class ReadingSettings(Section):
    """The `[reading]` section. Whatever is left unset is guessed from the file."""

    header: bool | None = None


class ColumnSettings(Section):
    """One `[columns.NAME]` section."""

    type: Literal["number", "category", "flag", "probability", "date"] | None = None
    cuts: tuple[float, ...] | None = None
    missing: tuple[str, ...] = ()
    display_name: str | None = None
