"""Rules that add points, from the search to every way of using them."""

import re
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.linear_model import LogisticRegression

import rulemeld
from rulemeld.logic.logistic import RIDGE, fit_logistic
from rulemeld.logic.optimism import risks
from rulemeld.logic.scorecard import Scorecard
from tests.builders import on
from tests.command_line import command
from tests.deployment.sites import Link, learn, make_sites

CARD = {"strategy": "scorecard", "meld": {"steps": 6}}


def patients(rows, seed=0):
    """The true card is +2, +1 and -1, in logits of 1.5."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 90, rows).astype(float),
            "ward": rng.choice(["icu", "east", "west"], rows),
            "smoker": rng.integers(0, 2, rows),
            "treated": rng.integers(0, 2, rows),
            "noise": rng.normal(size=rows).round(2),
        }
    )
    frame["age"] = frame.age.mask(rng.random(rows) < 0.05)
    score = 2 * (frame.ward == "icu") + (frame.age > 60) * frame.smoker - frame.treated
    risk = 1 / (1 + np.exp(1 - 1.5 * score))
    return frame.assign(risk=risk, ill=np.where(rng.random(rows) < risk, "yes", "no"))


NEW = patients(400, seed=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("card")
    patients(4000).drop(columns="risk").to_csv(root / "data.csv", index=False)
    rulemeld.simulate(root / "data.csv", sites=3, max_literals=4, out=root / "run", **CARD)
    return root / "run"


@pytest.fixture(scope="module")
def run(folder):
    return rulemeld.load(folder)


def added_up(lines, frame):
    """Apply the printed card with pandas alone."""
    score = 0
    for line in lines[:-1]:
        points, clause = line.split(" if ")
        tests = re.sub(r"(?<== )([a-z]+)", r"'\1'", clause).replace(" = ", " == ")
        score += int(points) * frame.eval(tests)
    cutoff, event = re.fullmatch(r"score >= (-?\d+): (\w+)", lines[-1]).groups()
    return np.where(score >= int(cutoff), event, "no")


def test_the_fit_is_scikit_learns():
    inputs = np.array([[1, 1, 1, 1], [0, 0, 1, 1], [0, 1, 0, 1]])
    events, rows = np.array([2, 5, 9, 20]), np.array([30, 20, 20, 22])
    theirs = LogisticRegression(C=1 / RIDGE, tol=1e-8).fit(
        np.tile(inputs[1:], 2).T, [1] * 4 + [0] * 4, sample_weight=[*events, *(rows - events)]
    )
    expected = [*theirs.intercept_, *theirs.coef_[0]]
    assert fit_logistic(inputs, events, rows).weights == pytest.approx(expected, abs=0.01)


def test_the_risks_slope_is_shrunk_for_the_choice_of_rules():
    # The fitted slope is 1.946, and chi-squared 18.8. One condition is 1.2 degrees of freedom.
    card = Scorecard(((on("a"),),), points=(1,), cutoff=1, event=1)
    risk = 1 / (1 + np.exp(-1.946 * (1 - 1.2 / 18.8) / 2))
    found = risks(card, np.array([[30, 10], [10, 30]]), None)
    assert found == pytest.approx([1 - risk, risk], abs=0.001)


def test_the_true_card_is_found_and_its_risks_hold(run):
    assert len(run.rules) == 4 and re.fullmatch(
        r"\+\d if age > (59|60|61) and smoker = 1", run.rules[1]
    )
    given = run.predict(NEW)
    risk = np.where(given.prediction == "yes", given.probability, 1 - given.probability)
    assert np.abs(risk - NEW.risk).mean() < 0.03
    assert run.metrics["exchanges"] <= 24
    assert [run.at_size(size).metrics["literals"] for size in (1, 2, 4)] == [1, 2, 4]


@pytest.mark.parametrize("size", [1, 4])
def test_the_printed_card_predict_sql_and_the_classifier_agree(run, size):
    run = run.at_size(size)
    given = run.predict(NEW)
    assert list(given.prediction) == list(added_up(run.rules, NEW))
    NEW.to_sql("data", database := sqlite3.connect(":memory:"))
    (duck := duckdb.connect()).register("data", NEW)
    for ask in (lambda text: pd.read_sql(text, database), lambda text: duck.sql(text).df()):
        assert list(ask(run.export("sql")).prediction) == list(given.prediction)
        pd.testing.assert_frame_equal(
            ask(run.export("sql", explain=True)), given, check_dtype=False
        )
    classifier = rulemeld.RuleClassifier.load(run)
    assert list(classifier.predict(NEW)) == list(given.prediction)
    assert list(classifier.rules_.probability[classifier.apply(NEW)]) == list(given.probability)
    assert run.evaluate(NEW)["accuracy"] == (given.prediction == NEW.ill).mean()


def test_a_prediction_names_the_rules_that_fired(run):
    row = pd.DataFrame(
        {"age": [80, None], "ward": ["icu", "icu"], "smoker": [1, 1], "treated": [0, 0]}
    )
    both, one = run.predict(row).rule
    assert re.search(r"age > \d+ and smoker = 1 \(\+\d\)", both) and "age" not in one


def test_every_export_has_the_card(run, folder):
    table = pd.read_csv(pd.io.common.StringIO(run.export("csv")))
    assert [
        f"{p:+.0f} if {rule}" for rule, p in zip(table.rule[:3], table.points, strict=False)
    ] == run.rules[:3]
    assert table.support.dropna().min() >= 5 and table.risk.dropna().is_monotonic_increasing
    assert run.export("latex").count(r"\begin{longtable}") == 2
    sick = run.to_sympy()["yes"]
    values = {"age": 80, "smoker": 1, "treated": 0, "age is missing": False, "ward = icu": True}
    assert sick.subs({sympy.Symbol(name): own for name, own in values.items()})
    assert "score >=" in run.export("text", view="classes")
    page = (folder / "report.html").read_text()
    assert "The scorecard" in page and page.count('<tr id="rule-') == 3
    assert "score    risk  observed" in command("show", folder).out


def test_labels_of_noise_give_an_empty_card(tmp_path):
    for seed in range(3):
        frame = patients(1500, seed).drop(columns="risk")
        frame["ill"] = np.random.default_rng(seed).permutation(frame.ill)
        run = rulemeld.simulate(frame, sites=3, out=tmp_path / str(seed), **CARD)
        assert run.rules == ["score >= 1: yes"] and not run.history["set_aside"]
    assert set(run.predict(NEW).rule) == {"no rule"}
    NEW.to_sql("data", database := sqlite3.connect(":memory:"))
    assert set(pd.read_sql(run.export("sql", explain=True), database).prediction) == {"no"}


def test_costs_move_the_cutoff(run, folder):
    careful = rulemeld.simulate(
        folder.parent / "data.csv", sites=3, max_literals=4, costs={"yes": 8}, **CARD
    )
    assert careful.rules[:-1] == run.rules[:-1]
    recall = [
        own.metrics["test"]["classes"]["yes"]["sensitivity"]["value"] for own in (run, careful)
    ]
    assert recall[1] > recall[0] + 0.1


def test_an_expert_edits_rules_points_and_the_cutoff(run, folder, tmp_path):
    edited = run.review([f"ban {run.rules[0]}", "rewrite rule 2 as +7 if age > 70", "score >= 7"])
    assert edited.rules == ["+7 if age > 70", run.rules[2], "score >= 7: yes"]
    assert list(edited.predict(NEW).prediction) == list(added_up(edited.rules, NEW))
    back = run.review(["ban column ward"]).review(["pin if ward = icu then yes"])
    assert 1.5 <= int(back.rules[0].split()[0]) / int(run.rules[1].split()[0]) <= 2.5
    assert back.metrics["test"]["accuracy"] == pytest.approx(
        run.metrics["test"]["accuracy"], abs=0.02
    )
    with pytest.raises(rulemeld.InputError, match="has no `otherwise`"):
        run.review(["otherwise yes"])
    (edits := tmp_path / "edits.txt").write_text(
        "pin if noise > 0 then no\nban if ward = icu then yes"
    )
    again = rulemeld.simulate(folder.parent / "data.csv", sites=1, edits=edits, **CARD)
    assert "-1 if noise > 0" in again.rules
    assert not [own for own in again.rules if re.search(r"\+.*ward = icu|-\d if ward != icu$", own)]


def test_a_shuffled_site_is_set_aside():
    frame = patients(2500).drop(columns="risk")
    run = rulemeld.simulate(frame, sites=5, noisy_sites=0.2, **CARD)
    assert run.history["set_aside"] == run.history["noisy_sites"]


def test_real_sites_with_secure_sums_give_the_simulations_card(tmp_path):
    sites = make_sites(tmp_path)
    real = learn(Link(sites), network={"secure_sums": True}, leave_site_out=True, **CARD)
    run = rulemeld.simulate([own["data"] for own in sites.values()], **CARD)
    assert real.model.card == run._model.card and real.model.card.rules
    assert real.metrics.site_left_out.spread["auc"].mean > 0.85


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({}, "for two classes, and there are 3. Use meld"),
        ({"epsilon": 1}, "cannot keep to an epsilon"),
    ],
)
def test_what_a_card_cannot_do_is_refused(options, refusal):
    with pytest.raises(rulemeld.InputError, match=refusal):
        rulemeld.simulate("iris", strategy="scorecard", **options)


def test_banned_cuts_do_not_crowd_the_others_out(folder, tmp_path):
    (edits := tmp_path / "edits.txt").write_text(
        "ban if ward = icu\nban if ward != east\nban if ward != west\nban if treated = 1"
    )
    run = rulemeld.simulate(folder.parent / "data.csv", sites=1, edits=edits, **CARD)
    assert "age >" in " ".join(run.rules)


def test_a_sure_rule_stands_alone_and_scores_without_rows_show_no_risk(tmp_path):
    frame = patients(2000).drop(columns=["risk", "age"])
    frame["ill"] = np.where((frame.ward == "icu") & (frame.smoker == 1), "yes", "no")
    frame.to_csv(tmp_path / "data.csv", index=False)
    run = rulemeld.simulate(tmp_path / "data.csv", sites=2, **CARD)
    assert (run.metrics["literals"], run.metrics["test"]["accuracy"]) == (2, 1)
    gapped = run.review(["ban rule 2", "rewrite rule 1 as +2 if smoker = 1", "add +1 if noise > 9"])
    assert [(band.low, band.high) for band in gapped._model.card.bands] == [(0, 0), (2, 2)]


def test_an_experts_cutoff_outlasts_the_next_review(run):
    assert run.review(["score >= 99"]).review(["pin rule 1"]).rules[-1] == "score >= 99: yes"


def test_points_speak_for_the_class_that_is_coded_yes():
    frame = patients(800).drop(columns="risk").assign(ill=lambda own: 1 * (own.ward != "icu"))
    columns = {"ill": {"categories": {"0": "healthy", "1": "sick"}}}
    assert rulemeld.simulate(frame, sites=1, columns=columns, **CARD).rules[-1].endswith(": sick")
