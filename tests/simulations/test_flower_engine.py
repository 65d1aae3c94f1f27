"""Real Flower processes. Run these with no network but loopback, as `.ci/run` does."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

import rulemeld
from rulemeld.runtime import processes, superlink
from tests.builders import noisy_task, write_csv
from tests.dead_end import LOOPBACK, dead_end
from tests.vision.conftest import paint, untrained  # noqa: F401

PROJECT = Path(__file__).parents[2]
ON_FLOWER = sys.executable, "-m", "rulemeld", "simulate", "--engine", "flower"


def survivors(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("RULEMELD_TEST_MARK") == mark:
                found.append(process.cmdline())
    return found


def simulate_on_flower(folder, *arguments):
    mark = uuid.uuid4().hex
    command = [*ON_FLOWER, *arguments]
    environment = os.environ | {"RULEMELD_TEST_MARK": mark}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert survivors(mark) == []
    return done


def kill_midway(folder, *arguments):
    """Until then, it must listen on loopback alone and send nothing."""
    mark = uuid.uuid4().hex
    with processes.short_scratch_folder() as scratch, dead_end() as network:
        environment = os.environ | {"RULEMELD_TEST_MARK": mark, "TMPDIR": str(scratch)}
        command = [*network.enter, *ON_FLOWER, *arguments]
        with subprocess.Popen(command, cwd=folder, env=environment) as process:
            while not (folder / "run/checkpoint/00005.exchange").exists():
                assert process.poll() is None
                time.sleep(0.05)
            hosts, at_work = network.listeners(), survivors(mark)
            process.kill()
        deadline = time.monotonic() + 10
        while left := survivors(mark):
            assert time.monotonic() < deadline, left
        assert min(len(hosts), len(at_work)) > 5
        assert (set(hosts) - LOOPBACK, network.packets_sent()) == (set(), 0)


def test_both_engines_give_the_same_run_although_one_is_killed(tmp_path):
    strategy = "meld"  # with rounds of LR-XFL
    data = write_csv(tmp_path / "data.csv", noisy_task(600))
    options = ["--strategy", strategy, "--sites", "3", "--rounds", "2", "--set", "meld.steps=5"]
    options += ["--seed", "4", "--out", "run"]
    kill_midway(tmp_path, "data.csv", *options)
    done = simulate_on_flower(tmp_path, "data.csv", *options, "--resume")
    assert done.returncode == 0, done.stderr
    assert "Resuming after" in done.stderr
    local = rulemeld.simulate(data, strategy=strategy, sites=3, rounds=2, seed=4, meld={"steps": 5})
    remote = rulemeld.load(tmp_path / "run")
    assert (remote.rules, remote.metrics) == (local.rules, local.metrics)
    assert (remote._record.weights["weight"] == local._record.weights["weight"]).all()
    assert local.rules[0] in done.stdout
    assert (tmp_path / "run" / "report.html").exists()


def test_image_sites_are_judged_alike_on_both_engines(tmp_path, paint, untrained):  # noqa: F811
    photos, backbone = paint(tmp_path / "photos", 40), untrained("test_resnet")
    (photos / "red/cut.png").write_bytes((photos / "red/0.png").read_bytes()[:60])
    config = tmp_path / "settings.toml"
    config.write_text(
        f"learner = 'visionlogic'\nbackbone = '{backbone}'\nstrategy = 'lr-xfl'\n"
        "sites = 2\nnoisy-sites = 0.5\nvision = { epochs = 1, head-steps = 2 }"
    )
    done = simulate_on_flower(tmp_path, "photos", "--config", config, "--out", "run")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("skipped an image") == 1
    local, remote = rulemeld.simulate(photos, config=config), rulemeld.load(tmp_path / "run")
    assert (remote.rules, remote.metrics) == (local.rules, local.metrics)
    assert sorted(remote.history["rounds"][0]["weights"].values()) == [0, 1]
    assert len(remote._model.details["site_weights"]) == 1
    assert (remote._record.weights["weight"] == local._record.weights["weight"]).all()


def test_an_error_inside_the_server_app_sets_the_exit_code(tmp_path):
    write_csv(tmp_path / "data.csv", noisy_task(100))
    done = simulate_on_flower(tmp_path, "data.csv", "--sites", "2", "--cost", "sik=2")
    assert done.returncode == 2
    assert "Did you mean 'sick'" in done.stderr
    assert "Traceback" not in done.stderr


def test_plain_flwr_run_of_the_project(tmp_path):
    for name in ("east", "west"):
        write_csv(tmp_path / f"{name}.csv", noisy_task(200, len(name) + ord(name[0])))
    home, log_file, port = tmp_path / "home", tmp_path / "link.log", processes.free_port()
    superlink.write_home(home, port)
    command = ["flower-superlink", "--insecure", "--simulation", "--port", str(port)]
    offline = {"FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1"}
    run_config = {"data": str(tmp_path / "*.csv"), "rounds": 1, "out": str(tmp_path / "run")}
    run_config |= {"weighting": "ideas:east", "learner": "custom_learner:Logistic"}
    (tmp_path / "ideas.py").write_text("east = lambda updates: {'east': 3, 'west': 1}")
    offline["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(PROJECT / "examples")])
    lines = []
    with processes.running(command, home, log_file, **offline) as link:
        processes.wait_for_port(port, link, log_file)
        outcome = superlink.run_app(PROJECT, home, lines.append, run_config)
    assert outcome.completed, lines
    history = json.loads((tmp_path / "run" / "history.json").read_text())
    assert history["site_rows"] == {"east": 140, "west": 136}
    assert history["rounds"][0]["weights"] == {"east": 0.75, "west": 0.25}
    assert (tmp_path / "run" / "report.html").exists()
