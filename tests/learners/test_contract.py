"""What every learner must do, on each kind of data that it reads."""

import runpy
from pathlib import Path

import pytest

import rulemeld
from rulemeld.learners import LEARNERS, make_learner
from rulemeld.settings.run import Settings
from tests.builders import noisy_task
from tests.vision.conftest import paint, untrained  # noqa: F401

Logistic = runpy.run_path(str(Path(__file__).parents[2] / "examples/custom_learner.py"))["Logistic"]


@pytest.fixture(scope="module", params=[*LEARNERS, Logistic()], ids=[*LEARNERS, "a user's own"])
def task(request, tmp_path_factory):
    """The learner's settings for `simulate`: with tables, or with images if it reads only those."""
    learner = request.param
    settings = {"learner": learner, "strategy": "lr-xfl", "rounds": 2, "sites": 3, "report": False}
    if learner not in LEARNERS or make_learner(Settings(learner=learner)).reads_tables:
        return settings | {"data": noisy_task(600), "test_data": noisy_task(200, seed=1)}
    folder, draw = tmp_path_factory.mktemp("colours"), request.getfixturevalue("paint")
    return settings | {
        "data": draw(folder / "train", 20),
        "test_data": draw(folder / "test", 5, seed=1),
        "backbone": request.getfixturevalue("untrained")("test_resnet"),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory, task):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def run(task, folder):
    return rulemeld.simulate(**task, out=folder)


def test_its_model_and_its_rules_beat_the_majority(run):
    test = run.metrics["test"]
    assert min(test["accuracy"], test["model_accuracy"]) > test["majority_accuracy"] + 0.1


def test_it_repeats_itself_also_under_secure_sums(run, task):
    again = rulemeld.simulate(**task, network={"secure_sums": True})
    assert (again.rules, again.metrics["test"]) == (run.rules, run.metrics["test"])


def test_its_figures_are_found_again_on_the_same_data(run, task):
    # One file has no sites, and nothing to hide from its owner.
    unlike = dict.fromkeys(["sites", "spread", "calibration", "classes"])
    again, tested = run.evaluate(task["test_data"]), run.metrics["test"]
    assert again | unlike == tested | unlike
    assert [own["f1"] for own in again["classes"].values()] == [
        own["f1"] for own in tested["classes"].values()
    ]


def test_a_saved_run_predicts_alike(run, task, folder):
    assert rulemeld.load(folder).predict(task["test_data"]).equals(run.predict(task["test_data"]))


def test_meld_needs_no_rounds_of_it(task):
    quick = {"strategy": "meld", "rounds": 0, "meld": {"steps": 4}}
    test = rulemeld.simulate(**task | quick).metrics["test"]
    assert test["accuracy"] > test["majority_accuracy"] + 0.1


@pytest.mark.parametrize(
    ("method", "returned"), [("classify", [7]), ("relevant_concepts", [[0], []])]
)
def test_a_slip_in_a_users_own_is_named(method, returned):
    faulty = type("Faulty", (Logistic,), {method: lambda *arguments: returned})
    with pytest.raises(rulemeld.InputError, match=f"`{method}` must give"):
        rulemeld.simulate(noisy_task(200), learner=faulty(), strategy="lr-xfl", sites=2)


def test_a_class_is_not_taken_for_an_instance():
    with pytest.raises(rulemeld.InputError, match="an instance of a subclass"):
        rulemeld.simulate(learner=Logistic)
