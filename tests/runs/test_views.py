"""A run as LR-XFL's Tables 3 to 7, and as VisionLogic's Figures 5 to 8."""

import csv
import io
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

import rulemeld
from rulemeld.learners.visionlogic.rank_score import valid_predicates
from rulemeld.logic.formulas import Condition
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.protocol.figures import Metrics
from rulemeld.protocol.training import Round, SiteRound, SiteRule
from rulemeld.runs import views
from rulemeld.runs.folder import load_run
from rulemeld.runs.measurement import LocalMeasurement, Measurement
from rulemeld.runs.views.view import View
from tests.builders import flags, labelled, on
from tests.command_line import command
from tests.deployment.sites import Link, learn, make_sites

V1 = Path(__file__).parents[1] / "formats" / "v1"
CLASSES = np.array(["=1+1", "[b] 5%_&", "größe"])


def patients(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(0, 2, (rows, 4)), columns=list("abcd"))
    label = np.where(table.a & table.b, 0, np.where(table.c, 1, 2))
    return table.assign(
        y=CLASSES[np.where(rng.random(rows) < 0.1, rng.integers(0, 3, rows), label)]
    )


TEST = patients(80, seed=1)


def simulate(strategy, **given):
    settings = {"test_data": TEST, "sites": 4, "rounds": 1, "report": False, "label": "y"}
    settings |= {"meld": {"steps": 2}}
    return rulemeld.simulate(patients(400, seed=0), strategy=strategy, **settings | given)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("views") / "run"
    simulate("lr-xfl", rounds=2, out=out)
    return out


def holds(text):
    return TEST.eval(text.replace(" = ", " == ")).to_numpy()


def firing(lines):
    """Where each class's rule fires, from the texts alone. Numbered ones form one list."""
    texts = lines.set_index("class").rule.dropna().to_dict()
    if not (last := [name for name, rule in texts.items() if rule.endswith("otherwise")]):
        return {name: holds(rule) for name, rule in texts.items()}
    found = [(int(n), c, k) for k in texts for n, c in re.findall(r"\((\d+): (.*?)\)", texts[k])]
    decided = np.full(len(TEST), last[0], object)
    for _, clause, name in sorted(found, reverse=True):
        decided[holds(clause)] = name
    return {name: decided == name for name in texts}


def check_figures(lines):
    by_class = lines.set_index("class")
    for name, fires in firing(lines).items():
        truth, line = TEST.y == name, by_class.loc[name]
        assert line.accuracy == pytest.approx(accuracy_score(truth, fires))
        assert line.f1 == pytest.approx(f1_score(truth, fires))
        assert line.accuracy_baseline == pytest.approx(1 - truth.mean())


@pytest.mark.parametrize("strategy", ["lr-xfl", "ddt", "meld"])
def test_every_printed_rule_has_its_printed_figures(strategy, folder):
    run = rulemeld.load(folder) if strategy == "lr-xfl" else simulate(strategy)
    classes, sites = run.view("classes"), run.view("sites")
    assert (classes.rule.count(), len(sites)) == (3, 15)
    assert sites.rule.count() > 9
    for lines in [classes, *(own for _, own in sites.groupby("site"))]:
        check_figures(lines)
    if strategy == "ddt":
        (weights,) = (played["weights"] for played in run.history["rounds"])
        assert set(sites.site[sites.selected.eq(True)]) == {max(weights, key=weights.get)}
    else:
        assert classes.fidelity.mean() == pytest.approx(run.metrics["test"]["rule_fidelity"])
    if strategy == "meld":
        smaller = run.at_size(1).view("classes")
        check_figures(smaller)
        assert smaller.accuracy.sum() < classes.accuracy.sum()


def test_of_over_a_hundred_trees_only_the_chosen_one_is_scored():
    settings = {"strategy": "ddt", "sites": 101, "report": False, "label": "y"}
    sites = rulemeld.simulate(patients(3000, seed=0), **settings).view("sites")
    own = sites[(sites.site != "(global)") & sites.rule.notna()]
    assert own.site.nunique() == 101
    assert own.accuracy.notna().tolist() == own.selected.eq(True).tolist()


def test_fidelity_is_against_the_net_and_accuracy_against_the_labels():
    rows = labelled({"a": [1, 1, 1, 0, 0], "b": [0, 0, 1, 1, 0]}, [1, 1, 0, 0, 0])
    rules = RuleList((Rule((on("a"),), 1), Rule((on("b"),), 0)), 0)
    measurement = Measurement(rules, ("no", "yes"), "test", class_formulas=True, weights={})
    totals = (q.count(rows, lambda *_: np.array([1, 1, 1, 1, 0])) for q in measurement.queries())
    record = load_run(V1 / "lr-xfl")
    metrics = record.metrics.model_copy(update={"test": measurement.read(totals).metrics})
    no, yes = views.view_of(replace(record, metrics=metrics), "classes").lines
    assert no[:-1] == ("no", 3, 0.8, 0.4, 0.8, 0.4, 0.8)
    assert yes[:-1] == ("yes", 2, 0.8, 0.6, 0.8, 0.8, 0.2)


def test_the_sites_rules_are_those_of_the_kept_round(folder):
    run = rulemeld.load(folder)
    (kept,) = (played for played in run.history["rounds"] if played["kept"])
    lines = run.view("sites")
    for name, choice in kept["classes"].items():
        chosen = lines[(lines["class"] == name) & lines.selected.eq(True)]
        senders = {(site, rule) for rule, sites in choice["selected"].items() for site in sites}
        assert set(zip(chosen.site, chosen.rule, strict=True)) == senders
    assert lines.rule[lines.selected.eq(False)].count()


def test_a_remark_says_why_a_site_has_no_rule(folder):
    record = load_run(folder)
    weights = dict.fromkeys(["site-1", "site-2", "site-3"], 1)
    kept = Round(number=1, weights=weights, failed_gate=("site-2",), kept=True)
    rounds = kept, Round(number=2, weights={})
    record = record.with_history(rounds=rounds, local_rules={}, noisy_sites=("site-2",))
    assert [line[-2] for line in views.view_of(record, "sites", "GRÖSSE").lines[1:]] == [
        *("sent no rule", "failed the gate, noisy", "sent no rule", "not in this round")
    ]


def test_a_review_scores_the_classes_again_and_keeps_the_sites_rules(folder):
    run = rulemeld.load(folder)
    reviewed = run.review(["add if d = 1 then größe"], data=patients(400, 0), test_data=TEST)
    check_figures(reviewed.view("classes"))
    before, after = run.view("sites"), reviewed.view("sites")
    assert after[after.site != "(global)"].equals(before[before.site != "(global)"])
    assert "d = 1" in after.rule[after.remark == "after review"].iloc[-1]


def test_real_sites_score_each_others_rules(tmp_path):
    link = Link(make_sites(tmp_path, ["ash", "birch", "cedar"], "site-evidence = false"))
    record = learn(link, strategy="lr-xfl", rounds=1)
    sent = [own for rules in record.history.local_rules.values() for own in rules.values()]
    assert len(sent) > 3
    assert all(own.accuracy > 0.5 for own in sent)


def test_a_rule_on_a_channel_that_is_gone_is_listed_without_figures():
    rules = {"yes": SiteRule(rule="gone >= 1", selected=True, connector="or")}
    played = Round(number=1, weights={}, sites={"ash": SiteRound(rows=9, loss=None, rules=rules)})
    local = LocalMeasurement(played, {}, flags("a"))
    assert local.queries() == []
    assert local.read(iter([]), Metrics(rows=5))["ash"]["yes"].accuracy is None


def test_without_test_rows_the_training_rows_are_scored_and_it_says_so(caplog):
    run = simulate("lr-xfl", test_data=None, test_fraction=0)
    assert run.view("classes").rows.sum() == 400
    assert "no test rows" in caplog.text
    assert "on 400 training rows" in run.export("text", view="sites")


def test_names_stay_text_in_a_spreadsheet(folder):
    text = command("export", folder, "--to", "csv", "--view", "classes").out
    assert text == rulemeld.load(folder).export("csv", view="classes")
    names = [line[0] for line in csv.reader(io.StringIO(text))]
    assert sorted(names) == ["'=1+1", "[b] 5%_&", "größe", "\ufeffclass"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(folder, tmp_path):
    wanted = [(folder, "classes"), (folder, "sites"), (V1 / "images", "predicates")]
    tables = "".join(command("export", r, "--to", "latex", "--view", v).out for r, v in wanted)
    assert all(part in tables for part in (r"a $=$ 1 $\land$ b $=$ 1", r"\textbf{", r"$\geq$ 0.14"))
    tables += View("", ("class", "rule"), [("178.Swainson_Warbler", "a = 1")]).latex()
    tables = tables.replace(r"\rlap{", r"\rlap{\typeout{A rule has \the\linewidth}")
    page = f"\\documentclass{{article}}\\usepackage{{longtable}}\\begin{{document}}\n{tables}"
    (tmp_path / "page.tex").write_text(page + "\\end{document}", encoding="utf-8")
    arguments = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert set(re.findall(r"A rule has (\S+)", done.stdout)) == {"345.0pt"}  # the page's width


def words(*arguments):
    return " ".join(command("show", *arguments).out.split())


def test_a_run_of_the_first_release_gives_what_it_stored():
    listed = words(V1 / "meld-v2", "--view", "classes")
    assert "yes 31 0.967 0.483 0.967 - - (2: age > 60) or (3: ward = north)" in listed
    assert "has no rounds" in words(V1 / "meld", "--view", "sites")
    sites = words(V1 / "lr-xfl", "--view", "sites", "--class", "yes")
    assert "site-2 no - 0.483 - not stored - yes site-3 yes - 0.483 - - age = 70" in sites
    warned = command("export", V1 / "lr-xfl", "--to", "csv", "--view", "classes").err
    assert "stored no figures by class" in warned
    assert "thresholds of all 20 predicates" in words(V1 / "images", "--view", "thresholds")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show meld --view site", "Did you mean 'sites'"),
        ("show meld --class yes", "--class needs --view classes"),
        ("show images --view thresholds --class red", "--class needs --view classes"),
        ("show meld --view sites --class yess", "no class 'yess'. Did you mean 'yes'"),
        ("show meld --view thresholds", "Only --learner visionlogic"),
        ("show meld/model.json --view classes", "needs the whole run folder"),
        ("export meld --to svg --view classes", "Only --view thresholds has a picture"),
        ("export images --to svg", "needs --view"),
        ("export meld --to sql --view classes", "cannot be exported to 'sql'"),
        ("export meld --to csv --view classes --table t", "Leave them out"),
    ],
)
def test_wrong_flags(line, message, monkeypatch):
    monkeypatch.chdir(V1)
    assert message in command(*line.split(), code=2).err


def with_thresholds(thresholds, valid):
    record = load_run(V1 / "images")
    concepts = tuple(Condition("ch1", ">=" if t > 0 else "<=", t) for t in thresholds)
    vocabulary = replace(record.model.vocabulary, concepts=concepts)
    model = record.model.model_copy(update={"vocabulary": vocabulary})
    return replace(record, model=model, arrays={"valid": np.array(valid)})


def test_the_histogram_counts_valid_thresholds_by_branch():
    record = with_thresholds([-0.6, -0.55, 0.3, 0.39, 0.7, 9.0], [True] * 5 + [False])
    view = views.view_of(record, "thresholds")
    assert view.title == "test_resnet: thresholds of the 5 valid of 6 predicates"
    filled = [line for line in view.lines if any(line[2:])]
    assert filled == [(-0.6, -0.5, 0, 2), (0.3, 0.4, 2, 0), (0.7, 0.8, 1, 0)]
    assert views.view_of(record, "predicates").lines[-1] == (
        "ch1 >= 9",
        "ch1",
        "at_least",
        9,
        False,
    )
    heights = {"0072b2": [], "d55e00": []}
    for path in ElementTree.fromstring(views.write(view, "svg")).findall(".//{*}path[@clip-path]"):
        ys = [float(y) for y in re.findall(r"[ML] \S+ (\S+)", path.get("d"))]
        if (colour := path.get("style")[7:13]) in heights and np.ptp(ys):
            heights[colour].append(np.ptp(ys))
    drawn = np.array(heights["d55e00"] + heights["0072b2"])
    assert drawn / drawn.min() == pytest.approx([2, 2, 1], rel=1e-3)


def test_no_valid_predicate_gives_an_empty_histogram():
    assert views.view_of(with_thresholds([2.0], [False]), "thresholds").lines == [(0, 0.1, 0, 0)]


def test_a_predicate_is_valid_if_it_takes_both_values():
    assert valid_predicates(np.array([4, 4, 5, 0, 0, 0, 0, 1, 4])).tolist() == [False, True, False]
    assert valid_predicates(np.array([4, 4, 6, 0, 0, 0, 0, 1, 4])) is None


def test_names_that_are_given_later_reach_the_sites_rules(tmp_path):
    run = shutil.copytree(V1 / "images", tmp_path / "run")
    history = json.loads((run / "history.json").read_text())
    history["rounds"] = [{"number": 1, "weights": {"site-1": 1}}]
    history["local_rules"] = {
        "site-1": {"red": {"rule": "ch49 >= 1 and ch4 < 2", "selected": True}}
    }
    (run / "history.json").write_text(json.dumps(history))
    command("ground", run, "--names", run / "gallery/names.toml")
    assert "square >= 1 and ch4 < 2" in words(run, "--view", "sites")
