import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, f1_score

from rulemeld.logic import metrics
from rulemeld.logic.estimates import wilson


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_accuracy_and_macro_f1_match_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    confusion = metrics.cross_count(truth, predicted, (4, 4))
    assert metrics.accuracy(confusion) == pytest.approx(accuracy_score(truth, predicted))
    assert metrics.macro_f1(confusion) == pytest.approx(f1_score(truth, predicted, average="macro"))


def test_equation_6():
    # Class 0: 3 of its 4 rows fire, and 5 of the other 6 do not. Class 1 has no rule.
    fired, members = np.array([[3, 1], [0, 0]]), np.array([4, 6])
    assert metrics.mean_rule_accuracy(fired, members) == pytest.approx((8 / 10 + 4 / 10) / 2)


def test_a_constant_answer_is_not_informed():
    assert metrics.informedness(np.array([[72, 0], [28, 0]])) == 0
    assert metrics.informedness(np.array([[9, 1], [4, 6]])) == pytest.approx(0.5)


def test_agreement_ignores_the_mix_of_classes_and_its_error_is_that_of_shuffled_labels():
    assert metrics.agreement(np.array([[90, 10], [4, 6]]))[0] == pytest.approx(0.5)
    rng = np.random.default_rng(0)
    truth, predicted = np.arange(300) % 3, rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    shuffled = [
        metrics.agreement(metrics.cross_count(rng.permutation(truth), predicted, (3, 3)))
        for _ in range(2000)
    ]
    values, errors = np.transpose(shuffled)
    assert values.std() == pytest.approx(errors.mean(), rel=0.05)


def test_wilson_interval_matches_scipy():
    expected = binomtest(17, 20).proportion_ci(method="wilson")
    assert wilson(17 / 20, 20) == pytest.approx(expected, abs=1e-4)
