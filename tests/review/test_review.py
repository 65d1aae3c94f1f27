import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import rulemeld
from rulemeld.runs.folder import save_run
from rulemeld.server.reviewing import serve_review
from tests.command_line import command
from tests.deployment.sites import NAMES, Link, learn, make_sites, write_table

QUICK = {"label": "ill", "meld": {"steps": 4}}
ONLY_AGE = ["ban column ward", "ban column income", "pin if age > 0 then yes"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A run that was started with relative paths, in a folder that is no longer current."""
    root = tmp_path_factory.mktemp("study")
    files = [write_table(root / f"{name}.csv", seed).name for seed, name in enumerate(NAMES)]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        command("simulate", *files, "--set", "meld.steps=4", "--out", "run")
    return root


@pytest.fixture
def run(made, tmp_path):
    return Path(shutil.copytree(made / "run", tmp_path / "run"))


def edits_file(folder, *lines):
    (folder / "edits.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return folder / "edits.txt"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_review_saves_the_next_version_and_leaves_the_last(run, tmp_path):
    before = contents(run)
    out = command(
        "review", run, "--edits", edits_file(tmp_path, "pin if age > 0 then no # why")
    ).out
    first, second = rulemeld.load(run), rulemeld.load(tmp_path / "run-v2")
    assert contents(run) == before
    assert second.rules == ["if age > 0 then no", *first.rules]
    assert "+ if age > 0 then no" in out
    (review,) = second.history["reviews"]
    assert review["edits"] == ["pin if age > 0 then no # why"]
    assert review["before"]["sites"] == first.metrics["site_tests"]
    assert review["before"]["overall"]["accuracy"] == first.metrics["test"]["accuracy"]
    healthy = sum(first.metrics["test"]["confusion"][0])
    assert second.metrics["test"]["accuracy"] == pytest.approx(
        healthy / first.metrics["test"]["rows"]
    )
    for site in NAMES:
        old, new = (review[when]["sites"][site]["accuracy"] for when in ("before", "after"))
        rows = first.metrics["site_tests"][site]["rows"]
        assert f"{site} {rows} {old:.3f} {new:.3f} {new - old:+.3f}" in " ".join(out.split())

    command("review", tmp_path / "run-v2", "--edits", edits_file(tmp_path, "ban rule 1"))
    third = rulemeld.load(tmp_path / "run-v3")
    assert (third.rules, third.metrics["test"]) == (first.rules, first.metrics["test"])
    assert len(third.history["reviews"]) == 2
    assert third.history["edits"] == ["ban if age > 0 then no"]
    assert "Version 3" in (tmp_path / "run-v3" / "report.html").read_text()


def test_without_test_rows_each_sites_figures_match_its_file(made):
    files = [made / f"{name}.csv" for name in NAMES]
    run = rulemeld.simulate(files, test_fraction=0, **QUICK)
    edited = run.review(
        [
            "ban column age",
            "ban column income",
            "ban if ward is present",
            "otherwise no",
            "pin if ward = north then yes",
        ]
    )
    (review,) = edited.history["reviews"]
    assert review["part"] == "training"
    for name, file in zip(NAMES, files, strict=True):
        table = pd.read_csv(file)
        right = ((table.ward == "north") == (table.ill == "yes")).mean()
        assert review["after"]["sites"][name]["accuracy"] == round(right, 3)
        assert list(edited.predict(file).prediction == "yes") == list(table.ward == "north")


def test_a_typo_or_a_taken_folder_stops_the_review_before_it_saves(run, tmp_path):
    typo = edits_file(tmp_path, "", "ban column wart")
    error = command("review", run, "--edits", typo, code=2).err
    assert error == f"Error: {typo}, line 2: there is no column 'wart'. Did you mean 'ward'?\n"
    good = edits_file(tmp_path, "ban rule 1")
    assert (
        "leaves" in command("review", run, "--edits", good, "--out", run, "--overwrite", code=2).err
    )
    assert (
        "holds no edits" in command("review", run, "--edits", edits_file(tmp_path, "#"), code=2).err
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["edits.txt", "run"]


def test_data_that_moved_or_changed_is_named(tmp_path):
    old, new = write_table(tmp_path / "old.csv", 0), tmp_path / "new.csv"
    rulemeld.simulate(old, sites=2, out=tmp_path / "run", **QUICK)
    review = ["review", tmp_path / "run", "--edits", edits_file(tmp_path, "ban rule 1")]
    old.rename(new)
    assert f"{old}, which is no longer there" in command(*review, code=2).err
    assert "Warning" not in command(*review, "--data", new).err
    assert json.loads((tmp_path / "run-v2" / "settings.json").read_text())["data"] == [str(new)]

    old.write_text(new.read_text().replace("north", "south", 1))
    assert f"The rows in {old} are not those" in command(*review, code=2).err
    assert "not the data that the run was made from" in command(*review, "--data", old).err


def test_a_stored_run_that_was_tested_on_its_training_file_is_reviewed(tmp_path):
    file, run = str(write_table(tmp_path / "all.csv", 0)), tmp_path / "run"
    rulemeld.simulate(file, test_data=write_table(tmp_path / "new.csv", 1), out=run, **QUICK)
    assert "age > 0" in str(rulemeld.load(run).review(ONLY_AGE, test_data=file))


def test_a_dataframe_must_be_given_again(made):
    frame = pd.read_csv(made / "ash.csv")
    run = rulemeld.simulate(frame, sites=2, **QUICK)
    with pytest.raises(rulemeld.InputError, match="did not come from files"):
        run.review(["ban rule 1"])
    assert run.review(["ban rule 1"], data=frame).rules == run.rules[1:]


def test_another_size_can_be_reviewed(run, tmp_path):
    edits = edits_file(tmp_path, "add if income > 999 then no")
    err = command("review", run, "--edits", edits, "--max-literals", 1, "--no-report").err
    assert rulemeld.load(tmp_path / "run-v2").metrics["literals"] == 2
    assert "`income > 999` decides fewer than 5 training rows" in err
    assert not (tmp_path / "run-v2" / "report.html").exists()


def test_advice_on_otherwise_lasts_until_it_is_taken(run):
    only_ill = ["ban if age is present", "ban column ward", "ban column income", "otherwise yes"]
    worse = rulemeld.load(run).review([*only_ill, "pin if age > 60 then yes"])
    assert "The edit `otherwise no` would" in worse.history["warnings"][-1]
    assert "otherwise" not in " ".join(worse.review(["otherwise no"]).history["warnings"])


def test_real_sites_score_a_review_for_the_server_app(tmp_path):
    sites = make_sites(tmp_path)
    save_run(learn(Link(sites)), tmp_path / "run", report=False)
    edits = edits_file(tmp_path, *ONLY_AGE)
    assert "--study" in command("review", tmp_path / "run", "--edits", edits, code=2).err

    write_table(tmp_path / "elm.csv", 3, rows=150)
    config = {"review": str(tmp_path / "run"), "edits": str(edits), "out": str(tmp_path / "v2")}
    serve_review(Link(sites), config | {"max-literals": ""})
    second = rulemeld.load(tmp_path / "v2")
    assert second.rules[0] == "if age > 0 then yes"
    assert second.metrics["test"]["confusion"][1][0] == 0
    assert list(second.history["reviews"][0]["after"]["sites"]) == list(NAMES)
    assert any("The data at elm has changed" in text for text in second.history["warnings"])
    assert rulemeld.load(tmp_path / "run").review(edits, grid=Link(sites)).rules == second.rules
