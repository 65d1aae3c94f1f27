"""Draft a codebook from a sample table or a REDCap data dictionary, for a person to correct."""

from collections.abc import Mapping
from math import ceil, floor, log10
from typing import Any

import numpy as np
import tomli_w

from rulemeld.data import redcap
from rulemeld.data.datasets import arrange, label_rows
from rulemeld.data.features import FEW_VALUES
from rulemeld.data.image_folders import holds_images
from rulemeld.data.people import own_cells
from rulemeld.data.plausibility import missing_codes
from rulemeld.data.sources import load_table
from rulemeld.errors import InputError
from rulemeld.logic.schema import names_in
from rulemeld.logic.spelling import distinct_names, format_number, key_for
from rulemeld.logic.table import Column, Table, common_style
from rulemeld.progress import log, muted
from rulemeld.settings.loading import SETTINGS_VERSION, validate
from rulemeld.settings.run import Settings
from rulemeld.storage import TOML_KEY

_HEADING = """\
# A draft: read and correct it. Data outside a column's min, max or categories is refused.
# A column may also have a display-name, a unit, and a list of codes that mean missing.
# Among categories, the code stands on the left, and the words that rules print on the right.
"""
_ROWS_TO_JUDGE = 30  # fewer show a column's kind, but not its values
_MOST_CATEGORIES = 50


def draft_codebook(source: str, settings: Settings) -> str:
    """Return the text of a settings file with a `[columns.NAME]` section for each column."""
    with muted():
        table = load_table(source, settings)
    if holds_images(table):
        raise InputError(f"{source} holds images, and a codebook describes a table.")
    if redcap.is_dictionary(table):
        draft = redcap.read_dictionary(source, settings)
    else:
        for note in table.notes:
            log.warning("%s: %s", table.source, note)
        draft = _from_sample(table, settings)
    validate(Settings, draft)
    return _HEADING + tomli_w.dumps({TOML_KEY: SETTINGS_VERSION, **draft})


def _from_sample(table: Table, settings: Settings) -> dict[str, Any]:
    sample = arrange(label_rows("", table, settings), settings)
    is_group = sample.group and sample.group not in sample.train.columns
    useful = own_cells(table, sample.label, sample.group if is_group else None)
    columns = {
        name: _declared(column, table.declared.get(name, {})) if name in useful else {"drop": True}
        for name, column in table.columns.items()
        if not (is_group and name == sample.group)
    }
    declared = table.declared.get(sample.label, {})
    classes = _categories(table.columns[sample.label]) | declared.get("labels", {})
    gaps = {"missing": declared["missing"]} if "missing" in declared else {}
    columns[sample.label] = {"categories": classes, **gaps}
    # A column with a type does not show how it is written, so the settings have to say it.
    style = vars(common_style(column.style for column in table.columns.values()))
    reading = {
        key.replace("_", "-"): style[key] for key in ("date_order", "last_year") if style[key]
    }
    redcap.drop_shared_names(columns)
    return {
        **({"reading": reading} if reading else {}),
        "label": sample.label,
        **({"group": sample.group} if is_group else {}),
        "columns": columns,
    }


def _declared(column: Column, declared: Mapping[str, Any]) -> dict[str, Any]:
    """What the file says of a column comes before what its rows suggest."""
    entry = _entry(column)
    labels = {name: name for name in declared.get("order", ())} or declared.get("labels", {})
    if 0 < len(labels) == len(set(labels.values())) and set(names_in(column)) <= labels.keys():
        is_ordered = declared.get("ordered") or declared.get("order")
        entry = {"categories": labels, **({"ordered": True} if is_ordered else {})}
    if missing := [*entry.get("missing", ()), *declared.get("missing", ())]:
        entry["missing"] = missing
    return {key: own for key, own in declared.items() if key == "display-name"} | entry


def _entry(column: Column) -> dict[str, Any]:
    values = column.values[~column.missing]
    if column.kind == "date" or column.style.clock or not len(values):
        return {"type": "time" if column.style.clock else "date"} if len(values) else {}
    if column.kind == "text":
        is_known = len(values) >= _ROWS_TO_JUDGE and len(column.names) <= _MOST_CATEGORIES
        return {"categories": _categories(column)} if is_known else {"type": "category"}
    if len(values) < _ROWS_TO_JUDGE:
        return {"type": "number"}
    codes = [code for code in missing_codes(values) if code != -1]
    values = values[~np.isin(values, codes)]
    missing = {"missing": list(map(format_number, codes))} if codes else {}
    if 1 < (levels := len(np.unique(values))) <= FEW_VALUES and not (values % 1).any():
        order = {"ordered": True} if levels > 2 else {}
        return {**missing, **order, "categories": _categories(Column.of_numbers(values))}
    return {"type": "number", **_limits(values), **missing}


def _categories(column: Column) -> dict[str, str]:
    names = names_in(column)
    return {name: name for name in distinct_names(names, key_for(names))}


def _limits(values: np.ndarray) -> dict[str, float]:
    """Wide and round, for other sites have more extreme rows. A long tail gets more room."""
    if not len(sizes := np.abs(values[values != 0])):
        return {}
    widest = sizes.max() * (2 if sizes.max() < 3 * np.median(sizes) else 10)
    power = floor(log10(widest))
    most = float(f"{ceil(widest / 10.0**power)}e{power}")
    limit = int(most) if 1 <= most < 1e15 else most
    return {"min": 0 if values.min() > 0 else -limit, "max": limit}
