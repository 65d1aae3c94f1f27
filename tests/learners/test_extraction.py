import numpy as np

from rulemeld.clients.answers import is_reliable
from rulemeld.learners.extraction import propose_rules
from rulemeld.settings.run import LrXflSettings
from tests.builders import flags, labelled, off, on, truth_table

COLUMNS = truth_table("abc")


def propose(columns, labels, predicted=None, connector=None):
    rows = labelled(columns, labels)
    predicted = rows.labels if predicted is None else np.array(predicted)
    relevant = [range(len(columns))] * 2
    found = propose_rules(rows, predicted, relevant, flags([*columns]), LrXflSettings(), connector)
    return {proposal.label: (proposal.formula, proposal.connector) for proposal in found}


def test_literals_that_do_not_matter_are_dropped():
    assert propose(COLUMNS, COLUMNS["a"] * COLUMNS["b"])[1] == (((on("a"), on("b")),), "and")


def test_exclusive_concepts_are_joined_by_or():
    one_hot = dict(zip("abcd", np.eye(4), strict=True))
    formula, connector = propose(one_hot, [1, 1, 0, 0])[1]
    assert connector == "or"
    assert labelled(one_hot, [1, 1, 0, 0]).matching_any(formula) == 0b0011


def test_a_forced_connector_is_used():
    found = propose(COLUMNS, COLUMNS["a"] != COLUMNS["b"], connector="or")
    assert found[1] == (((off("a"), on("b")), (on("a"), off("b"))), "or")


def test_a_class_with_no_correct_row_gets_no_rule():
    assert set(propose(COLUMNS, COLUMNS["a"], predicted=[0] * 8)) == {0}


def test_only_rows_that_the_model_has_right_give_sample_rules():
    assert propose(COLUMNS, COLUMNS["a"], predicted=(COLUMNS["a"] == 0) * 1) == {}


def test_of_two_equal_concepts_the_less_relevant_is_dropped():
    twins = {"a": COLUMNS["a"], "b": COLUMNS["a"]}
    assert propose(twins, COLUMNS["a"])[1][0] == ((on("b"),),)


def test_a_sample_rule_that_would_lower_the_rule_accuracy_is_not_joined():
    # The fourth row's rule, b, would bring one hit and three false alarms.
    columns = {"a": np.array([1, 1, 1, 0, 0, 0, 0, 0]), "b": np.array([0, 0, 0, 1, 1, 1, 1, 0])}
    assert propose(columns, [1, 1, 1, 1, 0, 0, 0, 0], connector="or")[1][0] == ((on("a"),),)


def test_the_gate_refuses_a_majority_guesser_but_not_a_hard_task():
    assert not is_reliable(np.array([[72, 0], [28, 0]]), LrXflSettings())
    hard = np.array([[31, 19], [19, 31]])
    assert is_reliable(hard, LrXflSettings())
    assert not is_reliable(hard, LrXflSettings(gate_accuracy=0.7))
