import contextlib
import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rulemeld import InputError
from rulemeld.data.edits_file import read_edits
from rulemeld.logic.constraints import (
    Constraints,
    apply_edits,
    check_targets,
    constrain,
    format_constraints,
    read_constraints,
)
from rulemeld.logic.edits import Edits
from rulemeld.logic.grammar import format_rule, format_rules, parse_rule
from rulemeld.logic.rules import distinct
from rulemeld.logic.vocabulary import Feature, Vocabulary
from tests.drawn_rules import draw_rules, parse_rules

VOCABULARY = Vocabulary(
    "ill",
    ("no", "yes", "as if"),
    (
        Feature("age", "number"),
        Feature("größe", "number"),
        Feature("ward", "category", ("north", "south", "# as if then")),
        Feature("bp", "number", display_name="blood pressure"),
    ),
    (),
)
ONE, TWO, THREE = (
    "if age > 60 and ward = north then yes",
    "if age > 55 then yes",
    "if größe <= 150 then no",
)
BEFORE = parse_rules(f"{ONE}\n{TWO}\n{THREE}\notherwise no", VOCABULARY)


def resolved(text, current=BEFORE.rules):
    file = Edits.of(text, "e.txt")
    edits = file.resolve(VOCABULARY, current)
    if current is not None:
        check_targets(file, edits, current, VOCABULARY)
    return edits


def edited(text):
    return format_rules(apply_edits(BEFORE, resolved(text)), VOCABULARY)


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("ban rule 2", [ONE, THREE]),
        ("BAN: 2  # a reason", [ONE, THREE]),
        (f"ban {TWO}", [THREE]),
        ("ban if age > 55 then no", [ONE, TWO, THREE]),
        ("ban if ward = North", [TWO, THREE]),
        ("ban column AGE", [THREE]),
        ("ban column “größe”", [ONE, TWO]),
        ("pin rule 3", [THREE, ONE, TWO]),
        ("pin if ward = north and age > 60 then yes", [ONE, TWO, THREE]),
        (f"pin {ONE}\nban {TWO}", [ONE, THREE]),
        (
            "add if age < 9 or age > 99 then no",
            [ONE, TWO, THREE, "if age < 9 then no", "if age > 99 then no"],
        ),
        (
            "pin if blood pressure ≥ 140 then yes",
            ['if "blood pressure" >= 140 then yes', ONE, TWO, THREE],
        ),
        ("rewrite rule 2 as if age > 50 then no", [ONE, "if age > 50 then no", THREE]),
        (f"rewrite {TWO} as if age > 70 then yes", [ONE, "if age > 70 then yes", THREE]),
        ("ban rule 1\nrewrite 2 as if age > 1 then no\npin rule 3", [THREE, "if age > 1 then no"]),
        (
            'rewrite 3 as if ward = "# as if then" then "as if"',
            [ONE, TWO, 'if ward = "# as if then" then "as if"'],
        ),
    ],
)
def test_edits_change_the_list(text, rules):
    assert edited(text) == [*rules, "otherwise no"]


def test_otherwise_can_be_changed():
    assert edited("otherwise Yes") == [ONE, TWO, THREE, "otherwise yes"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pinn rule 1", "there is no edit 'pinn'. Did you mean 'pin'?"),
        ("ban column agee", "there is no column 'agee'. Did you mean 'age'?"),
        ("add if wart = north then yes", "Did you mean 'ward'?"),
        ("add if ward = nort then yes", "Did you mean 'north'?"),
        ("add if age > 5 then yess", "Did you mean 'yes'?"),
        ("ban age", "or `column` and a column's name"),
        ("ban rule 4", "there is no rule 4: the run has 3"),
        ("ban rule 0", "there is no rule 0"),
        ("if age > 5 then yes", "put `pin`, `add` or `ban` before it"),
        ("rewrite rule 1", "expected `rewrite RULE as if"),
        ("rewrite if age > 56 then yes as if age > 5 then no", f"Did you mean rule 2, `{TWO}`?"),
        ("pin if true then yes", "Write `otherwise CLASS`"),
        ("pin if größe > 5 then yes", "line 1 forbids this rule"),
        ('ban column "age', "one name in double quotes"),
    ],
)
def test_a_mistake_gets_its_line_and_the_nearest_name(line, message):
    with pytest.raises(InputError, match=r"^e\.txt, line 4: ") as error:
        resolved(f"ban column größe\r\n\r\n# a note\r\n{line}")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"ban rule 2\npin {TWO}", "line 2: line 1 forbids"),
        ("ban rule 2\nrewrite 2 as if age > 1 then no", "line 2: line 1 changes this rule too"),
    ],
)
def test_edits_that_contradict_each_other_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        resolved(text)


@pytest.mark.parametrize("line", ["ban rule 1", "otherwise no"])
def test_a_new_run_refuses_what_only_a_review_can_do(line):
    with pytest.raises(InputError, match="line 1: a new run"):
        resolved(line, current=None)


def test_a_ban_that_removes_nothing_names_the_nearest_rule(caplog):
    resolved("ban if größe <= 149 then no")
    assert f"line 1: this ban removes no rule. Did you mean rule 3, `{THREE}`?" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_files_are_read_as_editors_save_them(tmp_path, encoding, end):
    path = tmp_path / "edits.txt"
    path.write_bytes(end.join(["ban column größe", "", "\tpin rule 2 ", ""]).encode(encoding))
    lines = [line[:3] for line in read_edits(path).lines]
    assert lines == [(1, "ban column", "größe"), (3, "pin", "rule 2")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (rb"{\rtf1 ban rule 1}", "not plain text"),
        (b"PK\x03\x04", "not plain text"),
        (b"ban rule 1\n" * 2001, "more than 2,000 edits"),
        (b"#\n" * 2**20, "too large"),
        (b"pin " + b'"' * 30_000, "a line of more than"),
    ],
    ids=["rtf", "word", "many", "large", "long"],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "edits").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_edits(tmp_path / "edits")


def test_a_ban_reaches_narrower_rules_but_not_the_experts_own():
    constraints = constrain(resolved(f"ban {TWO}\nadd {ONE}\nban column bp", None))
    texts = ["age > 55 then yes", "age > 70 then yes", "bp > 1 then no", "age > 50 then yes"]
    rules = [f"if {text}" for text in (*texts, "age > 70 then no")]
    allowed = [constraints.allows(*parse_rule(rule, VOCABULARY)) for rule in (*rules, ONE)]
    assert allowed == [False, False, False, True, True, True]


def test_later_edits_overrule_earlier_ones():
    first = constrain(resolved("pin rule 1\nban rule 2\nban column größe\nadd if bp > 1 then no"))
    second = constrain(resolved("ban column ward\nadd rule 2\npin rule 3"), first)
    assert format_constraints(second, VOCABULARY) == (
        f"pin {THREE}",
        'add if "blood pressure" > 1 then no',
        f"add {TWO}",
        "ban column ward",
    )


def test_rules_with_odd_names_survive_being_written_as_edits():
    for seed in range(200):
        drawn, vocabulary = draw_rules(random.Random(seed))
        rules = distinct(drawn.rules)
        kept = Constraints(rules[:2], rules[2:4], rules[4:])
        assert read_constraints(format_constraints(kept, vocabulary), vocabulary) == kept
        column = Constraints(banned_columns=(vocabulary.features[0].name,))
        assert read_constraints(format_constraints(column, vocabulary), vocabulary) == column
        for old, new in pairwise(rules):
            line = f"rewrite {format_rule(old, vocabulary)} as {format_rule(new, vocabulary)}"
            (edit,) = Edits.of(line, "").resolve(vocabulary)
            assert (edit.rules, edit.replacement) == ((old,), (new,))


WORDS = "pin ban add rewrite otherwise column rule as if then and or age ward north yes 1 "
WORDS += '> = ( ) " “ ” # : \\ \n'


@given(st.sampled_from(["pin", "ban", "rewrite"]), st.lists(st.sampled_from(WORDS.split(" "))))
def test_any_text_is_applied_or_refused_with_a_message(verb, words):
    with contextlib.suppress(InputError):
        assert edited(" ".join([verb, *words]))[-1].startswith("otherwise ")
