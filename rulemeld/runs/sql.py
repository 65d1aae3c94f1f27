"""Rules as one query that SQLite, DuckDB and PostgreSQL all answer as `predict` does.

The outer query is the rule list. The inner one does for each column what reading a file does, so
that it may be stored as text or in its proper type.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from fractions import Fraction
from itertools import compress

import numpy as np

from rulemeld.data.reading.missing import MISSING
from rulemeld.data.reading.numbers import parse_number
from rulemeld.errors import InputError
from rulemeld.logic.formulas import Condition
from rulemeld.logic.rules import RuleList
from rulemeld.logic.table import (
    EPOCH,
    NO,
    YES,
    Column,
    category_key,
    format_number,
    is_yes_no,
    name_key,
    yes_no_key,
)
from rulemeld.logic.vocabulary import Feature, Vocabulary

_OPERATORS = {"!=": "<>", "is missing": "IS NULL", "is present": "IS NOT NULL"}
# Otherwise SQLite and PostgreSQL copy a column's expression into every condition on it.
_FENCE = "  LIMIT 1000000000000000 OFFSET 0  -- so that each cell is tidied only once"
_GOES_ON = "\n        "  # breaks a long WHEN
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896.99999  # the years 1 and 9999
_EMPTY_TIMESTAMP = "0000-00-00 00:00:00.000000"


def to_sql(
    rule_list: RuleList,
    vocabulary: Vocabulary,
    table: str,
    missing: Sequence[str] | None,
    missing_codes: Mapping[str, Sequence[str]],
) -> str:
    """Return `SELECT CASE ... END AS prediction FROM ...`. A dot in `table` follows a schema.

    `missing` replaces the usual spellings of a missing value; `missing_codes` adds to them.
    """
    if not all(table.split(".")):
        raise InputError(f"{table!r} is not a table's name. Give NAME or SCHEMA.NAME.")
    source = ".".join(map(_name, table.split(".")))
    otherwise = _text(vocabulary.classes[rule_list.otherwise])
    if not rule_list.rules:
        return f"SELECT {otherwise} AS prediction\nFROM {source};\n"
    lines = ["SELECT CASE"]
    conditions: dict[str, list[Condition]] = {}
    for clause, label in rule_list.rules:
        tests = [_test(condition, vocabulary.by_name[condition.column]) for condition in clause]
        lines.append(
            f"  WHEN {' AND '.join(tests) or '1 = 1'} THEN {_text(vocabulary.classes[label])}"
        )
        for condition in clause:
            conditions.setdefault(condition.column, []).append(condition)
    own_codes = {name_key(name): codes for name, codes in missing_codes.items()}
    values = []
    for name, used in conditions.items():
        codes = (*(missing or ()), *own_codes.get(name_key(name), ()))
        value = _value(vocabulary.by_name[name], used, codes, missing is None)
        values.append(f"    {value} AS {_name(name)}")
    lines += [f"  ELSE {otherwise}", "END AS prediction", "FROM (", "  SELECT"]
    lines += [",\n".join(values) or "    1", f"  FROM {source} AS t", _FENCE, ") AS tidied;"]
    return "\n".join(lines) + "\n"


def _test(condition: Condition, feature: Feature) -> str:
    subject = f"{_name(feature.name)} {_OPERATORS.get(condition.op, condition.op)}"
    if condition.value is None:
        return subject
    if feature.codes:
        held = compress(feature.codes, condition.holds(Column.of_numbers(np.array(feature.values))))
        codes = ", ".join(map(_text, held))
        return f"{_name(feature.name)} IN ({codes})" if codes else "1 = 0"
    if isinstance(condition.value, str):
        return f"{subject} {_text(condition.value)}"
    if feature.kind == "date":
        moment = EPOCH + timedelta(days=min(max(condition.value, _FIRST_DAY), _LAST_DAY))
        return f"{subject} '{moment.isoformat(' ', 'microseconds')}'"
    return f"{subject} {_number(condition.value)}"


def _value(feature: Feature, used: list[Condition], codes: Sequence[str], usual: bool) -> str:
    """Return an expression for the column in which whatever is missing is NULL."""
    # Without `t.`, SQLite takes the name of a column that does not exist for a string.
    stored = f"t.{_name(feature.name)}"
    text = f"TRIM(CAST({stored} AS TEXT))"
    cases = [f"WHEN {_is_among(text, codes)} THEN NULL"] if codes else []
    if feature.codes:
        each = [Condition(feature.name, "!=", code) for code in feature.codes]
        cases += _category_cases(
            Feature(feature.name, "category", feature.codes), each, text, usual
        )
    elif feature.kind == "category":
        cases += _category_cases(feature, used, text, usual)
    elif feature.kind == "date":
        text = f"RTRIM({text}, 'Z')"
        padded = f"REPLACE({text}, 'T', ' ') || SUBSTR('{_EMPTY_TIMESTAMP}', LENGTH({text}) + 1)"
        cases.append(f"WHEN {text} LIKE '____-__-__%'{_GOES_ON}THEN {padded}")
    else:
        cases += _number_cases(feature, stored, text, codes)
    return "\n      ".join(["CASE", *cases]) + "\n    END"


def _category_cases(feature: Feature, used: list[Condition], text: str, usual: bool) -> list[str]:
    categories = [str(value) for value in feature.values]
    named = dict.fromkeys(str(condition.value) for condition in used if condition.value is not None)
    gaps = {""} | (MISSING - set(categories) if usual else set())
    if all(condition.op == "=" for condition in used):  # then a gap matters only if it can match
        keys = set(map(category_key, named))
        gaps = {gap for gap in gaps if category_key(gap) in keys}
    cases = [f"WHEN {text} IN {_list(map(_text, gaps))} THEN NULL"] if gaps else []
    for name in named:
        alike = {name}
        if is_yes_no(categories):
            alike |= YES if yes_no_key(name) == "yes" else NO
        cases.append(f"WHEN {_is_among(text, alike)} THEN {_text(name)}")
    return [*cases, f"ELSE {text}"]


def _number_cases(feature: Feature, stored: str, text: str, codes: Sequence[str]) -> list[str]:
    cases = []
    if feature.values and set(feature.values) <= {0.0, 1.0}:
        for words, flag in ((YES, 1), (NO, 0)):
            cases.append(f"WHEN {_is_among(text, words)} THEN {flag}")
        stored = text  # PostgreSQL has no cast from boolean to a number
    number = f"CAST({stored} AS DOUBLE PRECISION)"
    for code in map(parse_number, codes):
        if not math.isnan(code):
            number = f"NULLIF({number}, {_number(code)})"
    # This leaves out `?`, NaN and infinity, which the databases would rank above every number.
    starts_with_digit = f"SUBSTR(LTRIM({text}, '+-.'), 1, 1) BETWEEN '0' AND '9'"
    holds_no_words = f"LTRIM({text}, '0123456789.eE+-') = ''"
    return [
        *cases,
        f"WHEN {starts_with_digit}{_GOES_ON}AND {holds_no_words}{_GOES_ON}THEN {number}",
    ]


def _is_among(text: str, names: Iterable[str]) -> str:
    """Test for any spelling of these names. In SQLite, `LOWER` leaves `Ü` as it is."""
    found = set()
    for name in (name.rstrip(".") for name in names):
        key = category_key(name)
        if name.isascii():
            found |= {_text(key), _text(name.lower())}
        else:
            forms = (name, key, name.lower(), name.upper(), name.capitalize())
            found |= {f"LOWER({_text(form)})" for form in forms if category_key(form) == key}
        if key.removeprefix("-").isdecimal():
            found.add(_text(f"{key}.0"))
    return f"LOWER(RTRIM({text}, '.')) IN {_list(found)}"


def _list(items: Iterable[str]) -> str:
    ordered = sorted(items)
    lines = [", ".join(ordered[start : start + 8]) for start in range(0, len(ordered), 8)]
    return f"({lines[0]})" if len(lines) == 1 else f"({_GOES_ON}{f',{_GOES_ON}'.join(lines)})"


def _number(value: float) -> str:
    """Spell a number so that every database's parser arrives at the same double."""
    short = format_number(value)
    digits = len(short.replace(".", "").lstrip("-0"))
    # SQLite rounds twice, which goes wrong for a decimal almost halfway between two doubles.
    is_clear = abs(Fraction(short) - Fraction(value)) < 0.49 * math.ulp(value)
    return short if value == 0 or (digits <= 15 and is_clear) else f"{value:.18e}"


def _name(name: str) -> str:
    return _quoted(name, '"')


def _text(text: str) -> str:
    return _quoted(text, "'")


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it from the data.")
    return mark + text.replace(mark, mark * 2) + mark
