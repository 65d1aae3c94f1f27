"""Image clients under the vote, the beam search and Eq. 5, on pictures of plain colours."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import rankdata

import rulemeld
from rulemeld.data.datasets import arrange, label_rows
from rulemeld.data.image_folders import read_image_folder
from rulemeld.errors import InputError
from rulemeld.learners.extraction import ballot
from rulemeld.learners.visionlogic.head import Head, classify_by_the_others, train_locally
from rulemeld.learners.visionlogic.images import Images
from rulemeld.learners.visionlogic.queries import read_head, read_rank_score
from rulemeld.logic.formulas import Condition
from rulemeld.logic.rows import Rows
from rulemeld.logic.table import Column, Table
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.protocol.queries import RunConfig
from rulemeld.protocol.scoring import Agreement
from rulemeld.settings.run import LrXflSettings
from rulemeld.strategies.lr_xfl import far_behind
from tests.deployment.sites import IN_THE_OPEN, Link, learn, write_policy

SHARED = "weight", "bias", "channels", "thresholds", "ranks"


@pytest.fixture(scope="module")
def folders(tmp_path_factory, paint):
    root = tmp_path_factory.mktemp("sites")
    return {name: paint(root / name, 20, seed) for seed, name in enumerate("abcdt")}


@pytest.fixture(scope="module")
def sites(folders):
    return {name: read_image_folder(folders[name]) for name in "abcd"}


@pytest.fixture(scope="module")
def common(untrained):
    return {"learner": "visionlogic", "backbone": untrained("test_resnet"), "vision": {"epochs": 2}}


@pytest.fixture(scope="module")
def simulate(folders, common):
    def run(data, **given):
        return rulemeld.simulate(
            data, **{"strategy": "lr-xfl", "test_data": folders["t"], **common} | given
        )

    return run


def shuffled(table, seed):
    labels = table.columns["class"].take(np.random.default_rng(seed).permutation(len(table)))
    return replace(table, columns={**table.columns, "class": labels})


def assert_the_same_was_built(run, other):
    for name in SHARED:
        np.testing.assert_array_equal(run._record.arrays[name], other._record.arrays[name], name)


@pytest.mark.parametrize("rounds", [1, 2])
def test_shuffled_sites_leave_no_trace_in_the_head_the_thresholds_or_the_profiles(
    simulate, sites, rounds
):
    spoiled = {"a": sites["a"], "b": shuffled(sites["b"], 0), "c": shuffled(sites["c"], 3)}
    run, alone = simulate(spoiled, rounds=rounds), simulate(sites["a"], sites=1, rounds=rounds)
    assert [r["weights"] for r in run.history["rounds"]] == [{"a": 1, "b": 0, "c": 0}] * rounds
    assert_the_same_was_built(run, alone)
    assert run.rules == alone.rules
    assert run.history["set_aside"] == ["b", "c"]
    assert run.metrics["train"] == alone.metrics["train"]
    assert run.metrics["learner"]["validation"] == alone.metrics["learner"]["validation"]
    alike = simulate(spoiled, strategy="fedavg-logic")
    assert alike._model.details["site_weights"] == {}
    assert not np.allclose(alike._record.arrays["weight"], run._record.arrays["weight"])


def test_a_site_that_meld_sets_aside_leaves_no_trace(simulate, sites):
    given = {"strategy": "meld", "meld": {"steps": 6}}
    run = simulate(sites | {"d": shuffled(sites["d"], 0)}, **given)
    assert run.history["set_aside"] == ["d"]
    assert_the_same_was_built(run, simulate({name: sites[name] for name in "abc"}, **given))


def test_profiles_count_each_image_by_its_sites_weight(simulate, sites):
    label = sites["a"].columns["class"].values
    data = {"a": sites["a"].take(label != 0), "b": sites["b"].take(label == 0)}
    record = simulate(data)._record
    assert record.model.details["site_weights"] == {"a": 2, "b": 1}  # a rule for each class
    config = RunConfig(settings=record.settings, details=record.model.details)
    score, counts = read_rank_score(record.arrays), 0
    for name, times in (("a", 2), ("b", 1)):
        table = arrange(label_rows(name, data[name], record.settings), record.settings).train
        images = Images.of(table, "class", config).correct(read_head(record.arrays), 0.2)
        active = score.predicates.active(images.features).astype(int)
        counts += times * np.eye(3)[images.labels].T @ active
    expected = np.where(counts > 0, rankdata(-counts, axis=1), counts.shape[1])
    np.testing.assert_array_equal(score.ranks, expected)


def test_the_runs_head_is_eq_5s_average_of_what_the_sites_trained(folders, common):
    class Watching(rulemeld.FlowerStrategy):
        def aggregate_train(self, server_round, replies):
            self.heads = {
                r.content["answer"]["site"]: r.content["arrays"]["weight"].numpy() for r in replies
            }
            return super().aggregate_train(server_round, replies)

    link = Link(
        {name: {"name": name, "allow-exact": True, "data": str(folders[name])} for name in "abc"}
    )
    strategy = Watching(strategy="lr-xfl", sites=3, network=IN_THE_OPEN, **common)
    run = strategy.start(link).run
    assert not np.allclose(strategy.heads["a"], strategy.heads["b"])
    weights = run.history["rounds"][0]["weights"]
    average = sum(weights[site] * head for site, head in strategy.heads.items())
    np.testing.assert_allclose(run._record.arrays["weight"], average, atol=1e-5)


def test_sites_of_one_class_each_get_rules_for_all_classes(simulate, sites):
    label = sites["a"].columns["class"].values
    run = simulate({name: sites[name].take(label == c) for c, name in enumerate("abc")})
    assert run.history["rounds"][0]["failed_gate"] == []
    assert run.metrics["test"]["model_accuracy"] == 1
    assert len(run.history["rounds"][0]["classes"]) == 3


def test_edits_meet_the_vocabulary_that_the_run_ends_with(simulate, sites, tmp_path):
    spoiled = {"a": sites["a"], "b": shuffled(sites["b"], 0), "c": shuffled(sites["c"], 3)}
    first, last = (
        simulate(spoiled, strategy=name)._model.vocabulary.by_name
        for name in ("fedavg-logic", "lr-xfl")
    )
    new, gone = min(last.keys() - first.keys()), min(first.keys() - last.keys())
    (edits := tmp_path / "edits.txt").write_text(f"pin if {new} >= 9 then red")
    assert simulate(spoiled, edits=str(edits)).rules[0] == f"if {new} >= 9 then red"
    edits.write_text(f"pin if {gone} >= 9 then red")
    with pytest.raises(InputError, match=gone):
        simulate(spoiled, edits=str(edits))


def test_a_review_notices_that_two_class_folders_were_swapped(simulate, paint, tmp_path):
    photos = paint(tmp_path / "photos", 12)
    run = simulate(photos, sites=1, strategy="ddt")
    assert len(run.review(["ban rule 1"]).history["reviews"]) == 1
    for old, new in (("red", "x"), ("blue", "red"), ("x", "blue")):
        (photos / old).rename(photos / new)
    with pytest.raises(InputError, match="not those that the run was made from"):
        run.review(["ban rule 1"])


def test_a_site_that_requires_secure_sums_is_never_alone_in_one(paint, common, tmp_path, caplog):
    configs = {}
    for seed, name in enumerate("abc"):
        folder = paint(tmp_path / name / "photos", 10, seed, names=["red", "blue"])
        write_policy(folder.parent, "require-secure-sums = true")
        configs[name] = {"name": name, "data": str(folder), "folder": str(folder.parent)}
        for number in range(5) if name != "a" else ():  # half of each class changes places
            (folder / f"red/{number}.png").rename(folder / f"blue/x{number}.png")
            (folder / f"blue/{number}.png").rename(folder / f"red/x{number}.png")
    quick = {"vision": {"epochs": 0, "head_steps": 2}, "lr_xfl": {"gate_informedness": 0.9}}
    given = common | quick | {"label": None, "network": {"secure_sums": True}}
    record = learn(Link(configs), strategy="lr-xfl", **given)
    assert record.history.rounds[0].failed_gate == ("b", "c")
    assert record.model.details["site_weights"].keys() == {"a", "b", "c"}
    assert record.history.set_aside == ()
    assert "Set aside" not in caplog.text and "a would have been alone" in caplog.text


@pytest.mark.parametrize(
    ("of_the_class", "of_the_others", "vote"),
    [
        ([(1, 0), (0, 1), (1, 1)], [(0, 0)] * 3, "or"),  # either is enough: diagonality is 1
        ([(1, 1)] * 3, [(1, 0), (0, 1), (0, 0)], "and"),  # both are needed: it is 1/2
    ],
)
def test_the_ballot_says_whether_predicates_need_each_other(of_the_class, of_the_others, vote):
    concepts = Condition("ch0", ">=", 1), Condition("ch1", ">=", 1)
    features = Feature("ch0", "number"), Feature("ch1", "number")
    vocabulary = Vocabulary("class", ("cat", "dog"), features, concepts)
    values, labels = np.array(of_the_class + of_the_others).T, np.repeat([0, 1], 3)
    table = Table("", {f"ch{j}": Column.of_numbers(values[j]) for j in range(2)})
    assert ballot(Rows(table, labels, 2), labels, 0, [0, 1], vocabulary, LrXflSettings())[0] == vote


def test_a_site_fails_the_cross_check_only_if_it_is_far_and_clearly_behind():
    def failing(**sites):
        answers = {
            s: Agreement(informedness=i, informedness_error=e) for s, (i, e) in sites.items()
        }
        return far_behind(answers)

    assert failing(a=(0.9, 0.05), b=(0.15, 0.05), c=(0.5, 0.05), d=(None, None)) == ("b",)
    assert failing(a=(0.3, 0.1), b=(0.05, 0.1)) == ()  # a hard task
    assert failing(a=(1, 0.5), b=(0.45, 0.02), c=(0.4, 0.02)) == ()  # a tiny site's luck


def test_labels_that_a_head_learns_by_heart_do_not_follow_from_the_other_images():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), 25)
    features = rng.normal(size=(4, 300))[labels] / 2 + rng.normal(size=(100, 300))
    assert (classify_by_the_others(features, labels, 4) == labels).all()
    noise = rng.permutation(labels)
    head = train_locally(Head(np.zeros((4, 300)), np.zeros(4)), features, noise, 30)
    assert (head.predict(features) == noise).all()
    assert (classify_by_the_others(features, noise, 4) == noise).mean() < 0.35
