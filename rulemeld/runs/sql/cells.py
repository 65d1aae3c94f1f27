"""SQL that reads a column as `predict` reads it in a file, or else says that it cannot."""

import math
import re
from collections.abc import Iterable
from datetime import timedelta
from fractions import Fraction

import numpy as np

from rulemeld.data.reading.kinds import code_values
from rulemeld.data.reading.numbers import (
    BOUND_AT_ZERO,
    BOUND_SHARE,
    BOUND_SIGNS,
    MISSING,
    parse_number,
    widenings,
)
from rulemeld.logic.formulas import Condition
from rulemeld.logic.spelling import (
    EPOCH,
    NO,
    YES,
    category_key,
    format_number,
    is_yes_no,
    twin_key,
    yes_no_key,
)
from rulemeld.logic.vocabulary import Feature
from rulemeld.runs.sql.dialects import Dialect

STEPS = "text", "padded", "checked", "parsed"
_GOES_ON = "\n      "
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896.99999  # the years 1 and 9999
_NOT_ASCII = "[^ -~]"


class ColumnReader:
    """One column, on which the rules have `conditions`, and in which `codes` mean missing.

    Each of `steps` holds expressions by their names, which may use those of the earlier steps. From
    them, `value` is NULL for a missing cell, and `unreadable` tests for one that SQL cannot read.
    """

    def __init__(
        self,
        sql: Dialect,
        feature: Feature,
        stem: str,
        conditions: list[Condition],
        codes: list[str],
        usual: bool,
    ) -> None:
        self._sql, self._feature, self._stem, self._codes = sql, feature, stem, codes
        self._stored = f"t.{sql.name(feature.name)}"  # SQLite takes an unknown name for a string
        self._gaps = code_values(feature.kind, feature.style, codes).tolist()
        self.steps: dict[str, dict[str, str]] = {step: {} for step in STEPS}
        if feature.kind == "category" or feature.codes:
            self.value, self.unreadable = self._category(conditions, usual)
        elif feature.kind == "date":
            self.value, self.unreadable = self._date()
        elif feature.clock:
            self.value, self.unreadable = self._clock()
        else:
            self.value, self.unreadable = self._number(conditions)

    def literal(self, value: float | str) -> str:
        """A value in the form that `value` has."""
        if isinstance(value, str):
            return self._sql.string(value)
        if self._feature.kind == "date":
            moment = EPOCH + timedelta(days=min(max(value, _FIRST_DAY), _LAST_DAY))
            return self._sql.timestamp.format(t=moment.isoformat(" ", "microseconds"))
        if self._feature.clock:
            minutes, micro = divmod(round(min(max(value, -1), 6000) * 60e6), 60_000_000)
            clock = f"{minutes // 60:02}:{minutes % 60:02}:{micro / 1e6:09.6f}".rstrip("0").rstrip(
                "."
            )
            return "'0'" if value < 0 else "'99:99'" if value >= 6000 else f"'{clock}'"
        return number_literal(value)

    def _let(self, step: str, name: str, expression: str) -> str:
        self.steps[step][alias := f"{self._stem}_{name}"] = expression
        return alias

    def _trimmed(self, signs: str = "") -> str:
        form = self._sql.date_text if self._feature.kind == "date" else None
        return self._sql.trim.format(t=(form or self._sql.text).format(x=self._stored), p=signs)

    def _text(self, case: str, signs: str = "") -> str:
        """The cell in one case. Missing codes that are no value are taken out at once."""
        text = f"{case}({self._trimmed(signs)})"
        words = [code for code, own in zip(self._codes, self._gaps, strict=True) if math.isnan(own)]
        if words := [word for word in words if re.search(r"\d|[^ -~]", word) or is_yes_no([word])]:
            is_code = self._is_among(self._trimmed(), words)
            text = f"CASE WHEN {is_code} THEN NULL{_GOES_ON}ELSE {text} END"
        return self._let("text", "text", text)

    def _without(self, value: str) -> str:
        for code in self._gaps:
            value = value if math.isnan(code) else f"NULLIF({value}, {self.literal(code)})"
        return value

    def _number(self, conditions: list[Condition]) -> tuple[str, str]:
        sql, feature = self._sql, self._feature
        is_flag = feature.is_flag
        text = self._text("LOWER", "" if is_flag else BOUND_SIGNS)
        pointed = f"CASE WHEN {text} NOT LIKE '%,___' THEN REPLACE({text}, ',', '.') END"
        plain = self._let("padded", "plain", pointed)
        stored, exact = plain, f"CAST({plain} AS DOUBLE PRECISION)"
        if re.search("{x}|{exact}", sql.number) and not is_flag:  # PostgreSQL casts no boolean
            # Some engines print fewer digits than a number has.
            stored = self._let("text", "stored", self._stored)
            exact = (
                f"CASE WHEN {plain} = LOWER({sql.text.format(x=stored)}){_GOES_ON}"
                f"THEN CAST({stored} AS DOUBLE PRECISION) ELSE {exact} END"
            )
        number = sql.number.format(t=plain, x=stored, exact=exact)
        if is_flag:
            yes, no = (self._is_among(text, words - {"0", "1"}) for words in (YES, NO))
            number = f"CASE WHEN {yes} THEN 1{_GOES_ON}WHEN {no} THEN 0{_GOES_ON}ELSE {number} END"
        value = self._let("parsed", "number", number)
        no_number = sql.has(text, "[a-df-z/:]", "[0-9]-[0-9]", "e[4-9][0-9][0-9]")
        unreadable = (
            f"{value} IS NULL AND ({sql.has(text, _NOT_ASCII)}{_GOES_ON}"
            f"OR {sql.has(text, '[0-9]')}{_GOES_ON}AND NOT {no_number})"
        )
        if feature.decimal == ",":  # `predict` takes 1.250 for 1250, unless that is far too large
            sizes = [abs(cut) for cut in feature.cuts if cut] or [math.inf]
            low, high = max(min(sizes) / 10, max(sizes) / 99), max(sizes) * 10
            fits = f" AND ABS({value}) NOT BETWEEN {low!r} AND {high!r}" * (high < math.inf)
            as_text = self._let(
                "text", "is_text", _flag(f"NOT {sql.is_number.format(x=self._stored)}")
            )
            unreadable += (
                f"{_GOES_ON}OR {as_text} = 1 AND {text} LIKE '%_.___' AND ABS({value}) >= 1{fits}"
            )
        cuts = [c.value for c in conditions if c.value is not None]
        short, lowest, highest = widenings(np.unique(np.array([*cuts, *self._gaps], float)))
        cases = [
            f"WHEN {value} BETWEEN {low!r} AND {high!r} THEN {number_literal(own)}"
            for own, low, high in zip(
                short.tolist(), lowest.tolist(), highest.tolist(), strict=True
            )
            if low < high
        ]
        value = value if is_flag else self._beyond(value)
        narrowed = _GOES_ON.join(
            ["CASE  -- as it was before it was stored in four bytes", *cases, f"ELSE {value} END"]
        )
        return self._without(narrowed if cases else value), unreadable

    def _beyond(self, value: str) -> str:
        """`>60` lies just above 60, and `<5` just below 5."""
        text = self._let("text", "signed", self._trimmed())
        signs = f"WHEN {text} LIKE '%=%' THEN 0 WHEN {text} LIKE '>%' THEN 1"
        side = self._let(
            "padded", "side", f"CASE {signs}{_GOES_ON}WHEN {text} LIKE '<%' THEN -1 ELSE 0 END"
        )
        step = f"CASE WHEN {value} = 0 THEN {BOUND_AT_ZERO} ELSE ABS({value}) * {BOUND_SHARE} END"
        return f"{value} + {side}{_GOES_ON}* {step}"

    def _date(self) -> tuple[str, str]:
        sql = self._sql
        text = self._text("UPPER")
        whole = sql.concat.format(text, "'-01'")
        is_month = f"{text} LIKE '1___-__' OR {text} LIKE '2___-__'"
        padded = self._let("padded", "padded", f"CASE WHEN {is_month} THEN {whole} ELSE {text} END")
        day = f"{sql.substr}({padded}, 1, 10)"
        is_shaped = f"REPLACE({day}, '-', '') LIKE '________' AND {day} LIKE '____-__-__'"
        exists = sql.is_day.format(t=padded if "SUBSTR" in sql.is_day else day)
        is_day = self._let(
            "checked",
            "is_day",
            f"CASE WHEN {is_shaped}{_GOES_ON}AND NOT "
            f"{sql.has(day, '[^-0-9]')}{_GOES_ON}THEN {_flag(exists)} END",
        )
        if sql.before_moment:
            padded = self._let("checked", "full", sql.before_moment.format(t=padded))
        value = self._let(
            "parsed", "date", f"CASE WHEN {is_day} = 1 THEN {sql.moment.format(t=padded)} END"
        )
        may_be_date = (
            f"{sql.has(text, _NOT_ASCII)} OR COALESCE({is_day}, 1) = 1 AND {sql.has(text, '[0-9]')}"
        )
        return self._without(value), f"{value} IS NULL AND ({may_be_date})"

    def _clock(self) -> tuple[str, str]:
        sql = self._sql
        text = self._text("LOWER")
        longer = sql.concat.format("'0'", text)
        padded = self._let(
            "padded", "padded", f"CASE WHEN {text} LIKE '_:%' THEN {longer} ELSE {text} END"
        )
        longer = sql.concat.format(padded, "':00'")
        full = self._let(
            "checked", "full", f"CASE WHEN {padded} LIKE '__:__' THEN {longer} ELSE {padded} END"
        )
        value = self._let(
            "parsed",
            "time",
            f"CASE WHEN {full} LIKE '__:__:__' AND REPLACE({full}, ':', '') LIKE '______'{_GOES_ON}"
            f"AND NOT {sql.has(full, '[^0-9:]')}{_GOES_ON}"
            f"AND {sql.substr}({full}, 4, 1) < '6' AND {sql.substr}({full}, 7, 1) < '6' "
            f"THEN {full} END",
        )
        return self._without(value), f"{value} IS NULL AND {sql.has(text, _NOT_ASCII, '[0-9]')}"

    def _category(self, conditions: list[Condition], usual: bool) -> tuple[str, str]:
        sql, feature = self._sql, self._feature
        text = self._let("text", "text", self._trimmed())
        categories = list(feature.codes or map(str, feature.values))
        named = feature.codes or sorted({str(c.value) for c in conditions if c.value is not None})
        gaps = {""} | (MISSING - set(categories) if usual else set())
        if feature.codes or all(condition.op == "=" for condition in conditions):
            keys = set(map(category_key, named))  # a gap matters only if it could match
            gaps = {gap for gap in gaps if category_key(gap) in keys}
        cases = [f"WHEN {self._is_among(text, self._codes)} THEN NULL"] if self._codes else []
        cases += [f"WHEN {text} IN {self._list(gaps)} THEN NULL"] if gaps else []
        key, doubts = twin_key(categories, exact=True), []
        numbers = [
            float(own) for own in categories if re.fullmatch(r"-?(\d+\.?\d*|\.\d+)", own, re.ASCII)
        ]
        for name in named:
            words = (YES if yes_no_key(name) == "yes" else NO) if is_yes_no(categories) else set()
            test = self._is_among(text, {name, *words})
            if key(name) != category_key(name) and not words:
                test = f"{sql.rtrim.format(t=text, p='.')} = {sql.string(name.rstrip('.'))}"
                if key(name.rstrip(".")) != key(f"{name}."):
                    test += f" AND {text} {'NOT ' * (name[-1] != '.')}LIKE '%.'"
            if (value := parse_number(name)) in numbers and (
                value % 1 or format_number(value) != name or numbers.count(value) > 1
            ):
                # A column of numbers has its own way to print them, as 1.50 for 1.5.
                is_number = self._let(
                    "text", "is_number", _flag(sql.is_number.format(x=self._stored))
                )
                plain = format_number(value)
                dotted = plain if "." in plain else f"{plain}."
                bare = sql.rtrim.format(t=text, p="0")
                same = f"{is_number} = 1 AND ({text} = '{plain}' OR {bare} = '{dotted}')"
                test += f"{_GOES_ON}OR {same}"
                doubts += [same] * (numbers.count(value) > 1)
            cases.append(f"WHEN {test} THEN {sql.string(name)}")
        # SQL knows nothing of Unicode's forms, so other letters are read only as they are listed.
        matched = [*named, *self._codes]
        odd = "[^ !#-~À-Þà-ÿ]" if all(map(str.isascii, matched)) else "[^ !#-~]"
        doubt = sql.has(text, odd) + f" OR {text} LIKE '%  %'" * any(" " in own for own in matched)
        listed = {own for own in categories if re.search(f"{odd}|  ", own)}
        if listed := listed | {form for name in matched for form in _forms(name)}:
            doubt = f"({doubt}){_GOES_ON}AND {text} NOT IN {self._list(listed)}"
        last = [] if feature.codes else [f"ELSE {text}"]
        return _GOES_ON.join(["CASE", *cases, *last, "END"]), " OR ".join([doubt, *doubts])

    def _is_among(self, text: str, names: Iterable[str]) -> str:
        """Test for any spelling of these names."""
        names, bare = list(names), self._sql.rtrim.format(t=text, p=".")
        keys = {key for key in map(category_key, names) if key.isascii()}
        tests = [f"LOWER({bare}) IN {self._list(keys)}"] if keys else []
        if forms := {form for name in names for form in _forms(name)}:
            tests.append(f"{text} IN {self._list(forms)}")
        if whole := {f"{key}." for key in keys if key.removeprefix("-").isdecimal()}:
            tests.append(f"{self._sql.rtrim.format(t=bare, p='0')} IN {self._list(whole)}")
        return f"{_GOES_ON}OR ".join(tests)

    def _list(self, texts: Iterable[str]) -> str:
        items = list(map(self._sql.string, sorted(texts)))
        lines = [", ".join(items[start : start + 9]) for start in range(0, len(items), 9)]
        return "(" + f",{_GOES_ON}  ".join(lines) + ")"


def _forms(name: str) -> set[str]:
    """The usual spellings of a name that is more than plain ASCII, or none."""
    forms = (name, name.lower(), name.upper(), name.capitalize())
    is_odd = re.search('[^ -~]|"|  ', name)
    return {form for form in forms if is_odd and category_key(form) == category_key(name)}


def _flag(test: str) -> str:
    return f"CASE WHEN {test} THEN 1 ELSE 0 END"


def number_literal(value: float) -> str:
    """Spell a number so that every database's parser arrives at the same double."""
    short = format_number(value)
    digits = len(short.replace(".", "").lstrip("-0"))
    # SQLite rounds twice, which goes wrong for a decimal almost halfway between two doubles.
    is_clear = abs(Fraction(short) - Fraction(value)) < 0.49 * math.ulp(value)
    return short if value == 0 or (digits <= 15 and is_clear) else f"{value:.18e}"
