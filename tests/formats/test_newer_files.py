"""A newer file is refused for its version, whatever else it holds."""

import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from rulemeld.data.edits_file import read_edits
from rulemeld.deployment.site import SiteFolder
from rulemeld.errors import InputError, RunError
from tests.command_line import command
from tests.deployment.sites import Link, learn

JSON = b'{"novelty": 1, "format_version": 9}\n'
TOML = b"novelty = 1\nformat-version = 9\n"
REFUSAL = r"has format version 9, and this rulemeld reads up to \d\. Upgrade rulemeld\."
NEWER = {
    ".json": JSON,
    ".jsonl": JSON,
    ".toml": TOML,
    ".txt": TOML,
    ".exchange": bytes(32) + JSON,
    ".safetensors": save({"novelty": np.zeros(1)}, {"format_version": "9"}),
}


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("meld/model.json", "predict meld/model.json new.csv"),
        ("meld/model.json", "show meld"),
        ("meld/metrics.json", "show meld"),
        ("meld/history.json", "show meld"),
        ("meld/curve.json", "show meld"),
        ("meld/settings.json", "show meld"),
        ("meld/settings.json", "simulate --config meld/settings.json"),
        ("lr-xfl/weights.safetensors", "evaluate lr-xfl clinic.csv"),
        ("study/run/checkpoint/00001.exchange", "simulate clinic.csv --out study/run --resume"),
        ("settings.toml", "simulate --config settings.toml"),
        ("edits.txt", "review meld --edits edits.txt"),
        ("edits.txt", "simulate clinic.csv --edits edits.txt"),
        ("images/gallery/names.toml", "ground images --names images/gallery/names.toml"),
        ("images/gallery/names.toml", "ground images squares"),
        ("sweep.toml", "sweep sweep.toml --out sweep"),
        ("study/study.toml", "study status study"),
        ("study/settings.toml", "study invite study"),
        ("study/invitation.toml", "site create elm --invitation study/invitation.toml --data ash"),
        ("ash/invitation.toml", "site check ash"),
        ("ash/site.toml", "site check ash"),
        ("ash/policy.toml", "site check ash"),
        ("ash/sent.jsonl", "site check ash"),
        ("ash/sent.jsonl", "site log ash"),
    ],
)
def test_a_command_refuses_it_and_changes_nothing(file, line):
    Path(file).write_bytes(NEWER[Path(file).suffix])
    before = contents()
    assert re.search(f"{file} {REFUSAL}$", command(*line.split(), code=2).err)
    assert contents() == before


@pytest.mark.parametrize("file", ["policy.toml", "invitation.toml", "sent.jsonl"])
def test_a_running_site_stops_answering(file):
    link = Link({"ash": SiteFolder(Path("ash")).node_config})
    Path("ash", file).write_bytes(NEWER[Path(file).suffix])
    with pytest.raises((InputError, RunError), match="its setup does not fit the run"):
        learn(link)
    assert re.search(REFUSAL, Path("ash/sent.jsonl").read_text().splitlines()[-1])


@pytest.mark.parametrize("version", ["0", "1.5", '"1"', "true"])
def test_a_version_is_a_whole_number(version):
    Path("settings.toml").write_text(f"format-version = {version}")
    assert (
        "should be a whole number" in command("simulate", "--config", "settings.toml", code=2).err
    )


def test_the_version_line_of_edits_is_optional_and_keeps_the_line_numbers():
    assert [line.number for line in read_edits(["ban rule 1"]).lines] == [1]
    Path("edits.txt").write_bytes(b"# Ours\r\n Format-version: 1  # first\r\nban rule 1\r\n")
    assert [line.number for line in read_edits("edits.txt").lines] == [3]


def test_a_spoiled_line_of_the_ledger_does_not_hand_its_questions_back():
    audit_log = Path("ash/sent.jsonl")
    audit_log.write_text(audit_log.read_text().replace('"items"', '"itmes"'))
    assert "is not a reply's record" in command("site", "log", "ash", code=2).err


def test_a_sweep_refuses_a_newer_cell():
    min(Path("sweep/cells").iterdir()).write_bytes(JSON)
    assert re.search(REFUSAL, command("sweep", "sweep.toml", "--out", "sweep", code=2).err)
