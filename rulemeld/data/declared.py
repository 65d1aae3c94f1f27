"""The columns and classes that a codebook declares, which are all that a bounded run knows of."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rulemeld.data.codebook import apply_codebook, entry_for
from rulemeld.data.conform import recode
from rulemeld.data.features import FEW_VALUES
from rulemeld.data.reading.numbers import beyond
from rulemeld.errors import InputError
from rulemeld.logic.rows import Rows
from rulemeld.logic.schema import names_in
from rulemeld.logic.spelling import distinct_names, is_yes_no, key_for, name_key
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ColumnSettings

MOST_CLASSES = 30
_MOST_DRAFTED = 50  # categories


def declared_vocabulary(settings: Settings) -> Vocabulary:
    """Any cell may be missing. A number has cut points only if the codebook gives them."""
    label = settings.label or ""
    classes = tuple(dict.fromkeys(entry_for(label, settings.columns).categories.values()))
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"With an epsilon, the codebook must name the label and 2 to {MOST_CLASSES} classes as "
            "its categories. `rulemeld codebook SAMPLE --label COL` drafts one for --codebook."
        )
    unused = set(map(name_key, [label, settings.group or "", *settings.dropped]))
    names = sorted(
        (name for name in settings.columns if name_key(name) not in unused), key=name_key
    )
    if not names:
        raise InputError("With an epsilon, only the codebook's columns are used, and it has none.")
    return Vocabulary(label, classes, tuple(_feature(n, settings.columns[n]) for n in names), ())


def _feature(name: str, entry: ColumnSettings) -> Feature:
    plain = Feature(
        name,
        "date" if entry.type == "date" else "number",
        cuts=tuple(sorted(set(entry.cuts or ()))),
        has_missing=True,
        display_name=entry.display_name,
        unit=entry.unit,
        clock=entry.type == "time",
    )
    codes, labels = tuple(entry.categories), tuple(entry.categories.values())
    if entry.ordered:
        positions = tuple(map(float, range(len(codes))))
        return replace(plain, values=positions, cuts=positions[:-1], labels=labels, codes=codes)
    if codes:
        return replace(plain, kind="category", values=codes, labels=labels * (labels != codes))
    if entry.type == "flag":
        return replace(plain, kind="category", values=("0", "1"))
    if entry.type == "category" or (entry.type, entry.min, entry.max) == (None, None, None):
        lack = "categories" if entry.type else "type"
        raise InputError(
            f"With an epsilon, the codebook must give {name!r} its {lack}, or drop it."
        )
    return plain


def without_guesses(settings: Settings) -> Settings:
    """The settings under which no cell decides how others are read."""
    columns = dict(settings.columns)
    for name, entry in columns.items():
        if entry.type == "flag" or (entry.type is None and (entry.min, entry.max) != (None, None)):
            columns[name] = entry.model_copy(
                update={"type": "category" if entry.type else "number"}
            )
    if settings.group:
        entry = entry_for(settings.group, columns)
        columns[settings.group] = entry.model_copy(update={"type": "category"})
    reading = settings.reading
    formats = {"decimal": reading.decimal or ".", "date_order": reading.date_order or "ymd"}
    return settings.model_copy(
        update={"columns": columns, "reading": reading.model_copy(update=formats)}
    )


def within_codebook(table: Table, settings: Settings) -> Table:
    """Keep the declared columns. A cell that breaks the codebook is missing, and stops nothing.

    Stopping would tell of that one cell. Rows without a declared class are left out.
    """
    vocabulary = declared_vocabulary(settings)
    label = table.require(vocabulary.label, "label column")
    table = apply_codebook(table, settings.columns, label)
    columns = dict(_declared_columns(table, vocabulary))
    for name, entry in settings.columns.items():
        if name in columns and (entry.min, entry.max) != (None, None):
            values = columns[name].values
            is_odd = values != values.clip(*beyond(np.array(entry.limits), np.array([-1, 1])))
            columns[name] = Column("number", np.where(is_odd, np.nan, values.clip(*entry.limits)))
    if settings.group:
        columns[settings.group] = table.columns[table.require(settings.group, "group column")]
    classes = columns[vocabulary.label] = _known(table.columns[label], vocabulary.classes)
    return Table(table.source, columns).take(~classes.missing)


def declared_rows(table: Table, vocabulary: Vocabulary) -> Rows:
    """Rows to which the codebook has been applied, as the declared vocabulary spells them."""
    labels = recode(table.columns[table.require(vocabulary.label)], vocabulary.classes).values
    columns = dict(_declared_columns(table, vocabulary))
    rows = Rows(Table(table.source, columns), labels, len(vocabulary.classes))
    return rows.take((labels >= 0) & (labels < rows.classes))


def _declared_columns(table: Table, vocabulary: Vocabulary) -> Iterator[tuple[str, Column]]:
    empty = Column.of_numbers(np.full(len(table), np.nan))
    for feature in vocabulary.features:
        column = table.columns.get(table.find(feature.name) or "", empty)
        if feature.kind == "category":
            yield feature.name, _known(column, tuple(map(str, feature.values)))
        else:
            yield feature.name, empty if column.kind == "text" else column


def _known(column: Column, categories: tuple[str, ...]) -> Column:
    codes = recode(column, categories).values
    return Column("text", np.where(codes < len(categories), codes, -1), categories)


def drafted_entries(table: Table, label: str, settings: Settings) -> dict[str, ColumnSettings]:
    """For a simulation: the codebook, with the kinds and categories that it lacks, but no ranges.

    Text with too many categories gets no entry, and so is not used.
    """
    entries = {name_key(name): (name, own) for name, own in settings.columns.items()}
    for found, column in table.columns.items():
        name, own = entries.pop(name_key(found), (found, ColumnSettings()))
        if not own.categories and (own.type in (None, "category") or found == label):
            drafted = _drafted(column.as_text() if own.type or found == label else column)
            if not drafted:
                continue
            own = own.model_copy(update=drafted | own.model_dump(exclude_defaults=True))
        entries[name_key(found)] = name, own
    return dict(entries.values())


def _drafted(column: Column) -> dict[str, object]:
    if column.style.clock:
        return {"type": "time"}
    if order := column.style.order:
        return {"type": "category", "categories": {n: n for n in order}, "ordered": True}
    if column.kind == "text":
        names = distinct_names(found := names_in(column), key_for(found))
        is_listed = 1 < len(names) <= _MOST_DRAFTED or is_yes_no(names)
        return (
            {"type": "category", "categories": {n: n for n in names}} if is_listed and names else {}
        )
    values = np.unique(column.values[~column.missing])
    if column.kind == "date" or len(values) > FEW_VALUES or (values % 1).any():
        return {"type": column.kind}
    if set(values) == {0, 1}:
        return {"type": "flag"}
    return {"type": "number", "cuts": tuple(values[:-1].tolist())} if len(values) > 1 else {}
