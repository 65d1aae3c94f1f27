import pytest

from rulemeld.errors import InputError
from rulemeld.logic.formulas import Condition
from rulemeld.logic.grammar import format_rules, parse_rule
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.vocabulary import Feature, Vocabulary
from tests.builders import flags, on
from tests.drawn_rules import parse_rules

ODD_NAMES = ["a=False", "class", "1st", "a & b", "größe", 'x"y', "and", "__import__('os')", "#1"]
HEART = Vocabulary(
    "disease",
    ("no", ">50K"),
    (Feature("age", "number"), Feature("ward", "category", ("east", "north west"))),
    (),
)


def test_rules_print_in_the_datas_own_terms():
    first = Rule((Condition("age", ">", 55.0), Condition("ward", "!=", "north west")), 1)
    rules = RuleList((first, Rule((Condition("age", "is missing"),), 0)), 1)
    assert format_rules(rules, HEART) == [
        'if age > 55 and ward != "north west" then ">50K"',
        "if age is missing then no",
        'otherwise ">50K"',
    ]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names_read_back(name):
    vocabulary = flags(ODD_NAMES, classes=("other", name))
    rules = RuleList((Rule((on(name),), 1),), 0)
    assert parse_rules("\n".join(format_rules(rules, vocabulary)), vocabulary) == rules


def test_brackets_and_or_give_several_rules():
    a, b, c = map(on, "abc")
    parsed = parse_rule("if (a = 1 or b = 1) and c = 1 then yes", flags("abc"))
    assert parsed == (Rule((a, c), 1), Rule((b, c), 1))


def test_a_typo_gets_the_nearest_name():
    with pytest.raises(InputError, match=r"'agee'.*Did you mean 'age'"):
        parse_rule("if agee > 3 then no  # mine", HEART)
