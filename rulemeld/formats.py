"""Refuse a stored file from a newer release, before anything else is made of it.

Each format keeps its own version beside the code that reads it. docs/formats.md lists them.
"""

from collections.abc import Mapping
from typing import Any

from rulemeld.errors import InputError

JSON_KEY = "format_version"
TOML_KEY = "format-version"


class NewerFormat(InputError):
    """The file is not damaged, so it must not be replaced."""


def check_version(content: object, newest: int, source: object) -> None:
    """`content` is a file as parsed, and `source` its name. Without a version it has the first."""
    if not isinstance(content, Mapping):
        return
    for version in (content[key] for key in (JSON_KEY, TOML_KEY) if key in content):
        if type(version) is not int or version < 1:
            raise InputError(
                f"{source} gives {version!r} as its format version, which should be a whole "
                "number such as 1."
            )
        if version > newest:
            raise NewerFormat(
                f"{source} has format version {version}, and this rulemeld reads up to {newest}. "
                "Upgrade rulemeld."
            )


def without_version(content: Mapping[str, Any], newest: int, source: object) -> dict[str, Any]:
    """Check the version, and return the other keys."""
    check_version(content, newest, source)
    return {key: value for key, value in content.items() if key not in (JSON_KEY, TOML_KEY)}
