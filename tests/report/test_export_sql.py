"""The exported query gives the answers of `predict`, in real databases."""

import csv
import math
import os
import shutil
import sqlite3
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path
from random import Random

import duckdb
import pytest

from rulemeld.data.conform import conform
from rulemeld.logic.formulas import Condition
from rulemeld.logic.rules import Rows, Rule, RuleList
from rulemeld.logic.table import EPOCH
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.runs.sql import to_sql
from tests.data.tables import read
from tests.drawn_rules import DAYS, draw_rules

ROWS = 60
TABLE = 'my "rows"; --'


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def storages(feature, cuts):
    """Ways to store a column: its SQL type, and values on and beside every boundary."""
    if feature.kind == "category":
        names = feature.values
        spelt = [*names, *(f" {name.upper()} " for name in names), "new", "", "?", "NA", "None"]
        if "no" not in names:
            return [("TEXT", [*spelt, "7.0", "admin", "EU."])]
        return [("TEXT", [*spelt, "Y", "0"]), ("BOOLEAN", [True, False]), ("INTEGER", [0, 1])]
    if feature.kind == "date":
        moments = [EPOCH + timedelta(days, step) for days in DAYS for step in (-1, 0, 0.5)]
        return [
            ("TIMESTAMP", [str(moment) for moment in moments]),
            ("DATE", [str(moment.date()) for moment in moments]),
            ("TEXT", [*(moment.isoformat() for moment in moments), "?"]),
        ]
    if feature.values:
        return [
            ("BOOLEAN", [True, False]),
            ("DOUBLE PRECISION", [0.0, 1.0, 2.0]),
            ("TEXT", ["yes", "No", "?"]),
        ]
    near = [math.nextafter(cut, side) for cut in cuts if cut for side in (-1e99, cut, 1e99)]
    return [
        ("DOUBLE PRECISION", [*near, 0.0, -999.0, math.inf, math.nan]),
        ("DOUBLE PRECISION", [*near, 0.0]),
        ("INTEGER", [-999, -3, 0, 54, 55, 56]),
        ("TEXT", ["0", " 55 ", ".1", "-2.50", "1e22", "100", "?", "", "-", "-999"]),
    ]


def draw_case(seed, folder):
    """Return a table's definition, its rows, the query, and what `predict` makes of the rows."""
    random = Random(seed)
    rules, vocabulary = draw_rules(random)
    definitions, columns = ["id INTEGER"], [range(ROWS)]
    for feature in vocabulary.features:
        cuts = [c.value for clause in rules.clauses for c in clause if c.column == feature.name]
        kind, values = random.choice(storages(feature, cuts))
        definitions.append(f"{quoted(feature.name)} {kind}")
        columns.append(random.choices([*values, None], k=ROWS))
    rows = list(zip(*columns, strict=True))
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", *vocabulary.by_name], *rows])
    codes = {name: {"missing": ["-999"]} for name in vocabulary.by_name if seed % 2}
    table = read(folder / "rows.csv", codes, features=vocabulary.features, separator=",")
    positions = rules.predict(Rows(conform(table, vocabulary.features)))
    query = to_sql(rules, vocabulary, TABLE, None, {name: ["-999"] for name in codes})
    definition = f"CREATE TABLE {quoted(TABLE)} ({', '.join(definitions)});"
    return definition, rows, query, [vocabulary.classes[position] for position in positions]


@pytest.mark.parametrize(
    ("engine", "cases"), [(sqlite3, 200), (duckdb, 60)], ids=["sqlite", "duckdb"]
)
def test_random_rules_on_boundary_values(tmp_path, engine, cases):
    connection, answers = engine.connect(":memory:"), set()
    for seed in range(cases):
        definition, rows, query, predicted = draw_case(seed, tmp_path)
        connection.execute(definition)
        places = ", ".join(["(?, ?, ?, ?, ?)"] * ROWS)
        cells = [cell for row in rows for cell in row]
        connection.execute(f"INSERT INTO {quoted(TABLE)} VALUES {places}", cells)
        assert [row[0] for row in connection.execute(query).fetchall()] == predicted, seed
        connection.execute(f"DROP TABLE {quoted(TABLE)}")
        answers |= set(predicted)
    assert len(answers) == 4


@pytest.fixture
def psql():
    """Run SQL in a PostgreSQL server of this test's own, which listens only on a private socket."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0
    )
    if not found:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments, script=None):
            command = [Path(found).resolve().with_name(program), *arguments]
            done = subprocess.run(
                command, input=script, user=user, cwd=folder, capture_output=True,
                encoding="utf-8", env={"PGCLIENTENCODING": "UTF8"}, timeout=120,
            )  # fmt: skip
            assert done.returncode == 0, done.stderr
            return done.stdout

        run("initdb", "-D", "data", "--no-sync", "-E", "UTF8", "--locale", "C.UTF-8")
        options = f"-k {folder} -c listen_addresses='' -c fsync=off"
        run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)
        try:
            yield lambda script: run(
                "psql", "-XAtq", "-h", folder, "-v", "ON_ERROR_STOP=1", "postgres", script=script
            )
        finally:
            run("pg_ctl", "stop", "-D", "data", "-m", "immediate")


def test_random_rules_in_postgresql(tmp_path, psql):
    def literal(cell):
        return "NULL" if cell is None else "'" + str(cell).replace("'", "''") + "'"

    script, expected = [], []
    for seed in range(100):
        definition, rows, query, predicted = draw_case(seed, tmp_path)
        values = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
        script += [definition, f"INSERT INTO {quoted(TABLE)} VALUES {values};", query]
        script.append(f"DROP TABLE {quoted(TABLE)};")
        expected += predicted
    assert psql("\n".join(script)).splitlines() == expected


def test_a_column_that_the_table_lacks_is_an_error_even_in_sqlite():
    vocabulary = Vocabulary("ill", ("no", "yes"), (Feature("age", "number"),), ())
    rules = RuleList((Rule((Condition("age", ">", 55.0),), 1),), 0)
    query = to_sql(rules, vocabulary, "main.people", None, {})
    assert "  WHEN \"age\" > 55 THEN 'yes'\n  ELSE 'no'\nEND AS prediction\n" in query
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE people (years)")
    with pytest.raises(sqlite3.OperationalError, match=r"no such column: t\.age"):
        connection.execute(query)
