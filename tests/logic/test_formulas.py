import itertools

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from rulemeld.logic.formulas import Condition, count_literals, join, simplify, tidy
from rulemeld.logic.rows import Rows, unpack
from rulemeld.logic.rules import Rule, RuleList
from tests.builders import flags, off, on, table, truth_table

NAMES = "abcd"
ALL_ROWS = Rows(table(**truth_table(NAMES)))
SYMBOLS = dict(zip(NAMES, sympy.symbols("a b c d"), strict=True))

literals = st.sampled_from([*map(on, NAMES), *map(off, NAMES)])
formulas = st.lists(st.lists(literals, max_size=4).map(tuple), max_size=5).map(tuple)
bounds = st.builds(
    Condition,
    st.sampled_from("xy"),
    st.sampled_from([">", ">=", "<", "<=", "=", "!="]),
    st.sampled_from([1.0, 2.0, 3.0]),
) | st.builds(
    Condition, st.sampled_from("xy"), st.sampled_from(["is missing", "is present"]), st.none()
)
CELLS = [None, 0.5, 1, 1.5, 2, 2.5, 3, 3.5]
EVERY_ROW = Rows(
    table(**dict(zip("xy", zip(*itertools.product(CELLS, CELLS), strict=True), strict=True)))
)


def as_sympy(formula):
    def literal(condition):
        return SYMBOLS[condition.column] if condition.value else ~SYMBOLS[condition.column]

    return sympy.Or(*(sympy.And(*map(literal, clause)) for clause in formula))


def is_equivalent(first, second):
    return not sympy.satisfiable(sympy.Xor(first, second))


@given(formulas)
def test_evaluation_matches_sympy(formula):
    expression = as_sympy(formula)
    expected = [
        bool(
            expression.xreplace(
                {SYMBOLS[n]: sympy.S(bool(row >> i & 1)) for i, n in enumerate(NAMES)}
            )
        )
        for row in range(16)
    ]
    assert unpack([ALL_ROWS.matching_any(formula)], 16)[0].tolist() == expected


@given(formulas)
def test_simplification_is_equivalent_by_sympy_and_no_longer(formula):
    simple = simplify(formula, flags(NAMES).complements)
    assert is_equivalent(as_sympy(simple), as_sympy(formula))
    assert count_literals(simple) <= count_literals(formula)
    assert simplify(formula[::-1], flags(NAMES).complements) == simple


@given(formulas, formulas)
def test_joins_match_sympy(first, second):
    for connector, operation in (("and", sympy.And), ("or", sympy.Or)):
        joined = join([first, second], connector, flags(NAMES).complements)
        assert is_equivalent(as_sympy(joined), operation(as_sympy(first), as_sympy(second)))


@given(st.lists(st.lists(bounds, max_size=4).map(tuple), max_size=4))
def test_simplification_keeps_every_row_of_numbers_and_missing_cells(formula):
    assert EVERY_ROW.matching_any(simplify(formula)) == EVERY_ROW.matching_any(formula)


@given(bounds, bounds)
def test_implication_and_exclusion_are_exact(first, second):
    a, b = EVERY_ROW.where(first), EVERY_ROW.where(second)
    assert first.implies(second) == (a & b == a)
    assert first.excludes(second) == (a & b == 0)


def test_and_multiplies_out():
    a, b, c, d = map(on, NAMES)
    assert join([((a,), (b,)), ((c,), (d,))], "and") == ((a, c), (a, d), (b, c), (b, d))


@pytest.mark.parametrize(
    "pair", [(on("a"), off("a")), (Condition("age", ">", 60.0), Condition("age", "<=", 50.0))]
)
def test_contradictions_are_dropped(pair):
    assert tidy(pair) is None
    assert join([((pair[0],),), ((pair[1],),)], "and") == ()


def test_opposites_merge_only_where_no_cell_is_missing():
    formula = ((on("a"), on("b")), (off("a"), on("b")))
    assert simplify(formula, flags("ab").complements) == ((on("b"),),)
    assert len(simplify(formula, flags("ab", has_missing=True).complements)) == 2


@pytest.mark.parametrize("condition", [Condition("x", ">", 1.0), Condition("t", "=", "u")])
def test_a_missing_cell_fails_a_condition_and_its_negation(condition):
    rows = Rows(table(x=[2, 0, None], t=["u", "v", None]))
    assert (rows.where(condition), rows.where(condition.negated())) == (0b001, 0b010)


def test_the_first_match_decides_and_otherwise_takes_the_rest():
    rules = RuleList((Rule((on("a"),), 2), Rule((on("b"),), 1)), 0)
    assert rules.predict(Rows(table(**truth_table("ab")))).tolist() == [0, 2, 1, 2]


@given(formulas)
def test_first_match_is_the_plain_loop(clauses):
    truth = unpack([*map(ALL_ROWS.matching, clauses), ALL_ROWS.everything], 16)
    assert ALL_ROWS.first_match(clauses).tolist() == np.argmax(truth, axis=0).tolist()
