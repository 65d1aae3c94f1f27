"""Any text gives rules or one message, and printed rules always read back."""

import contextlib
from random import Random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rulemeld.errors import InputError
from rulemeld.logic.edits import Edits
from rulemeld.logic.formulas import MAX_CLAUSE_LENGTH
from rulemeld.logic.grammar import format_rules, parse_formula, parse_rule
from rulemeld.logic.rules import RuleList
from rulemeld.logic.vocabulary import Feature, Vocabulary
from tests.drawn_rules import draw_rules, parse_rules

VOCABULARY = Vocabulary(
    "ill",
    ("no", "yes"),
    (
        Feature("age", "number"),
        Feature("seen", "date"),
        Feature("and", "category", ("a b", 'x"y')),
        *(Feature(f"x{i}", "number") for i in range(MAX_CLAUSE_LENGTH + 1)),
    ),
    (),
)
WORDS = 'if then otherwise and or is true missing present age seen "and" yes no ( ) = != < >= ≤ # "'
VALUES = ["5", "-1e308", "1e999", "nan", "٣", "2024-01-31", "9999-12-31T23:59:59", "0001-01-01"]
VALUES += ["2024-01-31T00:00+01:00", '"a b"', r'"x\"y"', r'"\ud800"', r'"\x"', "__import__('os')"]
PIECES = st.sampled_from([*WORDS.split(), *VALUES, "\n", "\0"]) | st.text(max_size=3)
CONDITIONS = st.tuples(
    st.sampled_from(["age", "seen", '"and"']),
    st.sampled_from(["=", "!=", "<", ">=", "is"]),
    st.sampled_from([*VALUES, "missing"]),
).map(" ".join)
FORMULAS = st.recursive(
    CONDITIONS,
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner),
    max_leaves=4,
)


def read_back(rules, vocabulary):
    return parse_rules("\n".join(format_rules(rules, vocabulary)), vocabulary)


@example("seen >= 9999-12-31T23:59:59", [])
@settings(max_examples=250)
@given(FORMULAS, st.lists(st.tuples(st.integers(0, 30), PIECES), max_size=2))
def test_damaged_rules_are_refused_or_mean_something_printable(formula, damage):
    words = f"if {formula} then yes".split(" ")
    for position, piece in damage:
        words[position % len(words)] = piece
    try:
        rules = RuleList(parse_rule(" ".join(words), VOCABULARY), 0)
    except InputError:
        return
    assert all(VOCABULARY.allows(condition) for clause in rules.clauses for condition in clause)
    assert read_back(rules, VOCABULARY) == rules


@settings(max_examples=200)
@given(st.lists(PIECES, max_size=12).map(" ".join))
def test_any_text_gives_a_formula_or_one_message(text):
    with contextlib.suppress(InputError):
        assert parse_formula(text, VOCABULARY)


def test_printed_rules_read_back_whatever_the_names():
    for seed in range(300):
        rules, vocabulary = draw_rules(Random(seed))
        assert read_back(rules, vocabulary) == rules


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("(" * 10_000 + "age > 1", "nested"),
        (" and ".join(f"(x{i} < 0 or x{i} > 1)" for i in range(60)), "multiplies out"),
        (" and ".join(f"x{i} > 1" for i in range(MAX_CLAUSE_LENGTH + 1)), "at most 256"),
    ],
    ids=["brackets", "product", "length"],
)
def test_rules_beyond_the_limits_are_refused(formula, message):
    with pytest.raises(InputError, match=message):
        parse_rule(f"if {formula} then yes", VOCABULARY)


def test_edits_that_multiply_out_to_too_many_rules_are_refused():
    line = "add if " + " and ".join(f"(x{i} < 0 or x{i} > 1)" for i in range(9)) + " then yes\n"
    with pytest.raises(InputError, match=r"line 40: .*more than 20,000 rules"):
        Edits.of(line * 40, "edits").resolve(VOCABULARY)  # 512 rules a line
