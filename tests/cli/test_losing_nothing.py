"""The user's own files, commands that run at once, and output that cannot be written."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rulemeld
from rulemeld.locking import locked
from tests.builders import noisy_task, write_csv
from tests.command_line import command

RULEMELD = sys.executable, "-m", "rulemeld"
SIMULATE = "simulate", "data.csv", "--sites", "2", "--strategy", "ddt"
FIRST_RELEASE = Path(__file__).parents[1] / "formats/v1"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "data.csv", noisy_task(200))


def together(*commands):
    started = [subprocess.Popen([*RULEMELD, *own, "--no-report"]) for own in commands]
    return [process.wait() for process in started]


@pytest.mark.parametrize("flags", [(), ("--resume",), ("--overwrite",)])
def test_a_checkpoint_folder_of_the_users_own_is_left_alone(flags):
    mine = [Path("run/checkpoint", name) for name in ("epoch-3.pt", "rates.exchange")]
    mine[0].parent.mkdir(parents=True)
    for path in mine:
        path.write_text("mine")
    command(*SIMULATE, "--out", "run", "--no-report", *flags)
    assert sorted(Path("run/checkpoint").iterdir()) == mine
    assert "already holds a run" in command(*SIMULATE, "--out", "run", code=2).err


@pytest.mark.parametrize(
    "name", ["metrics.json", "rules.txt", "report.html", "weights.safetensors", "checkpoint"]
)
def test_overwrite_replaces_no_file_of_the_users_own(name):
    Path("run").mkdir()
    Path("run", name).write_text('{"accuracy": 0.9}')
    assert f"has a {name}" in command(*SIMULATE, "--out", "run", "--overwrite", code=2).err
    assert [path.read_text() for path in Path("run").iterdir()] == ['{"accuracy": 0.9}']


@pytest.mark.parametrize("stored", ["lr-xfl", "meld-v2"])
def test_overwrite_knows_a_run_of_the_first_release(stored):
    shutil.copytree(FIRST_RELEASE / stored, "run")
    command(*SIMULATE, "--out", "run", "--overwrite", "--no-report")
    assert rulemeld.load("run").metrics["strategy"] == "ddt"


def test_runs_and_reviews_that_start_together_are_all_kept():
    assert together((*SIMULATE, "--seed", "1"), (*SIMULATE, "--seed", "2")) == [0, 0]
    assert len({path.read_text() for path in Path("runs").glob("*/model.json")}) == 2
    edits = {"a.txt": "ban column age", "b.txt": "ban column ward"}
    for name, line in edits.items():
        Path(name).write_text(line)
    assert together(*(("review", "runs/data-ddt", "--edits", name) for name in edits)) == [0, 0]
    kept = [rulemeld.load(run).history["edits"] for run in Path("runs").glob("*-v2*")]
    assert sorted(kept) == [[line] for line in edits.values()]


@pytest.mark.parametrize("arguments", [(*SIMULATE, "--overwrite"), ("sweep", "s.toml", "--serial")])
def test_only_one_process_writes_to_a_folder(arguments):
    Path("s.toml").touch()
    with locked(Path("out")):
        done = subprocess.run([*RULEMELD, *arguments, "--out", "out"], capture_output=True)
        assert (done.returncode, list(Path("out").iterdir())) == (2, [])
    assert b"Another run is writing to out" in done.stderr


def test_a_run_that_does_not_start_leaves_no_folder():
    command(*SIMULATE, "--label", "nothing", code=2)
    assert not Path("runs").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "code", "last_line"),
    [
        ("2>/dev/full", 0, ""),
        ("| true", 1, "Error: Cannot write the output: Broken pipe."),
    ],
)
def test_a_run_is_saved_whatever_becomes_of_its_output(redirection, code, last_line):
    shell = ["bash", "-o", "pipefail", "-c", f'"$@" {redirection}', "-"]
    done = subprocess.run([*shell, *RULEMELD, *SIMULATE], capture_output=True, text=True)
    assert (done.returncode, done.stderr.rstrip().rpartition("\n")[2]) == (code, last_line)
    assert Path("runs/data-ddt/report.html").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full and a cap on memory")
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ('"$@" >/dev/full', "No space left"),
        ('"$@" >&-', "Bad file descriptor"),
        ('truncate -s 120M model.json; ulimit -v 330000; "$@"', "not enough memory"),
    ],
)
def test_a_fault_of_the_system_gets_one_line(script, words):
    shutil.copy(FIRST_RELEASE / "meld/model.json", ".")
    shell = ["bash", "-c", f"export OPENBLAS_NUM_THREADS=1; {script}", "-"]
    show = [*shell, *RULEMELD, "show", "model.json"]
    done = subprocess.run(show, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (1, 1, True)
