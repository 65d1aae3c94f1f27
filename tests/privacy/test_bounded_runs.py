"""Simulations with an epsilon."""

import numpy as np
import pytest

import rulemeld
from benchmarks.tables import TASKS
from rulemeld.logic.constraints import Constraints
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.strategies.bounded.search import Noisy, corrected, matches_of
from tests.builders import noisy_task, on
from tests.command_line import command


def test_rules_are_found_and_their_noisy_figures_hold(tmp_path):
    test = noisy_task(500, seed=1)
    run = rulemeld.simulate(noisy_task(3000), test_data=test, sites=4, epsilon=2, out=tmp_path)
    truth, told = run.evaluate(test), run.metrics["test"]["intervals"]["accuracy"]
    assert truth["accuracy"] > truth["majority_accuracy"] + 0.25
    assert (
        told["low"] < truth["intervals"]["accuracy"]["high"] and told["value"] != truth["accuracy"]
    )
    assert run.metrics["privacy"] == {"epsilon": 2, "delta": 1e-6, "honest_sites": 4}
    assert run.metrics["exchanges"] <= 8
    assert "protects nobody" in (tmp_path / "report.html").read_text()
    assert rulemeld.load(tmp_path).rules == run.rules


def test_a_tiny_epsilon_finds_nothing_and_says_so(tmp_path):
    printed = command("simulate", "--epsilon", 0.01, "--sites", 4, "--out", tmp_path)
    assert "The run found nothing" in printed.err and ": 0 rules" in printed.out
    assert "too few rows to count" in (tmp_path / "report.html").read_text()


def test_labels_of_noise_give_no_rule_however_large_the_epsilon():
    frame = noisy_task(2000, noise=0.5)
    assert len(rulemeld.simulate(frame, epsilon=50, sites=1).rules) == 1


def test_an_experts_edits_hold(tmp_path):
    (edits := tmp_path / "edits.txt").write_text("pin if age > 83 then sick\nban column ward")
    frame = noisy_task(2000)
    run = rulemeld.simulate(frame, epsilon=4, sites=1, edits=edits, max_literals=4)
    assert run.rules[0] == "if age > 83 then sick" and "ward" not in " ".join(run.rules)
    assert 1 < run.metrics["literals"] <= 4
    assert len(run.review(["ban rule 2"], data=frame).rules) == len(run.rules) - 1


def test_rules_do_not_lean_on_what_some_hospitals_leave_empty(real_data):
    run = rulemeld.simulate(**TASKS["heart"].arguments(), epsilon=2)
    assert "missing" not in " ".join(run.rules) and "'ca'" in " ".join(run.history["warnings"])
    assert run.metrics["test"]["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({"strategy": "lr-xfl"}, "lr-xfl cannot keep to an epsilon"),
        ({"strategy": lambda sites: []}, "cannot keep to an epsilon"),
        ({"rounds": 2}, "cannot heed 'rounds'"),
        ({"learner": "visionlogic"}, "cannot heed 'learner'"),
        ({"leave_site_out": True}, "cannot heed 'leave-site-out'"),
        ({"sites": 2, "honest_sites": 2}, "a sum has only 1 site"),
        ({"epsilon": None, "honest_sites": 2}, "Give one, or leave it out"),
    ],
)
def test_what_cannot_keep_the_bound_is_refused(options, refusal):
    with pytest.raises(rulemeld.InputError, match=refusal):
        rulemeld.simulate("iris", **{"epsilon": 1} | options)


def test_noisy_counts_become_whole_without_gaining_errors():
    rules = RuleList((Rule((), 0), Rule((), 1)), 2)
    noisy = np.array([[50.2, 4, -3], [-2, 30.1, 3], [5, -4, 19.7]])
    assert matches_of(rules, noisy).tolist() == [[50, 1, 0], [0, 30, 0], [2, 0, 20]]


def test_a_line_that_the_real_rows_overrule_gets_their_class():
    def outcomes(last, costs=None):
        rules = RuleList((Rule((on("a"),), 0), Rule((on("b"),), 1)), 0)
        noisy = Noisy([np.array([[260.0, 10], [30, 115], last])], 5)
        return corrected(rules, noisy, costs, Constraints()).outcomes.tolist()

    assert outcomes([0, 30]) == [0, 1]  # the last rule has become needless
    assert outcomes([10, 20]) == [0, 1, 0]  # within the noise
    assert outcomes([5, 30], costs=np.array([5, 1])) == [0, 1, 0]
