"""Three hospitals as real nodes learn rules, and a fourth that joins later validates them."""

import shutil

import pytest

import rulemeld
from tests.deployment.deployed import deployment


def test_the_fourth_hospital_validates_on_all_its_rows_and_a_review_leaves_it_out(
    tmp_path, real_data
):
    if not shutil.which("haproxy"):
        pytest.skip("HAProxy is not installed")
    files = {name: real_data / f"heart/{name}.csv" for name in ("cleveland", "hungarian", "va")}
    fourth, folder = real_data / "heart/switzerland.csv", tmp_path / "study" / "run"
    with deployment(tmp_path, files, label="disease", meld={"steps": 4}) as deployed:
        learning = deployed.start("study", "run", "study")
        site = deployed.new_site("switzerland", fourth)
        assert learning.wait() == 0, learning.output
        learned = rulemeld.load(folder)
        deployed.study.admit([site.public_key])
        deployed.start("site", "run", site.folder)
        (tmp_path / "edits.txt").write_text("ban rule 1")
        for line in ("validate study/run --no-check", "review study/run --edits edits.txt"):
            started = deployed.start(*line.split())
            assert started.wait() == 0, started.output
    run, reviewed = rulemeld.load(folder), rulemeld.load(tmp_path / "study" / "run-v2")
    (found,) = run.metrics["validations"]
    expected = run.evaluate(fourth, check=False)
    assert (found["sites"], found["simulated"], found["metrics"]["rows"]) == (
        ["switzerland"],
        False,
        123,
    )
    assert found["metrics"]["classes"]["yes"]["ppv"] == expected["classes"]["yes"]["ppv"]
    assert (run.rules, run.history) == (learned.rules, learned.history)
    assert (
        list(reviewed.history["site_rows"]) == list(reviewed.metrics["site_tests"]) == list(files)
    )
    assert "External validation" in (folder / "report.html").read_text()
