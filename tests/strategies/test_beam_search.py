import operator
from functools import reduce

import pytest

from rulemeld.logic.formulas import Join
from rulemeld.strategies.lr_xfl import beam_search
from tests.builders import labelled, off, on, truth_table

COLUMNS = truth_table("abcd")


def choose(target, formulas, connector):
    rows = labelled(COLUMNS, target)
    batches = []

    def accuracy(joins):
        batches.append(joins)
        combine = operator.and_ if connector == "and" else operator.or_
        covered = [reduce(combine, map(rows.matching_any, join.formulas)) for join in joins]
        return [1 - (bits ^ rows.of_class[1]).bit_count() / 16 for bits in covered]

    return beam_search([Join(1, connector, formulas)], accuracy, 3, 10, {}).get(1), batches


def test_one_perfect_rule_beats_any_join_with_useless_ones():
    perfect = ((on("a"),),)
    chosen, batches = choose(COLUMNS["a"], (((on("c"),),), perfect, ((on("d"),),)), "or")
    assert (chosen.formula, chosen.join.formulas, chosen.score) == (perfect, (perfect,), 1)
    assert len(batches) == 3  # one query for each depth


def test_partial_rules_are_joined():
    offered = (((on("a"),),), ((on("b"),),), ((on("c"),),))
    chosen, _ = choose(COLUMNS["a"] * COLUMNS["b"], offered, "and")
    assert chosen.formula == ((on("a"), on("b")),)


def test_a_contradiction_is_never_chosen_even_if_silence_scores_best():
    rare = COLUMNS["a"] * COLUMNS["b"] * COLUMNS["c"] * COLUMNS["d"]
    chosen, _ = choose(rare, (((on("a"),),), ((off("a"),),)), "and")
    assert chosen.formula == ((on("a"),),)


def test_ties_go_to_fewer_literals():
    long = ((on("a"), on("b")), (on("a"), off("b")))
    chosen, _ = choose(COLUMNS["a"], (long, ((on("a"),),)), "or")
    assert chosen.join.formulas == (((on("a"),),),)


@pytest.mark.parametrize(("width", "best"), [(1, 0.9), (2, 1)])
def test_a_wider_beam_finds_the_pair_that_lacks_the_best_single_rule(width, best):
    a, b, c = (((on(name),),) for name in "abc")
    known = {(a,): 0.9, (b,): 0.8, (c,): 0.7, (b, c): 1}

    def accuracy(joins):
        return [known.get(join.formulas, 0.5) for join in joins]

    assert beam_search([Join(1, "or", (a, b, c))], accuracy, width, 10, {})[1].score == best
