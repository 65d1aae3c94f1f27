"""The files in v1/ were written by the first release, from invented data. Never make them again.

`ill` is `age > 60 or ward = north`. The samples' private keys and pictures were not kept.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import create_model

import rulemeld
from rulemeld.clients.audit_log import AuditLog
from rulemeld.clients.explanation import PROBE_COLUMNS
from rulemeld.clients.image_run import ImageRun
from rulemeld.errors import InputError
from rulemeld.protocol import codec
from rulemeld.protocol.columns import Describe
from rulemeld.server.checkpoint import Checkpoint
from rulemeld.server.exchange import Request
from rulemeld.settings.loading import load_settings
from rulemeld.settings.run import Settings
from rulemeld.simulations.sweeps.jobs import Job
from rulemeld.storage import read_stored
from rulemeld.vision.grounding.findings import GroundingMetrics, from_record, to_record
from tests.command_line import command
from tests.deployment.sites import Link, learn

RULES = ["if age > 60 then yes", "if ward = north then yes", "otherwise no"]
PINNED = 'if "Daily dose" is missing and ward = east then no'


@pytest.mark.parametrize(
    ("run", "predictions"),
    [
        ("meld", ["yes", "yes", "no", "yes"]),
        ("meld/model.json", ["yes", "yes", "no", "yes"]),
        ("lr-xfl", ["yes", "yes", "no", "yes"]),
        ("meld-v2", ["yes", "yes", "no", "no"]),  # only if -9 still means missing
    ],
)
def test_a_run_predicts(run, predictions):
    lines = command("predict", run, "new.csv").out.splitlines()
    assert [line.split(",")[0] for line in lines] == ["prediction", *predictions]


@pytest.mark.parametrize("run", ["meld", "meld-v2", "lr-xfl", "images"])
def test_a_run_is_shown_exported_and_saved_with_its_report(run):
    opened = rulemeld.load(run)
    assert opened.rules == Path(run, "rules.txt").read_text().splitlines()
    assert opened.rules[0] in command("show", run).out
    assert len(opened.export("csv").splitlines()) == 1 + len(opened.rules)
    opened.save("again")
    assert Path("again/report.html").is_file()
    again = rulemeld.load("again")
    assert (str(again), again.history) == (str(opened), opened.history | {"format_version": 2})


def test_figures_history_and_curve():
    run = rulemeld.load("meld")
    assert run.rules == RULES
    assert (run.metrics["sites"], run.metrics["test"]["rows"]) == (3, 60)
    assert run.history["site_rows"] == {"site-1": 60, "site-2": 60, "site-3": 60}
    assert run.at_size(1).rules == ["if age <= 60 then no", "otherwise yes"]
    (review,) = rulemeld.load("meld-v2").history["reviews"]
    assert (review["rules_before"], review["rules_after"]) == (RULES, [PINNED, *RULES])


def test_a_net_is_evaluated_from_its_weights():
    figures = rulemeld.load("lr-xfl").evaluate("clinic.csv")
    assert (figures["rows"], figures["accuracy"], figures["model_accuracy"]) == (240, 1, 1)


@pytest.mark.parametrize("edits", ["edits.txt", "meld-v2/standing-edits.txt"])
def test_a_run_is_reviewed_with_a_word_on_its_lost_test_rows(edits):
    reviewed = rulemeld.load("meld").review(edits)
    assert reviewed.rules == [PINNED, *RULES]
    assert "include rows that the rules were learned from" in " ".join(reviewed.history["warnings"])
    assert reviewed.history["reviews"][-1]["part"] == "mixed"
    assert reviewed.review(["ban rule 1"]).metrics["test"]["accuracy"] == 1


@pytest.mark.parametrize("config", ["settings.toml", "meld/settings.json", "lr-xfl/settings.json"])
def test_settings_start_a_new_run(config):
    command("simulate", "clinic.csv", "--config", config, "--no-report", "--out", "new")
    settings = load_settings("new/settings.json")
    assert (settings.sites, settings.test_fraction, settings.meld.steps) == (3, 0.25, 4)
    assert settings.columns["dose"].missing == ("-9",)


def test_a_setting_that_is_added_later_takes_its_default():
    later = create_model("Later", __base__=Settings, patience=(int, 7))
    settings = read_stored(Path("meld/settings.json"), later, 1)
    assert (settings.label, settings.patience) == ("ill", 7)


def test_an_image_run_takes_names():
    assert rulemeld.load("images").rules == ["if ch11 >= 0.14 then red", "otherwise blue"]
    command("ground", "images", "--names", "images/gallery/names.toml")
    run = ImageRun.open("images")
    assert run.model.vocabulary.by_name["ch49"].display_name == "square"
    only_ch11 = np.eye(run.details.channels)[[11]]
    assert run.score.predict(run.score.predicates.active(only_ch11)).tolist() == [1]


def test_what_is_only_written_keeps_its_keys():
    regions = json.loads(Path("images/gallery/regions.json").read_text())
    assert len(regions["findings"]) == 6
    for entry in regions["findings"]:
        written = json.loads(json.dumps(to_record(from_record(entry))))
        assert all(
            written[key] == entry[key] for key in ("activation", "search_passes", "evidence")
        )
    summary = json.loads(Path("images/gallery/summary.json").read_text())
    assert summary["total"].keys() <= GroundingMetrics.of([]).counts().keys()
    header = Path("images/probes.csv").read_text().splitlines()[0]
    assert PROBE_COLUMNS.startswith(header)


def test_a_study_knows_its_site_and_invites_another():
    status = command("study", "status", "study").out
    assert status.startswith("The server is not running at localhost:9443.\nash: not connected")
    joining = "--invitation", "study/invitation.toml", "--data", "clinic.csv"
    created = command("site", "create", "elm", *joining).out
    command("study", "admit", "study", "elm/elm.pub")
    assert command("study", "invite", "study").out.split("fingerprint ")[1] in created


def test_a_site_checks_its_data_and_knows_what_has_left():
    assert "fits the study" in command("site", "check", "ash").out
    log = " ".join(command("site", "log", "ash").out.split())
    assert (
        "1 2 in the open, exact Its numbers of rows, and the names of its columns and "
        "classes 1 4014 in the open, exact Histograms" in log
    )
    assert "3 questions answered, of a budget of 500" in log
    *_, last = AuditLog(Path("ash")).entries()
    with np.load(Path("ash", last.items[0].arrays)) as sent:
        assert sent["counts"].size == 4014


def test_a_site_is_told_that_its_budget_is_used_up():
    Path("ash/policy.toml").write_text("max-questions = 3")
    assert "The budget of 3 questions is used up." in command("site", "check", "ash").err


def test_a_checkpoint_gives_its_answers_back():
    checkpoint = Checkpoint(Settings(out="study/run", resume=True))
    first, second = (
        json.loads(path.read_bytes()[32:].partition(b"\n")[0])["request"][:64]
        for path in sorted(Path("study/run/checkpoint").iterdir())
    )
    (described,) = checkpoint.replay(first, Request(each=[Describe()])).each
    assert described["ash"].table.rows == 192
    assert [total.size for total in checkpoint.replay(second, Request()).totals] == [4014, 8193]


def test_a_checkpoint_that_no_longer_fits_names_its_release_and_is_kept(monkeypatch):
    monkeypatch.setattr(codec, "release", lambda: "9.0")
    link = Link({"ash": {"name": "ash", "data": "clinic.csv"}})
    with pytest.raises(InputError, match=r"was made with rulemeld 0\.1\.0, so the run cannot be"):
        learn(link, out="study/run", resume=True, seed=1)
    assert len(list(Path("study/run/checkpoint").iterdir())) == 2


def test_a_sweeps_cells_open_and_give_their_tables_again(monkeypatch):
    (code,) = {json.loads(file.read_text())["code"] for file in Path("sweep/cells").iterdir()}
    monkeypatch.setattr(Job, "code", code)  # else they would be stale, and run again

    def tables():
        return [pd.read_csv(f"sweep/{name}.csv") for name in ("results", "means", "differences")]

    stored = tables()
    assert "4 of 4 cells were finished" in command("sweep", "sweep.toml", "--out", "sweep").err
    for before, now in zip(stored, tables(), strict=True):
        pd.testing.assert_frame_equal(now[before.columns], before)
