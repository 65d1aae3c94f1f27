"""The last steps of a query: from the tests of a model's rules to its answers."""

from collections.abc import Iterable
from functools import reduce

from rulemeld.logic.grammar import NO_RULE, format_clause, format_firing
from rulemeld.logic.scorecard import Scorecard
from rulemeld.runs.model import RuleModel
from rulemeld.runs.sql.cells import number_literal
from rulemeld.runs.sql.dialects import Dialect

Columns = dict[str, str]


def decide(
    model: RuleModel,
    sql: Dialect,
    tests: list[str],
    unreadable: list[str],
    stem: str,
    explain: bool,
) -> tuple[Columns, Columns]:
    """Return a step, which may be empty, and the answers. They are NULL for an `unreadable` row."""
    form, line, nulls = model.form, f"{stem}_line", ["NULL"] * len(unreadable)
    classes = [sql.string(own.then) for own in model.lines]
    if isinstance(form, Scorecard):
        values, scored = form.scores.tolist(), zip(tests, form.points, strict=True)
        terms = (f"CASE WHEN {test} THEN {points} ELSE 0 END" for test, points in scored)
        step = _first(unreadable, [*nulls, "\n        + ".join(terms) or 0])
        event, other = (sql.string(model.classes[own]) for own in (form.event, 1 - form.event))
        sides = [f"{line} {side} {form.cutoff}" for side in (">=", "<")]
        prediction = _first(sides, [event, other, "NULL"])
        rule = _first(unreadable, [*nulls, _firing(model, form, sql, tests)])
    elif explain:
        values = list(range(1, len(classes) + 1))
        step, prediction = (
            _first([*unreadable, *tests], [*nulls, *values]),
            _look_up(line, values, classes),
        )
        texts = [*(format_clause(own, model.vocabulary) for own in form.clauses), "otherwise"]
        rule = _look_up(line, values, map(sql.string, texts))
    else:
        return {}, {"prediction": _first([*unreadable, *tests], [*nulls, *classes])}
    probability = _look_up(
        line, values, (number_literal(own.evidence.probability) for own in model.lines)
    )
    explanation = {"probability": probability, sql.name("rule"): rule} if explain else {}
    return {line: step}, {"prediction": prediction, **explanation}


def _firing(model: RuleModel, card: Scorecard, sql: Dialect, tests: list[str]) -> str:
    if not tests:
        return sql.string(NO_RULE)
    texts = [
        sql.string(f"; {own}") for own in format_firing(card.clauses, card.points, model.vocabulary)
    ]
    named, nothing = zip(tests, texts, strict=True), sql.string("")
    parts = (f"\n        CASE WHEN {test} THEN {text} ELSE {nothing} END" for test, text in named)
    joined = reduce(sql.concat.format, parts)
    listed = f"{sql.substr}({joined}, 3, {sum(map(len, texts))})"
    return _first([" OR ".join(f"({test})" for test in tests)], [listed, sql.string(NO_RULE)])


def _first(tests: Iterable[str], outcomes: Iterable[object]) -> str:
    """The outcome of the first test that holds, or else the last."""
    *found, last = outcomes
    cases = [f"WHEN {test} THEN {own}" for test, own in zip(tests, found, strict=True)]
    return _case("CASE", [*cases, f"ELSE {last}"]) if cases else str(last)


def _look_up(name: str, values: list[int], outcomes: Iterable[str]) -> str:
    cases = [f"WHEN {value} THEN {own}" for value, own in zip(values, outcomes, strict=True)]
    return _case(f"CASE {name}", cases)


def _case(opening: str, cases: list[str]) -> str:
    return "\n      ".join([opening, *cases]) + "\n    END"
