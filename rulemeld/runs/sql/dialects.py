"""How each database spells the few things that reading a cell takes.

In the templates, `{x}` is a column as it is stored, `{t}` its text, and `{p}` a pattern. No cast
may fail, whatever the text is.
"""

import re
from dataclasses import dataclass
from typing import Any

from rulemeld.errors import InputError

_DIGITS = "'0123456789'"
_NUMBER = "^-?([0-9]{{1,20}}([.][0-9]{{0,40}})?|[.][0-9]{{1,40}})(e[-+]?0?(2[0-5]|1?[0-9])?[0-9])?$"
_TIME = "^.{{10}}([ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{{1,6}})?)?(Z| ?%s)?)?$"
_OFFSET = "[-+](0[0-9]|1[0-4])"
_ZONE = ":.*[-+Z]"
_CHARACTERS = "".join(map(chr, [*range(32, 127), *range(192, 256)]))


@dataclass(frozen=True)
class Dialect:
    """`number` and `moment` give NULL for text that they cannot read. A moment is in UTC.

    `is_day` tests a text of the form 0000-00-00, and `is_number` how a column is stored. A
    template's `{exact}` is the number with all its digits. `search` finds a pattern in a text.
    """

    number: str
    moment: str
    is_number: str
    is_day: str = "TRY_CAST({t} AS DATE) IS NOT NULL"
    timestamp: str = "TIMESTAMP '{t}'"
    text: str = "CAST({x} AS TEXT)"
    date_text: str | None = None
    before_moment: str | None = None
    trim: str = "TRIM({t}, ' \\t\\r\\n{p}')"
    rtrim: str = "RTRIM({t}, '{p}')"
    search: str | None = None
    has_regex: bool = True
    concat: str = "{} || {}"
    substr: str = "SUBSTR"
    brackets: str = '""'
    escapes_names: bool = False
    prefix: str = ""
    backslash: str | None = None
    fence: str = ""  # keeps the engine from copying an expression into each of its uses

    def name(self, name: str) -> str:
        """Quote the name of a column or a table."""
        left, right = self.brackets[0], self.brackets[1]
        if self.escapes_names:
            return left + re.sub(r"([\\`])", r"\\\1", _without_nul(name)) + right
        return left + _without_nul(name).replace(right, right * 2) + right

    def string(self, text: str) -> str:
        """Quote a text."""
        if self.backslash == "escapes":
            escaped = re.sub(r"([\\'])", r"\\\1", _without_nul(text))
            return "'" + escaped.replace("\n", "\\n").replace("\r", "\\r") + "'"
        if self.backslash == "may escape" and "\\" in text:
            return f"_utf8mb4 X'{text.encode().hex()}'"
        return self.prefix + "'" + _without_nul(text).replace("'", "''") + "'"

    def has(self, text: str, *patterns: str) -> str:
        """Test for any of these runs of character classes, such as `[0-9]-[0-9]`."""
        if self.search is None:
            tests = [_portable_search(self, text, pattern) for pattern in patterns]
        else:
            joined = ["|".join(patterns)] if self.has_regex else patterns
            tests = [self.search.format(t=text, p=pattern) for pattern in joined]
        found = [test for test in tests if test]
        return found[0] if len(found) == 1 else f"({' OR '.join(found)})"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it from the data.")
    return text


def _portable_search(dialect: Dialect, text: str, pattern: str) -> str | None:
    """Without patterns, a class is found by trimming all other characters away."""
    if pattern == "[0-9]-[0-9]":
        return f"TRIM({text}, {_DIGITS}) = '-' AND {text} LIKE '_%-%_'"
    if not re.fullmatch(r"\[[^]]+\]", pattern):
        return None
    known = _CHARACTERS if pattern.startswith("[^") else _CHARACTERS[:95]
    return f"LTRIM({text}, {dialect.string(re.sub(pattern, '', known))}) <> ''"


def _with_regex(
    search: str,
    number: str,
    naive: str,
    zoned: str,
    minutes: str = "(:?[03]0|:?45)?",
    **others: Any,
) -> Dialect:
    """An engine whose casts are given only text of a form that they read as `predict` does."""

    def test(pattern: str) -> str:
        return search.replace("{p}", pattern)

    moment = (
        naive if naive == zoned else f"CASE WHEN {test(_ZONE)} THEN {zoned}\n      ELSE {naive} END"
    )
    return Dialect(
        f"CASE WHEN {test(_NUMBER)}\n      THEN {number} END",
        f"CASE WHEN {test(_TIME % (_OFFSET + minutes))}\n      THEN {moment} END",
        search=search,
        **others,
    )


_CALENDAR = """SUBSTR({t}, 1, 4) <> '0000' AND SUBSTR({t}, 6, 2) BETWEEN '01' AND '12'
      AND SUBSTR({t}, 9, 2) BETWEEN '01' AND CASE
        WHEN SUBSTR({t}, 6, 2) IN ('04', '06', '09', '11') THEN '30'
        WHEN SUBSTR({t}, 6, 2) <> '02' THEN '31'
        WHEN CAST(SUBSTR({t}, 1, 4) AS INTEGER) % 4 > 0 THEN '28'
        WHEN CAST(SUBSTR({t}, 1, 4) AS INTEGER) % 400 IN (100, 200, 300) THEN '28'
        ELSE '29' END"""

PORTABLE = Dialect(
    number=f"""CASE WHEN {{t}} NOT LIKE '--%' AND {{t}} NOT LIKE '%.%.%' AND LENGTH({{t}}) < 30
      AND LTRIM(SUBSTR(LTRIM(LTRIM({{t}}, '-'), '.') || '?', 1, 1), {_DIGITS}) = ''
      AND (LTRIM(LTRIM({{t}}, '-'), '.0123456789') = ''
        OR RTRIM(LTRIM(LTRIM({{t}}, '-'), '.0123456789'), {_DIGITS}) IN ('e', 'e+', 'e-')
        AND SUBSTR('000' || SUBSTR({{t}}, LENGTH(RTRIM({{t}}, {_DIGITS})) + 1),
          LENGTH({{t}}) - LENGTH(RTRIM({{t}}, {_DIGITS})) + 1) < '260'
        AND LENGTH({{t}}) - LENGTH(RTRIM({{t}}, {_DIGITS})) BETWEEN 1 AND 3)
      THEN {{exact}} END""",
    before_moment="""CASE WHEN LENGTH(RTRIM({t}, 'Z')) IN (10, 16, 19, 21, 22, 23, 24, 25, 26)
      AND {t} NOT LIKE '__________Z' AND {t} NOT LIKE '%ZZ'
      THEN REPLACE(RTRIM({t}, 'Z'), 'T', ' ')
        || SUBSTR('0000-00-00 00:00:00.000000', LENGTH(RTRIM({t}, 'Z')) + 1) END""",
    moment=f"""CASE WHEN {{t}} LIKE '__________ __:__:__.______' AND SUBSTR({{t}}, 12, 2) < '24'
      AND SUBSTR({{t}}, 15, 1) < '6' AND SUBSTR({{t}}, 18, 1) < '6'
      AND LTRIM(SUBSTR({{t}}, 12, 2) || SUBSTR({{t}}, 15, 2) || SUBSTR({{t}}, 18, 2)
        || SUBSTR({{t}}, 21), {_DIGITS}) = ''
      THEN {{t}} END""",
    # The text takes a numeric column's type, or else, in SQLite, ranks above any number.
    is_number="""(CAST(COALESCE(NULLIF({x}, {x}), ' 0') AS TEXT) <> ' 0'
      OR COALESCE({x}, {x}) < ' 0')""",
    is_day=_CALENDAR,
    timestamp="'{t}'",
    trim="TRIM({t}, ' \t\r\n{p}')",
    fence="LIMIT 1000000000000000 OFFSET 0",
)

DIALECTS = {
    "sqlite": Dialect(
        number="CASE WHEN CAST({t} AS REAL) = {t} AND ABS({t}) < 1e308\n      THEN {exact} END",
        moment="""CASE WHEN LENGTH({t}) = 10 OR {t} GLOB '??????????[ T][0-9]*'
        AND SUBSTR({t}, 20, 1) NOT GLOB '[0-9]' AND {t} || ' ' NOT GLOB '*[. ][. +Z-]*'
      THEN DATETIME(SUBSTR({t}, 1, 19) || LTRIM(SUBSTR({t}, 20), '.0123456789'), '+0 days')
        || SUBSTR(PRINTF('%.6f', '0' || SUBSTR({t}, 20)), 2) END""",
        is_number="TYPEOF({x}) <> 'text'",
        is_day="DATE({t}, '+0 days') = {t} AND {t} > '0001'",
        timestamp="'{t}'",
        trim="TRIM({t}, CHAR(9, 10, 13) || ' {p}')",
        search="{t} GLOB '*{p}*'",
        has_regex=False,
        fence="LIMIT -1 OFFSET 0",
    ),
    "duckdb": _with_regex(
        "REGEXP_MATCHES({t}, '{p}')",
        "TRY_CAST({t} AS DOUBLE)",
        "TRY_CAST({t} AS TIMESTAMP)",
        "TRY_CAST({t} AS TIMESTAMPTZ) AT TIME ZONE 'UTC'",
        is_number="TYPEOF({x}) <> 'VARCHAR'",
        is_day="YEAR(TRY_CAST({t} AS DATE)) > 0",
        trim="TRIM({t}, e' \\t\\r\\n{p}')",
    ),
    "postgresql": _with_regex(
        "{t} ~ '{p}'",
        "CAST({t} AS DOUBLE PRECISION)",
        "CAST({t} AS TIMESTAMP)",
        "CAST({t} AS TIMESTAMPTZ) AT TIME ZONE 'UTC'",
        is_number="JSONB_TYPEOF(TO_JSONB({x})) = 'number'",
        is_day=_CALENDAR,
        trim="BTRIM({t}, E' \\t\\r\\n{p}')",
        fence="OFFSET 0",
    ),
    "mysql": _with_regex(
        "{t} REGEXP '{p}'",
        "CAST({t} AS DOUBLE)",
        "CAST({t} AS DATETIME(6))",
        """CAST(REGEXP_SUBSTR({t}, '^.{{11}}[0-9:.]+') AS DATETIME(6))
        - INTERVAL IF({t} LIKE '%Z', '0:0', RIGHT({t}, 6)) HOUR_MINUTE""",
        ":([03]0|45)",
        is_number="CHARSET({x}) = 'binary'",
        is_day="{t} > '0001' AND CAST({t} AS DATE) + INTERVAL 0 DAY IS NOT NULL",
        text="CAST({x} AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin",
        trim="REGEXP_REPLACE({t}, '^[[:space:]{p}]+|[[:space:]{p}]+$', '')",
        rtrim="REGEXP_REPLACE({t}, '(?<![ {p}])[{p}]+$', '')",  # `=` ignores a last space
        concat="CONCAT({}, {})",
        brackets="``",
        backslash="may escape",
        fence="LIMIT 1000000000000000",
    ),
    "sqlserver": Dialect(
        number="""CASE WHEN {t} LIKE '%[0-9]%' AND {t} NOT LIKE '%[^-+.0-9e]%' AND {t} NOT LIKE '%e'
      THEN COALESCE(TRY_CAST({x} AS FLOAT), TRY_CAST({t} AS FLOAT)) END""",
        moment="CAST(SWITCHOFFSET(TRY_CAST({t} AS DATETIMEOFFSET), 0) AS DATETIME2)",
        is_number="CAST(SQL_VARIANT_PROPERTY({x}, 'BaseType') AS VARCHAR) NOT LIKE '%char'",
        timestamp="CAST('{t}' AS DATETIME2)",
        text="CAST({x} AS NVARCHAR(4000)) COLLATE Latin1_General_BIN2",
        date_text="CONVERT(NVARCHAR(4000), {x}, 126) COLLATE Latin1_General_BIN2",
        trim="TRIM(CHAR(9) + CHAR(10) + CHAR(13) + N' {p}' FROM {t})",
        rtrim="IIF(RTRIM({t}, '{p}') LIKE '% ', {t}, RTRIM({t}, '{p}'))",
        search="{t} LIKE N'%{p}%'",
        has_regex=False,
        concat="{} + {}",
        substr="SUBSTRING",
        brackets="[]",
        prefix="N",
    ),
    "oracle": _with_regex(
        "REGEXP_LIKE({t}, '{p}')",
        "CAST({t} AS BINARY_DOUBLE DEFAULT NULL ON CONVERSION ERROR)",
        """CAST(REPLACE({t}, 'T', ' ') AS TIMESTAMP
        DEFAULT NULL ON CONVERSION ERROR, 'YYYY-MM-DD HH24:MI:SS.FF')""",
        """SYS_EXTRACT_UTC(CAST(REPLACE(REPLACE({t}, 'T', ' '), 'Z', '+00:00')
        AS TIMESTAMP WITH TIME ZONE
        DEFAULT NULL ON CONVERSION ERROR, 'YYYY-MM-DD HH24:MI:SS.FF TZH:TZM'))""",
        is_number="DUMP({x}) LIKE 'Typ=2 %'",
        is_day="CAST({t} AS DATE DEFAULT NULL ON CONVERSION ERROR, 'YYYY-MM-DD') IS NOT NULL",
        text="TO_CHAR({x})",
        trim="REGEXP_REPLACE({t}, '^[[:space:]{p}]+|[[:space:]{p}]+$', '')",
    ),
    "bigquery": _with_regex(
        "REGEXP_CONTAINS({t}, '{p}')",
        "SAFE_CAST({t} AS FLOAT64)",
        "SAFE_CAST({t} AS TIMESTAMP)",
        "SAFE_CAST({t} AS TIMESTAMP)",
        is_number="TYPEOF({x}) <> 'STRING'",
        is_day="SAFE_CAST({t} AS DATE) IS NOT NULL",
        escapes_names=True,
        text="CAST({x} AS STRING)",
        brackets="``",
        backslash="escapes",
    ),
    "snowflake": _with_regex(
        "REGEXP_INSTR({t}, '{p}') > 0",
        "{exact}",
        "TRY_TO_TIMESTAMP_NTZ({t})",
        "CAST(CONVERT_TIMEZONE('UTC', TRY_TO_TIMESTAMP_TZ({t})) AS TIMESTAMP_NTZ)",
        is_number="TYPEOF(TO_VARIANT({x})) <> 'VARCHAR'",
        timestamp="CAST('{t}' AS TIMESTAMP_NTZ)",
        backslash="escapes",
    ),
    "spark": _with_regex(
        "{t} RLIKE '{p}'",
        "TRY_CAST({t} AS DOUBLE)",
        "TRY_CAST({t} AS TIMESTAMP_NTZ)",
        "CONVERT_TIMEZONE('UTC', CAST(TRY_CAST({t} AS TIMESTAMP) AS TIMESTAMP_NTZ))",
        is_number="TYPEOF({x}) <> 'string'",
        timestamp="CAST('{t}' AS TIMESTAMP_NTZ)",
        text="CAST({x} AS STRING)",
        trim="BTRIM({t}, ' \\t\\r\\n{p}')",
        rtrim="TRIM(TRAILING '{p}' FROM {t})",
        brackets="``",
        backslash="escapes",
    ),
}
ALIASES = {"postgres": "postgresql", "mariadb": "mysql", "tsql": "sqlserver", "mssql": "sqlserver"}
