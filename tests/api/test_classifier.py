import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import rulemeld
from rulemeld.api.classifier import RuleClassifier

QUICK = {"sites": 2, "settings": {"meld": {"steps": 4}}}


@pytest.fixture
def wards():
    """Rows in a shuffled index. The class is 7 in ward a and above 60, and otherwise 3."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"age": random.integers(2, 9, 300) * 10, "ward": random.choice(["a", "b", "c"], 300)},
        index=random.permutation(300),
    )
    return rows, pd.Series(np.where((rows.ward == "a") | (rows.age > 60), 7, 3), rows.index)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks():
    results = check_estimator(RuleClassifier(**QUICK), on_fail=None)
    assert [result for result in results if result["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize("names", [(3, 7), (3.0, 7.0), ("None", "007"), ("1", "2"), (False, True)])
def test_predictions_are_the_labels_as_given(wards, names, tmp_path):
    rows, labels = wards
    labels = labels.map(dict(zip((3, 7), names, strict=True)))
    fitted = RuleClassifier(**QUICK).fit(rows, labels)
    assert fitted.predict(rows).tolist() == labels.tolist()
    assert fitted.classes_[fitted.predict_proba(rows).argmax(axis=1)].tolist() == labels.tolist()
    assert fitted.rules_["prediction"][fitted.apply(rows)].tolist() == labels.tolist()
    assert fitted.rules_["rule"].iloc[-1] == "otherwise"
    fitted.run_.save(tmp_path / "fitted", report=False)
    rulemeld.simulate(
        rows.assign(y=labels), strategy="ddt", sites=1, out=tmp_path / "run", report=False
    )
    for found in (
        RuleClassifier.load(tmp_path / "fitted").predict(rows),
        rulemeld.load(tmp_path / "fitted").predict(rows)["prediction"],
        RuleClassifier.load(tmp_path / "run").predict(rows.to_numpy()),
    ):
        assert list(map(repr, found.tolist())) == list(map(repr, labels.tolist()))


@pytest.mark.parametrize(
    "columns", [[0, 1], [2020, 2019], pd.MultiIndex.from_tuples([("a", "age"), ("a", "ward")])]
)
def test_columns_are_matched_by_names_of_any_type(wards, columns):
    rows, labels = wards[0].set_axis(columns, axis=1), wards[1]
    fitted = RuleClassifier(**QUICK).fit(rows, labels)
    for classifier in fitted, RuleClassifier.load(fitted.run_):
        assert classifier.predict(rows.iloc[:, ::-1]).tolist() == labels.tolist()


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_an_array_keeps_its_columns_after_loading(wards, tmp_path):
    rows, labels = wards
    rows = rows[["ward", "age"]].assign(id=range(300))
    RuleClassifier(sites=2, settings={"out": tmp_path, "report": False}).fit(rows, labels)
    assert RuleClassifier.load(tmp_path).predict(rows.to_numpy()).tolist() == labels.tolist()


def test_missing_labels_are_named(wards):
    with pytest.raises(rulemeld.InputError, match="label is missing in rows 1, 299"):
        RuleClassifier().fit(wards[0], ["a", None, *"ab" * 148, "b", None])


def test_one_estimator_refitted_equals_fresh_ones(wards):
    rows, labels = wards
    labels[:40] = 3  # noise, so that the splits give different evidence
    reused, evidence = RuleClassifier(**QUICK), set()
    for train, test in ShuffleSplit(10, random_state=0).split(rows):
        reused.fit(rows.iloc[train], labels.iloc[train])
        fresh = clone(reused).fit(rows.iloc[train].reset_index(drop=True), labels.to_numpy()[train])
        pd.testing.assert_frame_equal(reused.rules_, fresh.rules_)
        new = rows.iloc[test]
        np.testing.assert_array_equal(reused.predict_proba(new), fresh.predict_proba(new))
        evidence.add(tuple(reused.rules_["support"]))
    assert len(evidence) > 1


def test_groups_are_sites_and_settings_reach_the_run(wards):
    rows, labels = wards
    groups = ["north", "south"] * 150
    fitted = RuleClassifier(strategy="ddt", settings={"drop": ["age"]}).fit(
        rows, labels, groups=groups
    )
    assert fitted.run_.history["site_rows"] == {"north": 150, "south": 150}
    assert fitted.run_.metrics["strategy"] == "ddt"
    assert not fitted.rules_["rule"].str.contains("age").any()


def test_a_loaded_run_predicts_as_the_run_does(wards, tmp_path):
    rows, labels = wards
    run = rulemeld.simulate(
        rows.assign(y=labels + 3), sites=2, meld={"steps": 4}, out=tmp_path, report=False
    )
    loaded, expected = RuleClassifier.load(tmp_path), run.predict(rows)
    assert loaded.classes_.tolist() == [6, 10]
    assert loaded.predict(rows[["ward", "age"]]).tolist() == expected["prediction"].tolist()
    assert loaded.predict_proba(rows).max(axis=1).tolist() == expected["probability"].tolist()


def test_the_defaults_suit_a_small_table(wards):
    rows, labels = wards
    fitted = RuleClassifier().fit(rows[:70], labels[:70])
    assert fitted.run_.metrics["sites"] == 3
    assert sum(fitted.run_.history["site_rows"].values()) == 70


def test_cross_validation_on_an_array():
    assert cross_val_score(RuleClassifier(**QUICK), *load_iris(return_X_y=True), cv=3).mean() > 0.85
