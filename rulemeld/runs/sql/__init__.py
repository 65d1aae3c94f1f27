"""Rules as one query that answers as `predict` does, or with NULL where it cannot read a cell.

The first steps do for each column what reading a file does, so that it may be stored as text or
in its proper type. The last are the rules.
"""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from rulemeld.errors import InputError, suggest
from rulemeld.logic.formulas import Condition
from rulemeld.logic.spelling import name_key
from rulemeld.logic.table import Column
from rulemeld.logic.vocabulary import Feature
from rulemeld.runs.model import RuleModel
from rulemeld.runs.sql.cells import STEPS, ColumnReader
from rulemeld.runs.sql.decisions import decide
from rulemeld.runs.sql.dialects import ALIASES, DIALECTS, PORTABLE, Dialect

_OPERATORS = {"!=": "<>", "is missing": "IS NULL", "is present": "IS NOT NULL"}


def to_sql(
    model: RuleModel,
    table: str,
    dialect: str | None = None,
    keys: Sequence[str] = (),
    explain: bool = False,
) -> str:
    """Return a query for the `keys` and `prediction`, and to `explain`, `probability` and `rule`.

    A dot in `table` follows a schema. Without a `dialect`, it is for SQLite, DuckDB and PostgreSQL.
    """
    sql = _dialect(dialect)
    if not all(table.split(".")):
        raise InputError(f"{table!r} is not a table's name. Give NAME or SCHEMA.NAME.")
    stem = "c"  # of the query's own names, which must differ from the user's
    while any(
        re.match(rf"{stem}(\d*_|$)", name, re.IGNORECASE)
        for name in (*model.columns, *table.split("."))
    ):
        stem += "c"
    features = {feature.name: feature for feature in model.features}
    readers = {
        name: _reader(model, sql, features[name], f"{stem}{n}")
        for n, name in enumerate(model.columns, 1)
    }
    carried = {f"{stem}_key_{n}": sql.name(key) for n, key in enumerate(keys, 1)}

    steps = {
        name: {a: e for own in readers.values() for a, e in own.steps[name].items()}
        for name in STEPS
    }
    steps["text"] = {alias: f"t.{key}" for alias, key in carried.items()} | steps["text"] or {
        stem: "1"
    }
    steps["read"] = {sql.name(name): reader.value for name, reader in readers.items()}
    unreadable = [f"{stem}_unreadable = 1"] * bool(readers)
    if readers:
        doubts = "\n      OR ".join(f"({reader.unreadable})" for reader in readers.values())
        steps["read"][f"{stem}_unreadable"] = f"CASE WHEN {doubts}\n      THEN 1 ELSE 0 END"
    tests = [
        " AND ".join(_test(sql, c, features[c.column], readers[c.column]) for c in clause)
        or "1 = 1"
        for clause in model.form.clauses
    ]
    decided, answers = decide(model, sql, tests, unreadable, stem, explain)
    steps["decided"] = decided

    source, passed, parts = ".".join(map(sql.name, table.split("."))) + " t", list[str](), []
    for name, expressions in steps.items():
        if expressions:
            fence = f"\n  {sql.fence}" * bool(sql.fence)
            parts.append(
                f"{stem}_{name} AS (\n  {_select(passed, expressions)}\n  FROM {source}{fence}\n)"
            )
            source, passed = f"{stem}_{name}", [f"{stem}_{name}.*"]
    keyed = [f"{alias} AS {key}" for alias, key in carried.items()]
    return f"WITH {', '.join(parts)}\n{_select(keyed, answers)}\nFROM {source};\n"


def _dialect(name: str | None) -> Dialect:
    if name is None:
        return PORTABLE
    if (key := ALIASES.get(name.lower(), name_key(name))) not in DIALECTS:
        raise InputError(f"There is no SQL dialect {name!r}. {suggest(name, DIALECTS)}")
    return DIALECTS[key]


def _reader(model: RuleModel, sql: Dialect, feature: Feature, stem: str) -> ColumnReader:
    conditions = [c for clause in model.form.clauses for c in clause if c.column == feature.name]
    own = [
        c
        for n, codes in model.missing_codes.items()
        if name_key(n) == name_key(feature.name)
        for c in codes
    ]
    given = model.reading.missing
    return ColumnReader(
        sql, feature, stem, conditions, [*filter(None, [*(given or ()), *own])], given is None
    )


def _test(sql: Dialect, condition: Condition, feature: Feature, reader: ColumnReader) -> str:
    name = sql.name(feature.name)
    subject = f"{name} {_OPERATORS.get(condition.op, condition.op)}"
    if condition.value is None:
        return subject
    if feature.codes:
        held = compress(feature.codes, condition.holds(Column.of_numbers(np.array(feature.values))))
        codes = ", ".join(map(sql.string, held))
        return f"{name} IN ({codes})" if codes else "1 = 0"
    return f"{subject} {reader.literal(condition.value)}"


def _select(passed: list[str], expressions: dict[str, str]) -> str:
    named = [f"{expression} AS {name}" for name, expression in expressions.items()]
    return "SELECT\n    " + ",\n    ".join([*passed, *named])
