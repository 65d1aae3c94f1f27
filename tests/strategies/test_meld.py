from operator import itemgetter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulemeld
from rulemeld.logic import sampling
from rulemeld.logic.table import Column, Table
from rulemeld.server.exchange import RunningTotal
from tests.builders import noisy_task, table, truth_table

TRUE_RULES = ["if age > 55 and smoker = 1 then sick", "if ward = icu then sick", "otherwise well"]
QUICK = {"steps": 8}


def warned(run, *words):
    return any(all(word in warning for word in words) for warning in run.history["warnings"])


def shuffled(data, seed):
    order = np.random.default_rng(seed).permutation(len(data))
    return Table("", {**data.columns, "state": data.columns["state"].take(order)})


def test_it_finds_planted_rules_within_twenty_exchanges():
    run = rulemeld.simulate(noisy_task(3000))
    assert run.rules == TRUE_RULES
    assert run.metrics["exchanges"] <= 20
    assert not run.history["warnings"]


@settings(max_examples=6)
@given(st.integers(0, 99), st.integers(2, 12), st.floats(0.05, 5))
def test_the_spread_of_the_rows_does_not_change_the_rules(seed, sites, alpha):
    data = noisy_task(400, seed, noise=0.2)
    fixed = {"test_fraction": 0, "seed": seed, "meld": {"steps": 6, "down_weight": False}}
    pooled = rulemeld.simulate(data, sites=1, **fixed)
    spread = rulemeld.simulate(data, sites=sites, partition=f"dirichlet:{alpha}", **fixed)
    points = [
        [(p.literals, p.validation_score) for p in r._record.curve.points] for r in (pooled, spread)
    ]
    assert (spread.rules, points[1]) == (pooled.rules, points[0])


def test_xor_is_found_among_useless_columns():
    rng = np.random.default_rng(0)
    columns = {f"x{number}": rng.integers(0, 2, 600) for number in range(20)}
    run = rulemeld.simulate(table(**columns, y=columns["x3"] ^ columns["x17"]), sites=2)
    assert (run.metrics["literals"], run.metrics["test"]["accuracy"]) == (4, 1)


def test_few_distinct_rows_still_get_a_true_validation_score():
    columns = {name: np.tile(values, 50) for name, values in truth_table("ab").items()}
    run = rulemeld.simulate(table(**columns, y=columns["a"] != columns["b"]), meld=QUICK)
    assert run._record.curve.points[-1].validation_score == run.metrics["test"]["accuracy"] == 1


def test_a_cut_point_in_the_tail_is_found_on_a_sample(monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLED_ROWS", 4000)
    x = np.random.default_rng(0).lognormal(5, 1, 30_000)
    run = rulemeld.simulate(table(x=x, y=x > 1230), sites=2, test_fraction=0, meld=QUICK)
    assert run.rules == ["if x > 1230 then 1", "otherwise 0"]
    assert run._model.rules[0].evidence.support == (x > 1230).sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_large_table_of_few_distinct_rows_is_not_judged_by_a_few_of_them(monkeypatch, seed):
    monkeypatch.setattr(sampling, "_SAMPLED_ROWS", 4000)
    a, b, c, d = np.random.default_rng(0).integers(0, 2, (4, 24_000))
    data = table(a=a, b=b, c=c, d=d, y=a & b | c & d)
    run = rulemeld.simulate(data, sites=1, seed=seed, meld={"steps": 2})
    assert (run.metrics["test"]["accuracy"], warned(run, "leak")) == (1, False)


def test_many_classes_take_no_more_exchanges_and_lose_needless_bounds():
    x = np.random.default_rng(0).integers(0, 60, 1500)
    run = rulemeld.simulate(table(x=x, y=x // 10), sites=3)
    assert run.metrics["test"]["accuracy"] == 1
    assert run.metrics["exchanges"] <= 20
    assert run.metrics["literals"] == 5  # each rule leans on those before it


@pytest.mark.parametrize("data", ["wine", noisy_task(800)], ids=["three classes", "two classes"])
@pytest.mark.parametrize("most", [1, 2])
def test_max_literals_caps_the_size(data, most):
    run = rulemeld.simulate(data, max_literals=most, sites=2, meld=QUICK)
    assert run.metrics["literals"] == most


def test_another_size_can_be_taken_without_running_again(tmp_path):
    test = noisy_task(300, seed=1)
    rulemeld.simulate(
        noisy_task(900), test_data=test, sites=2, meld=QUICK, out=tmp_path, report=False
    )
    small = rulemeld.load(tmp_path).at_size(1)
    assert small.rules == ["if ward = icu then sick", "otherwise well"]
    figures = itemgetter("confusion", "intervals", "auc", "brier")
    assert figures(small.metrics["test"]) == figures(small.evaluate(test))


def test_the_curve_starts_at_the_majority_whichever_class_has_the_rules():
    columns = {name: np.tile(values, 50) > 0 for name, values in truth_table("abcd").items()}
    a, b, c, d = columns.values()
    y = np.where(a & (b | c | d), "rare", "usual").tolist()
    run = rulemeld.simulate(table(**columns, y=y), sites=1, meld=QUICK)
    assert (run.rules[-1], run.at_size(0).rules) == ("otherwise rare", ["otherwise usual"])


def test_objectives_and_costs_move_the_decision():
    # A third of the flagged rows are positive, and hardly any others.
    data = table(flag=[1] * 300 + [0] * 700, y=["p"] * 100 + ["n"] * 895 + ["p"] * 5)

    def rules(**objective):
        return rulemeld.simulate(data, sites=2, meld=QUICK, **objective).rules

    flagged = ["if flag = 1 then p", "otherwise n"]
    assert rules() == rules(costs={"p": 5}) == flagged
    assert rules(objective="accuracy") == rules(costs={"p": 1.2}) == ["otherwise n"]
    assert rules(costs={"p": 1000}) == ["otherwise p"]


def test_shuffled_sites_are_named_even_as_a_majority():
    sites = {f"good-{n}": noisy_task(200, n) for n in range(2)}
    bad = {f"bad-{n}": shuffled(noisy_task(200, 10 + n), n) for n in range(3)}
    run = rulemeld.simulate(sites | bad)
    assert run.history["set_aside"] == list(bad)
    assert all(warned(run, site, "no weight") for site in bad)
    assert run.metrics["literals"] == 3


def test_small_and_one_sided_sites_are_not_punished():
    other = noisy_task(400, 7)
    is_sick = np.array(other.columns["state"].cells()) == "sick"
    sites = {f"large-{n}": noisy_task(500, n) for n in range(2)}
    sites |= {f"tiny-{n}": noisy_task(8, 20 + n) for n in range(6)}
    sites |= {
        "only sick": other.take(is_sick),
        "mostly well": other.take(~is_sick | (np.arange(400) < 6)),
    }
    assert rulemeld.simulate(sites, meld={"steps": 10}).history["set_aside"] == []


def test_evidence_is_given_by_site_and_small_counts_are_hidden():
    sites = {
        "big": table(x=[1] * 40 + [0] * 60, y=["p"] * 36 + ["n"] * 64),
        "small": table(x=[1] * 3 + [0] * 20, y=["p"] * 3 + ["n"] * 20),
    }
    run = rulemeld.simulate(sites, test_fraction=0, meld=QUICK)
    evidence = run._model.rules[0].evidence
    assert (evidence.support, evidence.observed) == (43, round(39 / 43, 4))
    assert evidence.interval[0] < evidence.precision < evidence.observed < evidence.interval[1]
    # The big site's count would give the small one's away.
    assert [own.support for own in evidence.sites.values()] == [None, None]
    assert run.predict(table(x=[1])).probability[0] == evidence.probability
    shown = rulemeld.simulate(sites, test_fraction=0, min_count=3, meld=QUICK)._model.rules[0]
    assert [(own.support, own.precision) for own in shown.evidence.sites.values()] == [
        (40, 0.9),
        (3, 1),
    ]


def test_a_column_that_tells_the_sites_apart_is_suspected():
    def site(seed, sick_share, machine):
        sick = np.random.default_rng(seed).random(200) < sick_share
        return table(machine=[machine] * 200, y=sick)

    run = rulemeld.simulate(
        {"a": site(0, 0.9, 1), "b": site(1, 0.2, 2), "c": site(2, 0.2, 2)},
        meld=QUICK | {"balance_sites": False},
        columns={"machine": {"keep": True}},
    )
    assert warned(run, "machine = 1", "tell the sites apart")
    assert warned(run, "machine = 1", "holds at a only")


def test_a_leak_is_suspected():
    data = noisy_task(600, noise=0.15)
    leak = Column.of_numbers(np.array(data.columns["state"].cells()) == "sick")
    run = rulemeld.simulate(Table("", {"billed": leak, **data.columns}), sites=2, meld=QUICK)
    assert [w for w in run.history["warnings"] if "leak" in w and "'billed'" in w]
    assert sum("leak" in warning for warning in run.history["warnings"]) == 1


def test_rounds_give_the_net_as_well():
    run = rulemeld.simulate(noisy_task(900), rounds=3, sites=3, meld=QUICK)
    assert len(run.history["rounds"]) == 3
    assert run.metrics["test"]["model_accuracy"] > 0.8
    assert run.metrics["test"]["rule_fidelity"] > 0.8


def test_tic_tac_toe_gives_the_eight_lines(real_data):
    lines = ["123", "147", "159", "258", "357", "369", "456", "789"]
    expected = [
        f"if {' and '.join(f'c{cell} = x' for cell in line)} then positive" for line in lines
    ]
    run = rulemeld.simulate(real_data / "tables/tic-tac-toe.data")
    assert run.rules == [*expected, "otherwise negative"]


def test_mushroom_is_all_but_exact(real_data):
    run = rulemeld.simulate(real_data / "tables/agaricus-lepiota.data", label="c1")
    assert run.metrics["test"]["macro_f1"] >= 0.999


def normal_columns(seed, rows):
    rng = np.random.default_rng(seed)
    return {f"x{n}": rng.normal(size=rows).round(2) for n in range(6)}, rng.random(rows)


@pytest.mark.parametrize(("rows", "share"), [(4000, 0.005), (600, 0.4)])
@pytest.mark.parametrize("seed", range(2))
def test_noise_gives_no_rule_and_blames_no_site(rows, share, seed):
    columns, luck = normal_columns(seed, rows)
    run = rulemeld.simulate(table(**columns, y=luck < share), seed=seed, sites=5)
    assert (run.rules, run.history["set_aside"]) == (["otherwise 0"], [])
    assert warned(run, "No rule", "chance")


def test_a_rare_class_gets_its_rule_and_no_site_is_blamed_for_missing_it():
    columns, luck = normal_columns(0, 5000)
    y = (columns["x0"] > 1.4) & (columns["x1"] > 1.4) & (luck < 0.85)
    run = rulemeld.simulate(table(**columns, y=y), sites=40)
    (rule,) = run._model.rules
    assert {(c.column, round(c.value)) for c in rule.when if c.op == ">"} == {("x0", 1), ("x1", 1)}
    assert run.history["set_aside"] == []


def test_the_hospitals_keep_their_weight_with_five_grades(real_data):
    run = rulemeld.simulate(sorted(real_data.glob("heart/processed.*.data")), meld=QUICK)
    assert (len(run.history["site_rows"]), run.history["set_aside"]) == (4, [])
    assert all(rule.evidence.support for rule in run._model.rules)


def test_many_classes_beat_a_tree_with_few_literals(real_data):
    metrics = rulemeld.simulate(real_data / "tables/segment.csv", sites=2).metrics
    assert metrics["test"]["macro_f1"] > 0.92
    assert (metrics["literals"] <= 22, metrics["exchanges"] <= 24) == (True, True)


def species(classes, flips):
    rng = np.random.default_rng(0)
    y = np.arange(classes * 40) % classes
    cells = (rng.random((classes, 40)) < 0.5)[y] ^ (rng.random((len(y), 40)) < flips)
    return table(**{f"c{n}": column * 1 for n, column in enumerate(cells.T)}, y=y)


def test_classes_beyond_one_table_are_split_into_blocks():
    run = rulemeld.simulate(species(12, 0), sites=2, meld=QUICK)
    assert (len(run.rules), run.metrics["test"]["accuracy"]) == (12, 1)
    short = rulemeld.simulate(species(12, 0), sites=2, meld=QUICK, max_literals=9)
    assert 7 <= short.metrics["literals"] <= 9
    assert short.metrics["test"]["accuracy"] > 0.3


def test_pins_that_differ_only_in_their_class_both_stay_with_blocks(tmp_path):
    pins = [f"if c0 = 1 and c1 = 1 then {label}" for label in (3, 4)]
    (edits := tmp_path / "edits.txt").write_text("\n".join(f"pin {rule}" for rule in pins))
    run = rulemeld.simulate(species(12, 0), sites=1, edits=edits, meld={"steps": 3})
    assert run.rules[:2] == pins
    assert len(run.rules) > 6


def test_a_shuffled_site_is_named_among_many_classes():
    run = rulemeld.simulate(species(20, 0.03), sites=4, noisy_sites=0.25, meld=QUICK)
    assert run.history["set_aside"] == run.history["noisy_sites"] == ["site-1"]


def test_very_many_classes_get_backups_on_other_columns():
    run = rulemeld.simulate(species(42, 0.03), sites=1, meld=QUICK)
    columns = {}
    for rule in run._model.rules:
        columns.setdefault(rule.then, []).append({c.column for c in rule.when})
    assert sum(own[0].isdisjoint(own[-1]) for own in columns.values()) > 28
    assert run.metrics["test"]["accuracy"] > 0.88


def test_a_small_study_is_asked_small_questions(monkeypatch):
    counts, add = [], RunningTotal.add
    monkeypatch.setattr(RunningTotal, "add", lambda s, n: (counts.append(n.size), add(s, n)))
    columns, luck = normal_columns(0, 100)
    rulemeld.simulate(table(**columns, y=columns["x0"] + luck > 0.5), sites=1)
    assert sum(counts) < 150_000


@pytest.mark.parametrize("steps", range(2, 9))
def test_short_searches_survive_a_bad_site(steps):
    sites = {"a": noisy_task(200), "b": noisy_task(200, 1), "bad": shuffled(noisy_task(200, 2), 0)}
    run = rulemeld.simulate(sites, meld={"steps": steps})
    assert run.history["set_aside"] == (["bad"] if steps > 4 else [])
