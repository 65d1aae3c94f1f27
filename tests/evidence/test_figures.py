"""Every figure, from counts, against scikit-learn's or statsmodels' from the rows."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

import rulemeld
from rulemeld.logic.estimates import Outcomes, Z
from tests.command_line import command


def ends(estimate):
    return pytest.approx([estimate["value"], estimate["low"], estimate["high"]], abs=1e-7)


def wilson(hits):
    return [hits.mean(), *proportion_confint(hits.sum(), len(hits), method="wilson")]


def mean_with_interval(values, people=None):
    """A regression on a constant, with the sandwich variance."""
    how = {"cov_type": "HC0"}
    if people is not None:
        how = {"cov_type": "cluster", "cov_kwds": {"groups": people, "use_correction": False}}
    fit = sm.OLS(np.asarray(values, float), np.ones(len(values))).fit(**how)
    return [fit.params[0], fit.params[0] - Z * fit.bse[0], fit.params[0] + Z * fit.bse[0]]


def patients(seed, classes=2, rows=500):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)).round(2), columns=list("xyz"))
    risk = frame.x + (frame.y > 0) + rng.normal(0, 0.7, rows)
    names = ["no", "yes"] if classes == 2 else list("abc")
    return frame.assign(
        sex=rng.choice(["f", "m"], rows), ill=pd.qcut(risk, classes, names).astype(str)
    )


def check(found, classifier, frame):
    truth, given = frame.ill.to_numpy(), classifier.predict(frame)
    probabilities, classes = classifier.predict_proba(frame), list(classifier.classes_)
    assert wilson(truth == given) == ends(found["intervals"]["accuracy"])
    assert found["intervals"]["macro_f1"]["value"] == pytest.approx(
        sk.f1_score(truth, given, average="macro")
    )
    assert found["majority_accuracy"] == frame.ill.value_counts().max() / len(frame)
    scores = probabilities[:, 1] if len(classes) == 2 else probabilities
    assert found["auc"]["value"] == pytest.approx(
        sk.roc_auc_score(truth, scores, multi_class="ovr")
    )
    squares = ((probabilities - (truth[:, None] == classifier.classes_)) ** 2).sum(axis=1)
    assert mean_with_interval(squares / (2 if len(classes) == 2 else 1)) == ends(found["brier"])
    for name, risk in zip(classes, probabilities.T, strict=True):
        own, is_case, is_said = found["classes"][name], truth == name, given == name
        for key, hits in {
            "sensitivity": is_said[is_case],
            "specificity": ~is_said[~is_case],
            "ppv": is_case[is_said],
            "npv": ~is_case[~is_said],
        }.items():
            assert wilson(hits) == ends(own[key]) if len(hits) else own[key] is None
        assert own["auc"]["value"] == pytest.approx(sk.roc_auc_score(is_case, risk))
        assert own["brier"]["value"] == pytest.approx(sk.brier_score_loss(is_case, risk))
        assert own["observed_to_expected"]["value"] == pytest.approx(is_case.sum() / risk.sum())
        if slope := own["calibration_slope"]:
            fit = sm.Logit(is_case, sm.add_constant(logit(risk))).fit(disp=0, cov_type="HC0")
            assert [fit.params[1], *fit.conf_int()[1]] == pytest.approx(
                list(slope.values()), abs=1e-4
            )
        assert own["net_benefit"]
        for point in own["net_benefit"][::4]:
            odds = point["threshold"] / (1 - point["threshold"])
            gains = np.where(is_case, 1, -odds)
            assert mean_with_interval(gains * (risk >= point["threshold"])) == ends(point)
            assert point["of_all"] == pytest.approx(gains.mean())


@settings(max_examples=6)
@given(st.integers(0, 999), st.sampled_from([2, 3]))
def test_figures_in_all_by_site_and_by_subgroup_are_those_of_the_rows(seed, classes):
    run = rulemeld.simulate(patients(seed, classes), sites=1, meld={"steps": 4})
    classifier = rulemeld.RuleClassifier.load(run)
    sites = {name: patients(seed + 1000 * n, classes, 250) for n, name in enumerate("pqr", start=1)}
    pooled = pd.concat(sites.values())
    found = run.validate(sites, subgroup="sex").metrics["validations"][0]["metrics"]
    with warnings.catch_warnings(action="ignore"):
        check(found, classifier, pooled)
        check(run.evaluate(pooled), classifier, pooled)
        check(found["sites"]["q"], classifier, sites["q"])
        check(found["subgroups"]["sex = m"], classifier, pooled[pooled.sex == "m"])
    accuracies = [own["accuracy"] for own in found["sites"].values()]
    spread = [3, np.mean(accuracies), np.std(accuracies, ddof=1), min(accuracies), max(accuracies)]
    assert list(found["spread"]["accuracy"].values()) == pytest.approx(spread)


@given(st.integers(0, 999))
@settings(max_examples=20)
def test_the_interval_of_the_auc_is_delongs_on_the_logit(seed):
    rng = np.random.default_rng(seed)
    matches, risk = rng.integers(1, 30, (5, 2)), rng.choice([0.1, 0.3, 0.6, 0.8], 5)
    cases, others = np.repeat(risk, matches[:, 1]), np.repeat(risk, matches[:, 0])
    wins = (cases[:, None] > others) + (cases[:, None] == others) / 2
    auc = wins.mean()
    variance = wins.mean(axis=1).var(ddof=1) / len(cases) + wins.mean(axis=0).var(ddof=1) / len(
        others
    )
    margin = Z * variance**0.5 / (auc * (1 - auc))
    _, found = Outcomes(matches, np.zeros(5, int), None).auc(np.column_stack([1 - risk, risk]))
    assert list(found) == pytest.approx(
        [auc, expit(logit(auc) - margin), expit(logit(auc) + margin)]
    )


def test_the_interval_of_macro_f1_is_as_wide_as_a_bootstraps():
    matches, given = np.array([[90, 20, 5], [15, 60, 9], [4, 11, 30]]), np.arange(3)
    draws = np.random.default_rng(0).multinomial(244, matches.ravel() / 244, 3000).reshape(-1, 3, 3)
    scores = (2 * np.diagonal(draws, axis1=1, axis2=2) / (draws.sum(1) + draws.sum(2))).mean(axis=1)
    _, low, high = Outcomes(matches, given, None).macro_f1()
    assert [low, high] == pytest.approx(np.quantile(scores, [0.025, 0.975]), abs=0.006)


@pytest.fixture(scope="module")
def run():
    return rulemeld.simulate(patients(0), sites=2, meld={"steps": 4})


def test_intervals_count_people_and_not_rows(run):
    once = patients(1, rows=120).assign(who=range(120))
    visits = once.loc[once.index.repeat(1 + once.index % 5)].reset_index(drop=True)
    visits.loc[::3, "x"] += 0.4
    found, is_right = (
        run.evaluate(visits, group="who"),
        run.predict(visits).prediction == visits.ill,
    )
    share, low, _ = mean_with_interval(is_right, visits.who)
    rows = share * (1 - share) / ((share - low) / Z) ** 2
    assert rows < len(visits) / 2
    assert [share, *proportion_confint(share * rows, rows, method="wilson")] == ends(
        found["intervals"]["accuracy"]
    )
    risk = rulemeld.RuleClassifier.load(run).predict_proba(visits)[:, 1]
    assert mean_with_interval((risk - (visits.ill == "yes")) ** 2, visits.who) == ends(
        found["brier"]
    )
    thrice = run.evaluate(pd.concat([once] * 3), group="who")["classes"]["yes"]
    for key in ("sensitivity", "specificity", "ppv", "npv"):
        assert list(thrice[key].values()) == ends(run.evaluate(once)["classes"]["yes"][key])


def test_a_run_with_groups_has_wider_intervals_everywhere():
    once = patients(1, rows=300).assign(who=range(300))
    single, sixfold = (
        rulemeld.simulate(own, label="ill", group="who", sites=2, meld={"steps": 4})
        for own in (once, pd.concat([once] * 6))
    )
    widths = [
        np.ptp(list(own.metrics["test"]["intervals"]["accuracy"].values()))
        for own in (single, sixfold)
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.25)
    assert min(np.ptp(line.evidence.interval) for line in sixfold._model.lines) > 0.1
    assert sixfold.metrics["participants"]["people"] == 300


def test_calibration_points_share_out_all_rows(run):
    frame = patients(2)
    risk = rulemeld.RuleClassifier.load(run).predict_proba(frame)[:, 1]
    order, start = np.argsort(risk, kind="stable"), 0
    for point in run.evaluate(frame)["calibration"]:
        rows, start = order[start : start + point["rows"]], start + point["rows"]
        assert point["predicted"] == pytest.approx(risk[rows].mean())
        assert wilson(frame.ill.to_numpy()[rows] == "yes") == ends(point["observed"])
    assert start == 500


def test_the_command_the_file_and_python_give_the_same_figures(tmp_path):
    patients(0).to_csv(tmp_path / "old.csv", index=False)
    patients(1).to_csv(new := tmp_path / "new.csv", index=False)
    command(
        "simulate",
        tmp_path / "old.csv",
        "--test-data",
        new,
        "--drop",
        "sex",
        "--subgroup",
        "sex",
        "--out",
        tmp_path / "run",
    )
    printed = json.loads(
        command("evaluate", tmp_path / "run", new, "--json", "--subgroup", "sex").out
    )
    assert printed == rulemeld.load(tmp_path / "run").evaluate(new, subgroup="sex")
    stored = json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]
    for key in ("sensitivity", "specificity", "ppv", "npv", "auc"):
        assert stored["classes"]["yes"][key] == printed["classes"]["yes"][key]
    assert stored["subgroups"]["sex = f"]["auc"] == printed["subgroups"]["sex = f"]["auc"]
    assert "sex" not in rulemeld.load(tmp_path / "run")._model.vocabulary.by_name


def test_odd_data_gives_no_figure_rather_than_a_wrong_one(run):
    frame = patients(3)
    found = run.evaluate(frame[frame.ill == "no"], subgroup=["x"])
    assert (found["auc"], found["classes"]["yes"]["sensitivity"], found["majority_accuracy"]) == (
        None,
        None,
        1,
    )
    assert (
        sum(own["rows"] for own in found["subgroups"].values()) == 250
        and len(found["subgroups"]) == 3
    )
    assert run.evaluate(frame[:1])["rows"] == 1
    with pytest.raises(
        rulemeld.InputError, match=r"no column 'sx' for subgroups\. Did you mean 'sex'"
    ):
        rulemeld.simulate(frame, subgroup="sx")


def test_a_few_rows_without_an_error_leave_macro_f1_in_doubt():
    found = Outcomes(np.array([[6, 0], [0, 5]]), np.array([0, 1]), None).macro_f1()
    assert found == pytest.approx((1, 0.5655, 1), abs=1e-4)  # Wilson's, for 5 of 5
