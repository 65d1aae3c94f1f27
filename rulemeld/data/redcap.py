"""A REDCap data dictionary as a codebook for the project's raw export."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from rulemeld.data.reading import read_table
from rulemeld.data.reading.numbers import is_number, parse_number
from rulemeld.errors import InputError, suggest
from rulemeld.logic.table import Table
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ColumnSettings

# Each heading as the download has it, and as the API has it.
_HEADINGS = {
    "name": ("Variable / Field Name", "field_name"),
    "form": ("Form Name", "form_name"),
    "type": ("Field Type", "field_type"),
    "label": ("Field Label", "field_label"),
    "choices": ("Choices, Calculations, OR Slider Labels", "select_choices_or_calculations"),
    "note": ("Field Note", "field_note"),
    "validation": (
        "Text Validation Type OR Show Slider Number",
        "text_validation_type_or_show_slider_number",
    ),
    "min": ("Text Validation Min", "text_validation_min"),
    "max": ("Text Validation Max", "text_validation_max"),
    "identifier": ("Identifier?", "identifier"),
}
_FIXED_CHOICES = {"yesno": {"0": "no", "1": "yes"}, "truefalse": {"0": "false", "1": "true"}}
_EXPORTED_TOO = (
    "redcap_event_name",
    "redcap_repeat_instrument",
    "redcap_repeat_instance",
    "redcap_data_access_group",
    "redcap_survey_identifier",
)
_LONGEST_NAME = 60
_LONGEST_UNIT = 15

Field = Mapping[str, str]


def is_dictionary(table: Table) -> bool:
    """Whether a table has a data dictionary's headings."""
    return all(any(map(table.find, _HEADINGS[key])) for key in ("name", "type", "label"))


def read_dictionary(source: str, settings: Settings) -> dict[str, Any]:
    """Return settings in which the first field is the group, and identifiers are dropped."""
    first, *fields = _fields(source, settings)
    columns = {name: entry for field in fields for name, entry in _entries(field)}
    shown = Counter([*columns, *(entry.get("display-name") for entry in columns.values())])
    for entry in columns.values():
        if shown[entry.get("display-name")] > 1:
            entry.pop("display-name", None)
    forms = dict.fromkeys(field["form"] for field in (first, *fields) if field["form"])
    added = [
        *_EXPORTED_TOO,
        *(f"{form}_{end}" for form in forms for end in ("complete", "timestamp")),
    ]
    draft = {"group": first["name"], "columns": {name: {"drop": True} for name in added} | columns}
    if settings.label is None:
        return draft
    if settings.label not in columns:
        raise InputError(
            f"{source} has no field {settings.label!r}. {suggest(settings.label, columns)}"
        )
    return {"label": settings.label, **draft}


def _fields(source: str, settings: Settings) -> list[Field]:
    as_text = {
        name: ColumnSettings(type="category") for names in _HEADINGS.values() for name in names
    }
    reading = settings.reading.model_copy(update={"missing": (), "header": True})
    table = read_table(source, reading, as_text)
    found = {
        key: next(filter(None, map(table.find, names)), None) for key, names in _HEADINGS.items()
    }
    cells = {key: table.columns[name].cells() for key, name in found.items() if name}
    rows = ({key: own[row] or "" for key, own in cells.items()} for row in range(len(table)))
    return [dict.fromkeys(_HEADINGS, "") | row for row in rows if row["name"]]


def _entries(field: Field) -> Iterator[tuple[str, dict[str, Any]]]:
    name, kind, validation = field["name"], field["type"].lower(), field["validation"].lower()
    label, is_identifier = _plain(field["label"]), field["identifier"].lower() == "y"
    if kind == "checkbox":  # the export has a column for each box
        for code, choice in _choices(field).items():
            entry = {**_named(f"{label}: {choice}"), "categories": _FIXED_CHOICES["yesno"]}
            yield (
                f"{name}___{re.sub(r'[-.]', '_', code).lower()}",
                {"drop": True} if is_identifier else entry,
            )
    elif kind == "descriptive":
        return
    elif is_identifier:
        yield name, {"drop": True}
    elif kind in ("radio", "dropdown", *_FIXED_CHOICES):
        yield name, {**_named(label), "categories": _FIXED_CHOICES.get(kind) or _choices(field)}
    elif kind in ("calc", "slider") or validation.startswith(("integer", "number")):
        yield name, _measurement(field, label)
    elif validation.startswith("date"):
        yield name, {**_named(label), "type": "date"}
    else:  # text that is not validated may still be a number, or one of a few words
        yield name, _named(label) if kind == "text" and not validation else {"drop": True}


def _measurement(field: Field, label: str) -> dict[str, Any]:
    """By custom the unit ends the label, in brackets, or is the field's whole note."""
    unit = _plain(field["note"])
    unit = unit if 0 < len(unit) <= _LONGEST_UNIT and unit.count(" ") <= 1 else ""
    bracketed = re.fullmatch(rf"(.+?) ?[(\[]([^()\[\]]{{1,{_LONGEST_UNIT}}})[)\]]", label)
    if bracketed and unit in ("", bracketed[2]) and bracketed[2].count(" ") <= 1:
        label, unit = bracketed.groups()
    written = {key: field[key].replace(",", ".") for key in ("min", "max")}
    limits = {key: parse_number(text) for key, text in written.items() if is_number(text)}
    return {**_named(label), "type": "number", **({"unit": unit} if unit else {}), **limits}


def _choices(field: Field) -> dict[str, str]:
    """`1, Never | 2, Often`. A label may hold commas."""
    pairs = [
        choice.partition(",") for choice in re.split(r"\||\\n", field["choices"]) if choice.strip()
    ]
    if not pairs or not all(comma for _, comma, _ in pairs):
        raise InputError(
            f"The choices of the field {field['name']!r} should read `1, No | 2, Yes`."
        )
    return {code.strip(): _plain(label) or code.strip() for code, _, label in pairs}


def _named(label: str) -> dict[str, str]:
    return {"display-name": label} if 0 < len(label) <= _LONGEST_NAME else {}


def _plain(text: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", text)).split()).rstrip(":?")
