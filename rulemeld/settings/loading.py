"""Settings from a TOML file, flags or Flower's run config, with errors that name the key."""

import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from functools import reduce
from glob import glob
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from rulemeld.errors import InputError, suggest
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import FileMapping
from rulemeld.storage import without_version

SETTINGS_VERSION = 2
MAPPING_VERSION = 1

Parsed = TypeVar("Parsed", bound=BaseModel)

# In these sections the keys are the user's own column or class names.
_NAMED_BY_USER = ("columns", "costs", "flips", "mappings")


def load_settings(config: str | Path | None = None, **overrides: Any) -> Settings:
    """Read the file `config`, if any, and lay the overrides that are not None over it."""
    given = {key: value for key, value in overrides.items() if value is not None}
    stored = {} if config is None else read_versioned(config, SETTINGS_VERSION)
    return _with_files(layered(stored, given))


def override(settings: Settings, **overrides: Any) -> Settings:
    """Return a checked copy with some settings changed."""
    own = settings.model_dump(by_alias=True, exclude_unset=True)
    return _with_files(layered(own, overrides))


def _with_files(values: dict[str, Any]) -> Settings:
    """Take in the files of a codebook and of mappings, so that a stored run needs neither."""
    if (path := values.pop("codebook", None)) is not None:
        if Path(path).suffix.lower() not in (".toml", ".json"):
            raise InputError(f"A codebook is a TOML file. `rulemeld codebook {path}` makes one.")
        values = layered(read_versioned(path, SETTINGS_VERSION), values)
    if isinstance(mappings := values.get("mappings"), Mapping):
        values["mappings"] = {str(name): load_mapping(m) for name, m in mappings.items()}
    return validate(Settings, values)


def load_mapping(given: Any) -> FileMapping:
    """Read a site's mapping from its file, or from a dict of the same form."""
    if isinstance(given, str | Path):
        return read_file(FileMapping, Path(given), MAPPING_VERSION)
    return given if isinstance(given, FileMapping) else validate(FileMapping, given)


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lay each mapping of settings over those before it, section by section."""
    return reduce(_merge, map(_hyphenate, layers), {})


def nested(keys: Sequence[str], value: Any) -> dict[str, Any]:
    """Return the settings in which `value` stands under these keys, one inside the other."""
    for key in reversed(keys):
        value = {key: value}
    return value


def given_in(run_config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that Flower's run config sets. It holds only scalars, so "" means "not set"."""
    return {key: value for key, value in run_config.items() if value != ""}


def from_run_config(run_config: Mapping[str, Any]) -> Settings:
    """Read the settings in Flower's run config."""
    given = given_in(run_config)
    if "drop" in given:
        given["drop"] = str(given["drop"]).split(",")
    if "data" in given:
        patterns = str(given["data"]).split(",")
        given["data"] = [path for p in patterns for path in sorted(glob(p)) or [p]]  # noqa: PTH207
    return load_settings(given.pop("config", None), **given)


def read_versioned(path: str | Path, newest: int) -> dict[str, Any]:
    """Return a file's keys other than its format version, which may be at most `newest`."""
    return without_version(read_toml(path), newest, path)


def read_toml(path: str | Path) -> dict[str, Any]:
    """Read a settings file. A run's own `settings.json` serves too."""
    try:
        raw = Path(path).read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return dict(json.loads(text)) if Path(path).suffix == ".json" else tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, TypeError, RecursionError) as error:
        is_escape = "hex value" in str(error) or "Unescaped" in str(error)
        hint = " Write paths with /, or in single quotes." if is_escape else ""
        raise InputError(f"{path} is not a valid settings file: {error}.{hint}") from None


def validate(model: type[Parsed], values: Mapping[str, Any]) -> Parsed:
    """Build settings, or raise one message about the first key that is wrong."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise InputError(
                f"There is no setting {key!r}. {suggest(key, _keys(model, problem['loc']))}"
            ) from None
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if not key:
            raise InputError(f"The settings do not fit together: {reason}.") from None
        raise InputError(f"The setting {key!r} {reason}, but is {problem['input']!r}.") from None


def _keys(model: type[BaseModel], place: tuple[int | str, ...], prefix: str = "") -> list[str]:
    """Every key, dotted, so that one written in the wrong section is found as well."""
    keys = []
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        keys.append(key)
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                own_name = f"{place[1]}." if name in _NAMED_BY_USER and len(place) > 2 else ""
                keys += _keys(inner, place, f"{key}.{own_name}")
    return keys


def _hyphenate(values: Mapping[str, Any]) -> dict[str, Any]:
    spelled = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and key not in _NAMED_BY_USER:
            value = _hyphenate(value)
        spelled[key.replace("_", "-")] = os.fspath(value) if isinstance(value, Path) else value
    return spelled


def _merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            value = _merge(merged[key], value)
        merged[key] = value
    return merged


def read_file(model: type[Parsed], path: Path, newest: int) -> Parsed:
    """Read a policy, or another small TOML file, with errors that name the file."""
    values = read_versioned(path, newest)
    try:
        return validate(model, values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
