"""A site's own mapping to the codebook: other names, codes and units than the study's."""

from dataclasses import replace

import numpy as np

from rulemeld.data.reading.cells import Cells, RawTable
from rulemeld.data.reading.numbers import parse_number
from rulemeld.errors import InputError, suggest
from rulemeld.logic.table import Column, Table, category_key, name_key
from rulemeld.settings.tables import ColumnMapping, FileMapping

_DIGITS = 12  # so that 0.1 times 3 is not above a cut point of 0.3


def map_cells(raw: RawTable, mapping: FileMapping, *, needs_all: bool) -> None:
    """Rename and recode columns before they get their types. Rules may not need all of them."""
    by_key = {name_key(name): name for name in raw.columns}
    targets: dict[str, list[str]] = {}
    for name, own in mapping.columns.items():
        wanted = own.source or name
        if found := wanted if wanted in raw.columns else by_key.get(name_key(wanted)):
            targets.setdefault(found, []).append(name)
        elif needs_all or name_key(name) in by_key:
            raise InputError(
                f"{raw.source} has no column {wanted!r}, which its mapping names. "
                f"{suggest(wanted, raw.columns)}"
            )
    for name, own in mapping.columns.items():
        if (taken := by_key.get(name_key(name))) and taken not in targets:
            raise InputError(
                f"The mapping makes {name!r} from {own.source!r}, but {raw.source} has a column "
                f"{taken!r} too. Give that one another name in the mapping."
            )
    raw.columns = {
        name: _recoded(cells, mapping.columns[name]) if found in targets else cells
        for found, cells in raw.columns.items()
        for name in targets.get(found, [found])
    }


def _recoded(cells: Cells, mapping: ColumnMapping) -> Cells:
    changes = mapping.recode | dict.fromkeys(mapping.missing, "")
    if not changes:
        return cells
    loose = {category_key(old): new for old, new in changes.items()}
    by_value = {parse_number(old): new for old, new in changes.items()}

    def changed(text: str) -> str:
        return changes.get(
            text, loose.get(category_key(text), by_value.get(parse_number(text), text))
        )

    texts, codes, numbers = list(map(changed, cells.spellings)), cells.codes, cells.numbers
    if numbers is not None and not cells.holds_dates:
        for value, new in by_value.items():
            codes, texts = np.where(numbers == value, len(texts), codes), [*texts, new]
        numbers = np.where(codes < 0, numbers, np.nan)
    merged = Column.of_text(text or None for text in texts)
    codes = np.append(merged.values, np.int32(-1))[codes]
    if numbers is not None and np.isnan(numbers).all():
        numbers = None
    return Cells(list(merged.names), codes, numbers, cells.holds_dates).compact()


def convert_units(table: Table, mapping: FileMapping) -> Table:
    """Multiply, divide and add, once missing codes are gone."""
    columns = dict(table.columns)
    for name, own in mapping.columns.items():
        if name in columns and (own.multiply, own.divide, own.add) != (1, 1, 0):
            if columns[name].kind != "number":
                raise InputError(
                    f"The mapping converts the unit of {name!r}, but in {table.source} that column "
                    "holds more than numbers. Recode the others, or mark them as missing."
                )
            distinct, rows = np.unique(columns[name].values, return_inverse=True)
            converted = distinct * own.multiply / own.divide + own.add
            rounded = np.array([float(f"{value:.{_DIGITS}g}") for value in converted.tolist()])
            columns[name] = Column.of_numbers(rounded[rows])
    return replace(table, columns=columns)
