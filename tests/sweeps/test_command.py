"""`rulemeld sweep --serial`: everything but Ray."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import rulemeld
from rulemeld.settings.run import Settings
from rulemeld.simulations.sweeps import jobs
from rulemeld.simulations.sweeps.code import PACKAGE
from rulemeld.simulations.sweeps.jobs import Input, Job
from tests.builders import noisy_task, write_csv
from tests.command_line import command

SWEEP = """
[settings]
data = "rows.csv"
sites = 3
rounds = 1
[grid]
noisy-sites = [0, 0.4]
strategy = ["lr-xfl", "ddt"]
seed = [0, 1]
"""


def sweep(text=SWEEP, *options, code=0):
    if not Path("rows.csv").exists():
        write_csv(Path("rows.csv"), noisy_task(300))
    Path("s.toml").write_text(text, encoding="utf-8")
    return command("sweep", "s.toml", "--serial", *options, code=code)


def results():
    return pd.read_csv("runs/s/results.csv")


def test_a_cell_equals_the_single_run_and_every_output_is_written():
    shown = sweep().out
    line = results().iloc[5]
    assert list(line[:3]) == [0.4, "lr-xfl", 1]
    single = rulemeld.simulate(
        "rows.csv", sites=3, rounds=1, noisy_sites=0.4, strategy="lr-xfl", seed=1
    )
    assert line["macro_f1"] == pytest.approx(single.metrics["test"]["macro_f1"])
    stored = json.loads(Path(f"runs/s/cells/{line['cell']}.json").read_text())
    assert stored["rules"] == list(single.rules)
    assert "Each less lr-xfl, paired by seed" in shown
    plots = list(Path("runs/s/plots").iterdir())  # of three figures, and three by round
    assert Path("runs/s/report.html").read_text().count("<img") == len(plots) == 6
    assert ElementTree.parse("runs/s/plots/accuracy.svg").getroot().tag.endswith("svg")


def test_only_new_or_changed_cells_run_again():
    small = SWEEP.replace("[0, 0.4]", "[0]")
    assert "Running 4 cell" in sweep(small).err
    assert "Running" not in sweep(small).err
    assert "Running 2 cell" in sweep(small.replace("[0, 1]", "[0, 1, 2]")).err
    assert (
        "Running 1 cell" in sweep(small, "--overwrite", "--only=seed=0", "--only=strategy=ddt").err
    )
    Path("rows.csv").write_text("\n".join(Path("rows.csv").read_text().splitlines()[:-1]))
    assert "Running 4 cell" in sweep(small).err


def test_the_tables_keep_the_cells_that_only_leaves_out():
    sweep(SWEEP, "--only=seed=0", "--only=noisy-sites=0")
    assert (
        "Running 1 cell"
        in sweep(SWEEP, "--only=seed=1", "--only=noisy-sites=0", "--only=strategy=ddt").err
    )
    assert list(results()["seed"]) == [0, 0, 1]


def test_a_damaged_cell_and_one_from_other_code_run_again():
    text = '[settings]\ndata = "rows.csv"\nstrategy = "ddt"\n[grid]\nseed = [0, 1]'
    assert "other code" not in sweep(text).err + sweep(text).err
    first, second = Path("runs/s/cells").iterdir()
    first.write_text("")
    second.write_text(json.dumps(json.loads(second.read_text()) | {"code": "older"}))
    told = sweep(text).err
    assert "Running 2 cell" in told
    assert "1 cell(s) ran under other code" in told


def test_a_sweep_without_any_of_its_data_is_bad_input():
    assert "No cell can run" in sweep(SWEEP, "--set=data=typo.csv", code=2).err
    assert not Path("runs").exists()


def test_failed_cells_are_recorded_and_tried_again_and_names_stay_text():
    text = """
        title = "<script>"
        [settings]
        strategy = "ddt"
        [grid]
        data = [
            { name = "=$\\\\bad$ <b>", data = "rows.csv" },
            { name = "no label", data = "rows.csv", label = "nothing" },
            "later.csv",
        ]
    """
    assert "2 of 3 cells failed" in sweep(text, code=1).err
    assert results()["data"][0] == "'=$\\bad$ <b>"
    _, no_label, no_file = results()["error"]
    assert "no label column 'nothing'" in no_label
    assert no_file == f"There is no file or folder {Path('later.csv').absolute()}."
    page = Path("runs/s/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    write_csv(Path("later.csv"), noisy_task(300))
    assert "1 of 3 cells failed" in sweep(text, code=1).err


def test_only_the_sweeps_own_plots_are_removed_or_replaced():
    text, plots = '[settings]\ndata = "rows.csv"\nstrategy = "ddt"', Path("runs/s/plots")
    sweep(f'figures = ["accuracy"]\n{text}')
    mine = {"kept.svg": (plots / "accuracy.svg").read_text(), "literals.svg": "<svg/>"}
    for name, content in mine.items():
        (plots / name).write_text(content)
    assert "literals.svg is not the sweep's" in sweep(f'figures = ["literals"]\n{text}').err
    assert {name: (plots / name).read_text() for name in mine} == mine
    assert not (plots / "accuracy.svg").exists()


@pytest.mark.parametrize("other", ["notes.txt", "cells/1.png"])
def test_a_folder_that_holds_something_else_is_left_alone(other):
    Path("runs/s", other).parent.mkdir(parents=True)
    Path("runs/s", other).touch()
    Path("runs/s/report.html").write_text("mine")
    assert "holds other files" in sweep(code=2).err
    assert Path("runs/s/report.html").read_text() == "mine"


def test_a_folder_arrives_whole_in_several_parcels(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "_PARCEL_BYTES", 4)
    files = {"a/1.png": b"0123456789", "a/empty": b"", "b/c/2.png": b"xyz"}
    for name, content in files.items():
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_bytes(content)
    given = Input.at("photos")
    parcels = list(given.parcels())
    Path("photos").rename("elsewhere")
    assert given.find(tmp_path / "store") is None
    place = given.unpack(parcels, tmp_path / "store")
    assert len(parcels) == 4
    assert {name: (place / name).read_bytes() for name in files} == files
    assert given.find(tmp_path / "store") == place


def test_a_worker_without_the_weights_file_uses_the_copy_that_was_sent(tmp_path):
    pytest.importorskip("timm", reason="the vision extra is not installed")
    Path("net.safetensors").write_text("no weights")
    given = {"data": "digits-parity", "learner": "visionlogic"}
    job = Job.of(Settings(**given, backbone="resnet18@net.safetensors"), Input.at)
    copy = Path("net.safetensors").rename(tmp_path / "sent.safetensors")
    assert "sent.safetensors" in job.run({"net.safetensors": str(copy)}).error


def test_the_folder_that_a_cluster_is_sent_is_the_whole_package():
    assert Path(rulemeld.__file__).parent == PACKAGE
