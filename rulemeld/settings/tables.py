"""The settings that say what a table's cells mean: its layout, the codebook, and a mapping."""

import codecs
from math import inf
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator


class Section(BaseModel):
    """Frozen settings that refuse unknown keys. Files spell `max_literals` as `max-literals`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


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
    """One `[columns.NAME]` section. Together they are the codebook: see docs/codebook.md.

    `categories` gives each code its label, in order. Those of the label are the classes.
    """

    type: Literal["number", "category", "flag", "probability", "date"] | None = None
    cuts: tuple[float, ...] | None = None
    missing: tuple[str, ...] = ()
    display_name: str | None = None
    unit: str | None = Field(default=None, min_length=1)
    min: float | None = None
    max: float | None = None
    categories: dict[str, str] = Field(default_factory=dict)
    ordered: bool = False
    keep: bool = False
    drop: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        """`min` and `max`, which are infinite if they are not given."""
        return -inf if self.min is None else self.min, inf if self.max is None else self.max

    @model_validator(mode="before")
    @classmethod
    def _imply_the_type(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not (categories := given.get("categories")):
            return given
        if isinstance(categories, list | tuple):
            categories = {str(code): str(code) for code in categories}
        return given | {"type": given.get("type") or "category", "categories": categories}

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_measured = self.unit or self.min is not None or self.max is not None
        for is_wrong, demand in (
            (self.categories and self.type != "category", "can have categories only as a category"),
            (self.categories and self.cuts is not None, "cannot have both categories and cuts"),
            (self.ordered and not self.categories, "needs categories to be ordered"),
            (
                is_measured and self.type in ("category", "date"),
                "can have a unit, min or max only as a number",
            ),
            (
                self.min is not None and self.max is not None and self.min > self.max,
                "needs min below max",
            ),
            (self.keep and self.drop, "cannot be both kept and dropped"),
        ):
            if is_wrong:
                raise ValueError(demand)
        return self


class ColumnMapping(Section):
    """How one of a file's columns becomes the study's. The steps are taken in this order."""

    source: str | None = Field(default=None, alias="from")
    missing: tuple[str, ...] = ()
    recode: dict[str, str] = Field(default_factory=dict)
    multiply: float = 1
    divide: float = Field(default=1, gt=0)
    add: float = 0


class FileMapping(Section):
    """A site's own mapping, by the columns' names in the study."""

    columns: dict[str, ColumnMapping] = Field(default_factory=dict)
