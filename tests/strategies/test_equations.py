"""LR-XFL's equations on three clients, with numbers worked out by hand from the paper."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import rulemeld
from rulemeld.logic.connector import Cooccurrence
from tests.builders import table


def rows(*groups, concepts="abc"):
    """Each group is (the concepts that hold, the class, how many such rows)."""
    lines = [(held, label) for held, label, count in groups for _ in range(count)]
    flags = {name: [name in held for held, _ in lines] for name in concepts}
    return table(**flags, y=[label for _, label in lines])


class OneConcept(rulemeld.Learner):
    """A client puts a weight of 12 on the concept that its `yes` rows have."""

    def initial_weights(self, concepts, classes, rng):
        return {"w": np.zeros(concepts)}

    def train(self, weights, inputs, labels, rng):
        return {"w": 12 * inputs[labels == 1].mean(axis=0)}

    def classify(self, weights, inputs):
        return inputs @ weights["w"] > 5

    def relevant_concepts(self, weights):
        return [[weights["w"].argmax()]] * 2


# Their rules for `yes` are a, b and c, and those for `no` the negations.
CLIENTS = {
    "ash": rows(("a", "yes", 3), ("c", "no", 3)),
    "birch": rows(("b", "yes", 2), ("", "no", 2)),
    "cedar": rows(("c", "yes", 1), ("", "no", 1)),
}
TEST = rows(("a", "yes", 2), ("b", "yes", 2), ("b", "no", 1), ("c", "yes", 1), ("", "no", 4))


def one_round(clients=CLIENTS, strategy="lr-xfl", **settings):
    given = {"learner": OneConcept(), "test_data": TEST, "report": False} | settings
    return rulemeld.simulate(clients, strategy=strategy, rounds=1, validation_fraction=0, **given)


def saved_weights(folder):
    return load_file(folder / "weights.safetensors")["net/w"].tolist()


def test_equations_1_and_2_count_pairs_of_concepts():
    # Twice `f0 and f1 and not f2`, and once `f0 and not f1`.
    matrices = Cooccurrence.of(np.array([[1, 1, -1], [1, -1, 0]]), np.array([2, 1]))
    assert matrices.positive.tolist() == [[3, 2, 0], [2, 2, 0], [0, 0, 0]]
    assert matrices.negative.tolist() == [[0, 1, 2], [0, 0, 2], [0, 0, 0]]
    assert (matrices.diagonality, matrices.exclusivity) == (5 / 9, 3 / 8)


@pytest.mark.parametrize("other", [[1] * 10, [-1] * 10], ids=["all positive", "all negative"])
def test_equation_4_counts_only_the_rules_in_the_negative_matrix(other):
    assert Cooccurrence.of(np.array([[1] + [-1] * 9, other]), np.array([1, 1])).exclusivity == 0.9


class EveryConcept(OneConcept):
    def classify(self, weights, inputs):
        return inputs.any(axis=1)

    def relevant_concepts(self, weights):
        return [range(10)] * 2


TEN = "abcdefghij"
EXCLUSIVE = ["a", TEN]  # D = 11/101, E = 9/10
DIAGONAL = ["a", "b"]  # D = 2/2, E = 9/20
NEITHER = ["ab", TEN]  # D = 12/104, E = 8/10


@pytest.mark.parametrize(
    ("sample_rules", "votes", "connector"),
    [
        ([EXCLUSIVE, DIAGONAL, NEITHER], {"and": 1, "or": 2}, "or"),
        ([EXCLUSIVE, NEITHER, NEITHER], {"and": 2, "or": 1}, "and"),
        ([DIAGONAL, NEITHER], {"and": 1, "or": 1}, "or"),
    ],
    ids=["most for or", "most for and", "a tie"],
)
def test_equations_3_and_4_decide_each_ballot_and_the_majority_wins(sample_rules, votes, connector):
    clients = {
        f"client {number}": rows(*((held, "yes", 1) for held in own), ("", "no", 2), concepts=TEN)
        for number, own in enumerate(sample_rules)
    }
    run = one_round(clients, learner=EveryConcept(), test_data=None, test_fraction=0)
    choice = run.history["rounds"][0]["classes"]["yes"]
    assert (choice["votes"], choice["connector"]) == (votes, connector)


def test_the_beam_search_selects_the_subset_with_the_best_rule_accuracy():
    # Of the 12 rows, `a or b` is right on 11 and `a or b or c` on 9; `not a` on 9, `not b` on 8.
    no, yes = one_round().history["rounds"][0]["classes"].values()
    assert (yes["selected"], yes["score"]) == ({"a = 1": ["ash"], "b = 1": ["birch"]}, 11 / 12)
    assert (no["selected"], no["score"]) == ({"a = 0": ["ash"]}, 9 / 12)


@pytest.mark.parametrize("secure", [False, True])
def test_equation_5_weighs_the_average_by_the_selected_rules(tmp_path, secure):
    run = one_round(out=tmp_path, network={"secure_sums": secure})
    assert run.history["rounds"][0]["weights"] == {"ash": 2 / 3, "birch": 1 / 3, "cedar": 0}
    assert saved_weights(tmp_path) == [8, 4, 0]


def test_every_client_that_sent_a_selected_rule_gets_the_credit(tmp_path):
    one_round(CLIENTS | {"cedar": rows(("b", "yes", 1), ("", "no", 1))}, out=tmp_path)
    assert saved_weights(tmp_path) == [6, 6, 0]  # ash's two rules, and one each for b


def test_with_no_rule_selected_the_rows_weigh(tmp_path):
    class Guessing(OneConcept):
        def classify(self, weights, inputs):
            return np.zeros(len(inputs))

    assert one_round(learner=Guessing(), out=tmp_path).history["rounds"][0]["by_row_count"]
    assert saved_weights(tmp_path) == [6, 4, 2]


def test_equation_6_gives_rule_accuracy_on_labels_and_fidelity_on_the_models_classes():
    # The averaged model says `yes` where a holds. The rules are `a or b` and `not a`.
    test = one_round().metrics["test"]
    assert test["model_accuracy"] == 7 / 10
    assert test["rule_accuracy"] == pytest.approx(((4 + 4) / 10 + (5 + 2) / 10) / 2)
    assert test["rule_fidelity"] == pytest.approx(((2 + 5) / 10 + (8 + 2) / 10) / 2)


def test_fedavg_logic_joins_every_rule_by_or_and_weighs_clients_alike(tmp_path):
    run = one_round(strategy="fedavg-logic", out=tmp_path)
    assert {f"if {name} = 1 then yes" for name in "abc"} <= set(run.rules)
    assert saved_weights(tmp_path) == [4, 4, 4]


def test_ddt_takes_the_most_accurate_clients_tree():
    # Of the 12 rows, ash's tree gets 9 right, birch's 8 and cedar's 7.
    clients = CLIENTS | {"ash": rows(("a", "yes", 3), ("", "no", 3))}
    run = one_round(clients, strategy="ddt")
    assert run.rules == ["if a = 1 then yes", "if a = 0 then no", "otherwise no"]
    assert run.history["rounds"][0]["validation_accuracy"] == 9 / 12
