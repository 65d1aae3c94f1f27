import pytest

import rulemeld
from rulemeld.logic.formulas import entails
from rulemeld.logic.grammar import parse_formula
from rulemeld.strategies import STRATEGIES
from tests.command_line import command
from tests.deployment.sites import Link, learn, make_sites, write_table

QUICK = {"label": "ill", "sites": 3, "rounds": 1, "meld": {"steps": 4}}


@pytest.fixture
def simulate(tmp_path):
    data = write_table(tmp_path / "ill.csv", 0, rows=400)

    def with_edits(*lines, **settings):
        (tmp_path / "edits.txt").write_text("\n".join(lines))
        return rulemeld.simulate(data, edits=tmp_path / "edits.txt", **QUICK | settings)

    return with_edits


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_keeps_pins_and_bans(simulate, strategy):
    edits = ["pin if income > 57.5 then no", "ban if age > 50 then yes", "ban column ward"]
    run = simulate(*edits, "ban if ward = north", strategy=strategy)
    model = run._model
    assert "-1 if income > 57.5" in run.rules or run.rules[0] == "if income > 57.5 then no"
    assert list(model.vocabulary.by_name) == ["age", "income"]
    (banned,), yes = parse_formula("age > 50", model.vocabulary), model.classes.index("yes")
    assert not [own for own in model.form.rules if own.label == yes and entails(own.clause, banned)]
    assert run.history["edits"] == edits


@pytest.mark.parametrize("strategy", ["lr-xfl", "ddt"])
def test_an_added_rule_is_kept_only_if_it_helps(simulate, strategy):
    good, bad = "if ward = north then yes", "if age > 61 then no"
    edits = f"add {good}", f"add {bad}", "ban if ward is present"
    run = simulate(*edits, strategy=strategy, validation_fraction=0, ddt={"max_depth": 1})
    assert good in run.rules
    assert bad not in run.rules
    assert f"The added rule `{bad}` was tried and not kept" in " ".join(run.history["warnings"])


def test_banning_a_column_trains_the_net_of_a_table_without_it(simulate, tmp_path):
    columns = {"ward": {"display_name": "Ward name"}}
    banned = simulate("ban column ward name", strategy="lr-xfl", columns=columns)
    expected = rulemeld.simulate(tmp_path / "ill.csv", drop="ward", strategy="lr-xfl", **QUICK)
    assert (banned._record.weights["weight"] == expected._record.weights["weight"]).all()
    assert banned.rules == expected.rules
    assert banned.history["edits"] == ["ban column ward"]
    assert banned.review(["ban column ward", "ban rule 1"]).rules == banned.rules[1:]


def test_no_question_to_a_site_names_a_banned_column(tmp_path):
    class Listening(Link):
        def push_messages(self, messages):
            asked.extend(repr(m.content.config_records) for m in messages)
            return super().push_messages(messages)

    asked = []
    (tmp_path / "edits.txt").write_text("ban column income")
    learn(Listening(make_sites(tmp_path)), edits=tmp_path / "edits.txt")
    assert any("ward" in query for query in asked)
    assert not any("income" in query for query in asked)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ban column incom", "line 2: there is no column 'incom'. Did you mean 'income'?"),
        ("ban column ill", "line 2: 'ill' is the label"),
        ("pin if ward = north then yes", "line 2: the column 'ward' is banned"),
        ("pin if agee > 1 then yes", "line 2: there is no column 'agee'. Did you mean 'age'?"),
    ],
)
def test_a_mistake_stops_the_run_and_leaves_no_folder(simulate, tmp_path, line, message):
    with pytest.raises(rulemeld.InputError) as error:
        simulate("ban column ward", line, out=tmp_path / "run")
    assert message in str(error.value)
    assert not (tmp_path / "run").exists()


def test_a_review_hands_its_edits_to_the_next_run(simulate, tmp_path):
    first = simulate("ban column income")
    first.review(["rewrite rule 1 as if age > 77 then yes"]).save(tmp_path / "v2")
    standing = tmp_path / "v2" / "standing-edits.txt"
    options = "--set", "meld.steps=4", "--edits", standing, "--out", tmp_path / "next"
    command("simulate", tmp_path / "ill.csv", *options)
    following = rulemeld.load(tmp_path / "next")
    assert following.rules[0] == "if age > 77 then yes"
    assert first.rules[0] not in following.rules
    assert "income" not in following._model.vocabulary.by_name
