"""Hold a table to the codebook, and spell its categories as the codebook does."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rulemeld.data.conform import positions_in, recode
from rulemeld.data.reading.numbers import beyond
from rulemeld.errors import InputError, PrivateInputError, listed
from rulemeld.logic.grammar import find_class
from rulemeld.logic.schema import names_in
from rulemeld.logic.spelling import format_number, is_yes_no, key_for, name_key, yes_no_key
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Vocabulary
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import ColumnSettings

Codebook = Mapping[str, ColumnSettings]

WAY_ON = "Correct the file, or convert, recode or mark its values in a mapping."


class Breach(NamedTuple):
    """A column, by its name in the codebook, and a sentence on its cells that break it."""

    column: str
    problem: str


def entry_for(name: str, codebook: Codebook) -> ColumnSettings:
    """A column's entry, under whichever spelling of its name."""
    alike = (own for other, own in codebook.items() if name_key(other) == name_key(name))
    return codebook.get(name) or next(alike, ColumnSettings())


def find_breaches(
    table: Table, codebook: Codebook, label: str | None = None, skipped: Collection[str] = ()
) -> list[Breach]:
    """Check each column that the codebook describes. A class may also be given by its label."""
    passed_over = set(map(table.find, skipped))
    return [
        Breach(name, f"{found!r} {problem}.")
        for name, entry in codebook.items()
        if (found := table.find(name)) and found not in passed_over
        for problem in _problems(table.columns[found], entry, found == label)
    ]


def refuse(source: str, breaches: Sequence[Breach], way_on: str = WAY_ON) -> None:
    """Raise one error for all breaches, if there are any. A server learns only the columns."""
    if breaches:
        problems = " ".join(breach.problem for breach in breaches)
        columns = listed([breach.column for breach in breaches])
        raise PrivateInputError(
            f"{source} breaks the codebook. {problems} {way_on}",
            f"its data breaks the codebook in {columns}",
        )


def apply_codebook(table: Table, codebook: Codebook, label: str | None = None) -> Table:
    """Turn the label's codes into the classes' names, and ordered categories into positions."""
    columns = dict(table.columns)
    for name, entry in codebook.items():
        if entry.categories and (found := table.find(name)):
            codes = _distinct_codes(name, entry, found == label)
            if found == label:
                columns[found] = _classes(columns[found], entry)
            elif entry.ordered:
                columns[found] = positions_in(columns[found], codes)
            else:
                columns[found] = columns[found].as_text()
    return replace(table, columns=columns)


def chosen_event(settings: Settings, vocabulary: Vocabulary) -> str | None:
    """The class that the setting `event` names, or else the one that the codebook codes as yes."""
    classes = vocabulary.classes
    if settings.event is not None:
        if len(classes) != 2:
            raise InputError("`event` chooses one of two classes, and this label has more.")
        return classes[find_class(settings.event, vocabulary)]
    labels = entry_for(vocabulary.label, settings.columns).categories
    if len(classes) != 2 or is_yes_no(classes) or not is_yes_no(labels):
        return None
    return next(
        (own for c, own in labels.items() if yes_no_key(c) == "yes" and own in classes), None
    )


def _problems(column: Column, entry: ColumnSettings, is_label: bool) -> Iterator[str]:
    if entry.categories:
        column = _classes(column, entry) if is_label else column
        known = tuple(dict.fromkeys(entry.categories.values()) if is_label else entry.categories)
        if (is_odd := recode(column, known).values == len(known)).any():
            yield (
                f"has {listed(names_in(column.take(is_odd)))} in {is_odd.sum():,} row(s), and the "
                f"codebook only {listed(tuple(entry.categories))}"
            )
    elif column.kind != "number":
        if (
            entry.unit or entry.min is not None or entry.max is not None
        ) and not column.missing.all():
            yield f"has {listed(names_in(column))}, and the codebook numbers"
    else:
        for limit, side, sign in (entry.min, "below", -1), (entry.max, "above", 1):
            if limit is None:
                continue
            # `>90` is how a column that ends at 90 gives its highest values.
            if len(odd := column.values[sign * column.values > sign * beyond(limit, sign)]):
                extent = " to ".join(dict.fromkeys(map(format_number, (odd.min(), odd.max()))))
                bound = f"{format_number(limit)} {entry.unit or ''}".rstrip()
                yield f"is {side} {bound} in {len(odd):,} row(s), with {extent}"


def _classes(column: Column, entry: ColumnSettings) -> Column:
    """Several codes may share a label, and so a class."""
    text, labels = column.as_text(), list(entry.categories.values())
    key = key_for(entry.categories, labels, exact=True)
    known = {key(own): own for own in labels} | {key(c): own for c, own in entry.categories.items()}
    renamed = Column.of_text(known.get(key(name), name) for name in text.names)
    return Column("text", np.append(renamed.values, np.int32(-1))[text.values], renamed.names)


def _distinct_codes(name: str, entry: ColumnSettings, may_share_labels: bool) -> tuple[str, ...]:
    codes = tuple(entry.categories)
    if len(set(map(key_for(codes, exact=True), codes))) < len(codes):
        raise InputError(f"In the codebook, two categories of {name!r} are spellings of one.")
    if len(set(entry.categories.values())) < len(codes) and not may_share_labels:
        raise InputError(
            f"In the codebook, two categories of {name!r} have the same label. To merge them, "
            "recode them in a mapping."
        )
    return codes
