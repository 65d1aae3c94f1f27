"""A site's own mapping to the codebook: other names, codes and units than the study's."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from rulemeld.data.reading.cells import EMPTY, Cells, RawTable, spread
from rulemeld.data.reading.numbers import beyond, bound_sides, parse_number, parse_numbers
from rulemeld.errors import InputError, nearest, suggest
from rulemeld.logic.spelling import name_key, twin_key
from rulemeld.logic.table import Column, Table
from rulemeld.settings.tables import ColumnMapping, FileMapping

_DIGITS = 12  # so that 0.1 times 3 is not above a cut point of 0.3


def map_cells(raw: RawTable, mapping: FileMapping, known: set[str] | None) -> None:
    """Rename and recode columns before they get their types.

    Once training has made the columns `known`, by their `name_key`s, a file may lack some of the
    mapping's, such as the label. It may not if it has one of nearly that name.
    """
    by_key = {name_key(name): name for name in raw.columns}
    sources = {name_key(own.source or name) for name, own in mapping.columns.items()}
    unmapped = [name for key, name in by_key.items() if key not in sources]
    targets: dict[str, list[str]] = {}
    for name, own in mapping.columns.items():
        wanted = own.source or name
        if found := wanted if wanted in raw.columns else by_key.get(name_key(wanted)):
            targets.setdefault(found, []).append(name)
            continue
        problem = f"has no column {wanted!r}, which its mapping names"
        if known is None or name_key(name) in by_key:
            raise InputError(f"{raw.source} {problem}. {suggest(wanted, raw.columns)}")
        meant = nearest(wanted, unmapped)
        if meant and not {name_key(name), name_key(meant)} <= known:  # as `dose` and `dose_2` are
            raise InputError(f"{raw.source} {problem}. Did you mean {meant!r}?")
        if name_key(name) not in known:
            raw.notes.append(f"{problem}, and the rules know no {name!r}")
    for name, own in mapping.columns.items():
        if (taken := by_key.get(name_key(name))) and taken not in targets:
            raise InputError(
                f"The mapping makes {name!r} from {own.source!r}, but {raw.source} has a column "
                f"{taken!r} too. Give that one another name in the mapping."
            )
    raw.columns = {
        name: _recoded(raw, found, mapping.columns[name]) if found in targets else cells
        for found, cells in raw.columns.items()
        for name in targets.get(found, [found])
    }
    raw.declared = {name: own for name, own in raw.declared.items() if name not in targets}


def _recoded(raw: RawTable, name: str, mapping: ColumnMapping) -> Cells | Column:
    changes = mapping.recode | dict.fromkeys(mapping.missing, "")
    if not changes:
        return raw.columns[name]
    cells, key = Cells.of(raw.columns[name]), twin_key(changes, exact=True)
    by_key = {key(old): new for old, new in changes.items()}
    by_value = {parse_number(old): new for old, new in changes.items() if old.strip("<>=+") == old}
    values, texts = parse_numbers(cells.spellings), cells.spellings.to_pylist()
    for i in np.flatnonzero(np.isnan(values) | np.isin(values, list(map(parse_number, changes)))):
        texts[i] = by_key.get(key(texts[i]), by_value.get(values[i], texts[i]))
    new = Cells.of_texts(pa.array(texts, pa.string()))
    return Cells(new.spellings, spread(new.codes, cells.codes, EMPTY), cells.has_numbers)


def convert_units(table: Table, raw: RawTable, mapping: FileMapping) -> Table:
    """Multiply, divide and add, once missing codes are gone. A bound keeps to its side."""

    def converted(name: str, column: Column) -> Column:
        own = mapping.columns.get(name, ColumnMapping())
        if (own.multiply, own.divide, own.add) == (1, 1, 0):
            return column
        if column.kind != "number":
            raise InputError(
                f"The mapping converts the unit of {name!r}, but in {table.source} that column "
                "holds more than numbers. Recode the others, or mark them as missing."
            )
        sides: Any = 0
        if isinstance(cells := raw.columns[name], Cells):
            sides = spread(bound_sides(cells.spellings), cells.codes, 0)
        distinct, rows = np.unique(column.values, return_inverse=True)
        values = (distinct * own.multiply / own.divide + own.add).tolist()
        rounded = np.array([float(f"{v:.{_DIGITS}g}") for v in values])[rows]
        return Column.of_numbers(beyond(rounded, sides * np.sign(own.multiply / own.divide)))

    return replace(
        table,
        columns={name: converted(name, column) for name, column in table.columns.items()},
        doubts=tuple(own._replace(rival=converted(own.name, own.rival)) for own in table.doubts),
    )
