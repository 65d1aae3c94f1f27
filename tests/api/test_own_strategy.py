import pytest

import rulemeld
from tests.builders import noisy_task, table

ROWS = table(age=[20, 40, 60, 80] * 10, ill=["no", "no", "no", "very much"] * 10)


def simulate(strategy, **settings):
    return rulemeld.simulate(ROWS, strategy=strategy, sites=2, test_fraction=0, **settings)


def test_it_gets_summed_counts_and_its_rules_are_kept(tmp_path):
    def mine(sites):
        assert sites.classes == ("no", "very much")
        clauses = [[], ["age > 30"], ["age > 30", "age <= 50"], ["age > 50", "age <= 30"]]
        assert sites.count(clauses).tolist() == [[30, 10], [20, 10], [10, 0], [0, 0]]
        assert sites.count([]).shape == (0, 2)
        return [(["age <= 70"], "no")]

    run = simulate(mine, out=tmp_path)
    assert run.rules == ["if age <= 70 then no", 'otherwise "very much"']
    assert (run.metrics["strategy"], run.metrics["train"]["accuracy"]) == ("mine", 1)
    assert rulemeld.load(tmp_path).review(["ban rule 1"], data=ROWS).rules == run.rules[1:]
    with pytest.raises(rulemeld.InputError, match="no strategy 'mine'"):
        simulate("mine")


def test_rounds_give_it_the_sites_proposals():
    def proposed(sites):
        return sites.proposed

    run = rulemeld.simulate(noisy_task(400), strategy=proposed, sites=2, rounds=1)
    assert run.metrics["test"]["accuracy"] > 0.8


def test_an_experts_edits_apply(tmp_path):
    edits = tmp_path / "edits.txt"
    edits.write_text("ban if age > 30 then no\npin if age <= 30 then no\n")
    run = simulate(lambda sites: [(["age > 30"], "no")], edits=edits)
    assert run.rules == ["if age <= 30 then no", "otherwise no"]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, r"pairs of \(clause, class\), not None"),
        ([("age > 30", "no")], "A clause is a list"),
        ([(["aeg > 30"], "no")], "In the condition 'aeg > 30': there is no column"),
        ([(["age > 30"], "maybe")], "no class 'maybe'"),
    ],
    ids=["nothing", "bare text", "unknown column", "unknown class"],
)
def test_a_slip_gets_one_clear_message(returned, message):
    with pytest.raises(rulemeld.InputError, match=message):
        simulate(lambda sites: returned)
