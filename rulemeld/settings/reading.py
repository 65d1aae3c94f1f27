"""How a table is read, where the guesses are not what the user means."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from rulemeld.settings.base import Section

_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "pipe": "|",
}


class ReadingSettings(Section):
    """The `[reading]` section. Whatever is left unset is guessed from the file."""

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    skip_lines: int | None = Field(None, ge=0)
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    missing: tuple[str, ...] | None = None
    malformed: Literal["warn", "error"] = "warn"

    @field_validator("separator")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        if value is None:
            return None
        character = _SEPARATOR_NAMES.get(value.lower(), value)
        if len(character) != 1 or character in '"\r\n':
            raise ValueError("must be one character, or comma, semicolon, tab, space or pipe")
        return character

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            "a".encode(value)  # unlike a look-up, this refuses codecs such as hex
        except LookupError:
            raise ValueError("must be an encoding such as utf-8, utf-16 or cp1252") from None
        return codecs.lookup(value).name


class ColumnSettings(Section):
    """One `[columns.NAME]` section."""

    type: Literal["number", "category", "flag", "probability", "date"] | None = None
    cuts: tuple[float, ...] | None = None
    missing: tuple[str, ...] = ()
    display_name: str | None = None
