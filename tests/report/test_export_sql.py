"""The exported query gives the answers of `predict`, in real databases."""

import math
import sqlite3
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from functools import cache
from random import Random

import numpy as np
import pandas as pd
import pytest
import sqlglot

import rulemeld
from rulemeld.clients.inference import OpenedRun
from rulemeld.data.reading import read_table
from rulemeld.logic.formulas import Condition
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.spelling import EPOCH
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.runs.sql import to_sql
from rulemeld.runs.sql.dialects import DIALECTS
from rulemeld.settings.tables import ColumnSettings, ReadingSettings
from tests.command_line import command
from tests.drawn_rules import CLASSES, DAYS, draw_rules, model_of
from tests.report.databases import ENGINES

TABLE = 'my "rows"; --'
NUMBER, DAY = Feature("x", "number", cuts=(1.2, 60.0)), Feature("x", "date")
CLOCK, FLAG = Feature("x", "number", clock=True), Feature("x", "number", (0.0, 1.0))

# For each kind of column: the conditions, the cells that every dialect reads, and others.
DIRTY = {
    "numbers": (
        NUMBER,
        [(">", 1000.0), (">", 60.0), (">", 1.2), (">", 0.0), ("<", 0.0)],
        "18-24|65+|>84|<= 5|70\t|70\r| 70\n|1,5|1e2|1E-120|-.5|+7.|?||NaN|inf|5 "
        "kg|140/95|-999|-999.0|"
        "1.2|1.2000000477|1.20000005|1.2000001|1.250|0x50|1:30",
        "1e999|1e300|1,250|1.234,5|$70|(5)|5-|70%|\u22123|\uff17\uff10|≥85|1 "
        "200|--5|1.2.3|1e|e5|.|-|70\u00a0|"
        '="70"|\x1b[1m70|1_000|99+',
    ),
    "bounds": (
        NUMBER,
        [(">", 60.0), (">=", 60.0), (">", 1.2), (">", 0.0), ("<", -3.0), ("<", 0.0)],
        ">60|> 60\t|>=60|=>60|60+|60|<60|<=60|>1.2|>1,2|<1.2|>0|<0|0|<-3|>-3|>-999|<1e-200",
        "≥60|\uff1e60|>$60|>1,250",
    ),
    "numbers that had a decimal comma": (
        replace(NUMBER, decimal=",", cuts=(1.2, 2000.0)),
        [(">", 1000.0), (">", 1.2)],
        "1,5|1.5|1250|0.125",
        "1.250|1,250|1.250,5|70.125",
    ),
    "flags": (
        FLAG,
        [("=", 1.0), ("=", 0.0)],
        "yes|No.|TRUE\r|1|0.0|2|?|maybe|Sí",
        "1+|<yes|\uff11",
    ),
    "dates": (
        DAY,
        [(">", 19753.5), (">", 19753.0), (">", 19000.0), ("<=", 19000.0)],
        "2024-01-31|2024-01-31\r|2024-01-31 "
        "12:00|2024-01-31T12:00:00.5|2024-01-31T12:00:00Z|2024-02|"
        "2024-13-45|2023-02-29|2024-02-29|1900-02-29|2024-04-31|0000-00-00|2024-00-10|1925-06-01|?||"
        "soon|now|infinity|1900-01-01|1900-01-01 00:00:00|2024-01-31 00:00:00.000001|"
        "2024-01-31T13:00:00+02:00|2024-01-30T23:30:00-05:30|2024-01-31 "
        "12:10:00+00:30|1925-06-01T10:00+01:00",
        "2024-01-31T13:00:00+0200|2024-01-31 13:00:00+02|31/01/2024|31 Jan "
        "2024|2024-1-31|45322|20240131|"
        "2024-01-31 25:00|2024-01-31 24:00|2024-01-31 12:61|2024-01-31 "
        "junk|2024-01-31Z|2024-01-3112:01|"
        "2024-01-31T|2024-01-31 1:00 pm|2024-01-3 10:00|2024-01-31 12:00:001|2024-01-31 "
        "12:00:00.|2024-13",
    ),
    "times": (
        CLOCK,
        [(">", 1500.0), (">", 510.25), (">", 510.0), ("<=", 510.0)],
        "8:30|08:30:00|08:30:15|08:30:16\t|26:00|?|late",
        "8:30 pm|8:75|2 days|1::30|510|08:30:15.5|100:00",
    ),
    "categories": (
        Feature("x", "category", ("18-24", "65+", "Heart unit", "None", "7", "aa", "Aa", "AA")),
        [
            ("=", "18-24"),
            ("=", "65+"),
            ("=", "Heart unit"),
            ("=", "7"),
            ("=", "aa"),
            ("=", "AA"),
            ("!=", "None"),
        ],
        "18-24|65+\t|65|HEART UNIT\r|heart "
        "unit.|None|NA||7.00|07|70|aa|Aa|AA.|aA|Zürich|-999|-999.0",
        'Heart  unit|Heart\u00a0unit|\uff17|東京|65+\u200b|="7"|-0999',
    ),
    "codes with a full stop": (
        Feature("x", "category", ("B", "B.", "C")),
        [("=", "B"), ("=", "B."), ("=", "C")],
        "B|B.|B..|b|B. |C.|c",
        "\uff22",
    ),
    "categories in other letters": (
        Feature("x", "category", ("Über", "東京", "Straße", "大阪")),
        [("=", "Über"), ("=", "東京"), ("=", "Straße"), ("is present", None)],
        "Über|ÜBER|über|Uber|東京|大阪|STRASSE|other",
        "U\u0308ber|üBER|京都",
    ),
}
WITH_OFFSET = ("+02:00", "-05:30", "+00:30", "+01:00")


def one_column(feature, tests, codes=()):
    """A model in which each condition gives a class of its own."""
    rules = [Rule((Condition("x", *test),), label) for label, test in enumerate(tests)]
    classes = tuple(f"k{label}" for label in range(len(tests) + 1))
    return model_of(
        RuleList(tuple(rules), len(tests)), Vocabulary("y", classes, (feature,), ()), codes
    )


def predicted(model, columns):
    """With each doubt settled as `predict` settles it for a row alone."""
    codes = {name: ColumnSettings(missing=own) for name, own in model.missing_codes.items()}
    frame = pd.DataFrame(columns, dtype=object)
    table = read_table(frame, ReadingSettings(), codes, features=model.features, by_model=True)
    return [model.lines[rule].then for rule in OpenedRun(model).lines_of(table)]


@pytest.fixture(scope="module", params=list(ENGINES))
def database(request):
    """The dialects that an engine takes, and a function that fills a table and asks it."""
    engine = request.param
    sql = DIALECTS[engine]

    def literal(cell):
        if isinstance(cell, float) and not math.isfinite(cell) and engine in ("sqlite", "mysql"):
            return "9e999" if engine == "sqlite" and cell > 0 else "NULL"
        if isinstance(cell, bool) or cell is None:
            return "NULL" if cell is None else str(cell)
        is_double = isinstance(cell, float) and engine == "sqlite"
        return f"{cell:.18e}" if is_double else sql.string(str(cell))

    def answers(model, dialect, kinds, columns):
        name = sql.name(TABLE)
        if engine == "mysql":
            own = {"TEXT": "TEXT CHARSET utf8mb4", "TIMESTAMP": "DATETIME(6)", "REAL": "FLOAT"}
            kinds = [own.get(kind, kind) for kind in kinds]
        definitions = ", ".join(
            f"{sql.name(n)} {kind}" for n, kind in zip(columns, kinds, strict=True)
        )
        rows = enumerate(zip(*columns.values(), strict=True))
        values = ", ".join(f"({n}, {', '.join(map(literal, row))})" for n, row in rows)
        found = execute(
            f"DROP TABLE IF EXISTS {name};",
            f"CREATE TABLE {name} (id INTEGER, {definitions});",
            f"INSERT INTO {name} VALUES {values};",
            to_sql(model, TABLE, dialect, ["id"]),
        )
        return [prediction for _, prediction in sorted(found, key=lambda row: int(row[0]))]

    with ENGINES[engine]() as execute:
        yield [engine, None][: 1 + (engine != "mysql")], answers


@pytest.mark.parametrize("kind", DIRTY)
def test_dirty_text_gets_the_class_of_predict_or_else_null(database, kind):
    dialects, answers = database
    feature, tests, plain, odd = DIRTY[kind]
    plain, odd = plain.split("|"), odd.split("|")
    model = one_column(feature, tests, ("-999", "1900-01-01", "99+"))
    expected = [predicted(model, {"x": [cell]})[0] for cell in plain]
    assert len(set(expected)) > len(tests) - 1
    for dialect in dialects:
        found = answers(model, dialect, ["TEXT"], {"x": plain + odd})
        beyond = [] if dialect else [cell for cell in plain if cell.endswith(WITH_OFFSET)]
        wanted = [
            None if cell in beyond else own for cell, own in zip(plain, expected, strict=True)
        ]
        assert dict(zip(plain, found, strict=False)) == dict(zip(plain, wanted, strict=True))
        for cell, answer in zip(odd, found[len(plain) :], strict=True):
            assert answer is None or [answer] == predicted(model, {"x": [cell]}), (dialect, cell)


PIECES = {
    "numbers": [*"0179.,-+e< ", "70", "250", "\t", "%", "x"],
    "dates": [
        "2024-01-31",
        "2024-02-30",
        "2024-01",
        " 12:00",
        "T12:30",
        ":00",
        ".5",
        "Z",
        "+02:00",
        "-05",
        "-3",
        " ",
        "1",
    ],
    "times": ["8", "30", "08:30", ":", ":15", ":61", " ", "pm"],
    "categories": ["7", ".", "0", "65", "+", "a", "A", " ", "\r", "heart", " unit", "NA", "é"],
}


@pytest.mark.parametrize("kind", PIECES)
def test_generated_text_never_gets_another_class(database, kind):
    dialects, answers = database
    random = Random(0)
    cells = sorted(
        {"".join(random.choices(PIECES[kind], k=random.randint(1, 4))) for _ in range(1500)}
    )
    model = one_column(*DIRTY[kind][:2])
    for dialect in dialects:
        found = zip(cells, answers(model, dialect, ["TEXT"], {"x": cells}), strict=True)
        read = {cell: answer for cell, answer in found if answer}
        assert len(read) > 50
        assert read == dict(zip(read, predicted(model, {"x": list(read)}), strict=True)), dialect


@pytest.mark.parametrize(
    ("feature", "tests", "kind", "cells", "classes"),
    [
        (
            Feature("x", "category", ("1.5", "2", "007")),
            [("=", "1.5"), ("=", "2"), ("=", "007")],
            "NUMERIC(5,2)",
            list(map(Decimal, ["1.50", "2.00", "7.00", "15"])),
            ["k0", "k1", "k2", "k3"],
        ),
        (Feature("x", "category", ("1.5", "2")), [("=", "1.5")], "INTEGER", [1, 2], ["k1", "k1"]),
        (
            Feature("x", "category", ("1.1", "1.10")),
            [("=", "1.10")],
            "TEXT",
            ["1.1", "1.10"],
            ["k1", "k0"],
        ),
        (
            Feature("x", "category", ("1.1", "1.10")),
            [("=", "1.10")],
            "NUMERIC(5,2)",
            [1.1, 2],
            [None, "k1"],
        ),
        (NUMBER, [(">", 1.2)], "REAL", [float(np.float32(1.2)), 1.3], ["k1", "k0"]),
        (CLOCK, [(">", 510.0)], "TIME", ["08:30:00", "08:30:01"], ["k1", "k0"]),
    ],
)
def test_stored_types(database, feature, tests, kind, cells, classes):
    dialects, answers = database
    model = one_column(feature, tests)
    assert None in classes or predicted(model, {"x": cells}) == classes
    for dialect in dialects:
        assert answers(model, dialect, [kind], {"x": cells}) == classes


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
        return [("BOOLEAN", [True, False]), ("DOUBLE PRECISION", [0.0, 1.0, 2.0])]
    near = [math.nextafter(cut, side) for cut in cuts if cut for side in (-1e99, cut, 1e99)]
    return [
        ("DOUBLE PRECISION", [*near, 0.0, -999.0, math.inf, math.nan]),
        ("DOUBLE PRECISION", [*near, 0.0]),
        ("INTEGER", [-999, -3, 0, 54, 55, 56]),
        ("TEXT", ["0", " 55 ", ".1", "-2.50", "1e22", "100", "?", "", "-", "-999"]),
    ]


@cache
def draw_case(seed):
    """Return a model, a table's types and columns, and what `predict` makes of its rows."""
    random = Random(seed)
    rules, vocabulary = draw_rules(random)
    kinds, columns = [], {}
    for feature in vocabulary.features:
        cuts = [c.value for clause in rules.clauses for c in clause if c.column == feature.name]
        kind, values = random.choice(storages(feature, cuts))
        kinds.append(kind)
        columns[feature.name] = random.choices([*values, None], k=60)
    model = model_of(rules, vocabulary, ("-999",) * (seed % 2))
    return model, kinds, columns, predicted(model, columns)


def test_random_rules_on_boundary_values(database):
    (dialects, answers), seen = database, set()
    for seed in range(12):
        model, kinds, columns, expected = draw_case(seed)
        seen |= set(expected)
        for dialect in dialects:
            assert answers(model, dialect, kinds, columns) == expected, (seed, dialect)
    assert seen == set(CLASSES)


@pytest.mark.parametrize("dialect", ["sqlserver", "oracle", "bigquery", "snowflake", "spark"])
def test_the_other_dialects_parse_and_keep_names_and_classes_as_text(dialect):
    models = [one_column(*own[:2], ("-999",)) for own in DIRTY.values()]
    for model in [*models, *(draw_case(seed)[0] for seed in range(10))]:
        query = to_sql(model, TABLE, dialect, ["id"], explain=True)
        (tree,) = sqlglot.parse(query, {"sqlserver": "tsql"}.get(dialect, dialect))
        assert tree.named_selects == ["id", "prediction", "probability", "rule"]
        words = {node.this for node in tree.walk() if isinstance(node.this, str)}
        assert {TABLE, *model.columns, *(line.then for line in model.lines)} <= words


def test_the_query_gives_keys_probabilities_and_rules_as_predict_does(tmp_path):
    rows = pd.DataFrame({"c1": range(20, 90), "c_text": "a"}).assign(ill=lambda own: own.c1 > 55)
    run = rulemeld.simulate(
        rows,
        columns={"c1": {"type": "number"}},
        sites=1,
        strategy="ddt",
        out=tmp_path,
        report=False,
    )
    connection = sqlite3.connect(":memory:")
    rows.to_sql("c_text", connection)
    flags = "--table", "main.c_text", "--key", "c1", "--explain", "--dialect", "SQLite"
    found = pd.read_sql(command("export", tmp_path, "--to", "sql", *flags).out, connection)
    expected = run.predict(rows, keys="c1")
    assert found.assign(prediction=found.prediction == "true").to_dict() == expected.to_dict()
    assert (
        "Did you mean 'oracle'"
        in command("export", tmp_path, "--to", "sql", "--dialect", "oracel", code=2).err
    )
    assert "need --to sql" in command("export", tmp_path, "--to", "csv", "--explain", code=2).err


def test_a_column_that_the_table_lacks_is_an_error_even_in_sqlite():
    query = to_sql(one_column(NUMBER, [(">", 55.0)]), "main.people")
    assert "WHEN \"x\" > 55 THEN 'k0'" in query
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE people (years)")
    with pytest.raises(sqlite3.OperationalError, match=r"no such column: t\.x"):
        connection.execute(query)
