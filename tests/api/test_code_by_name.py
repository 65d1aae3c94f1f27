"""`package.module:name`: who imports it, who never does, and what a change to it does."""

import sys
from pathlib import Path

import pandas as pd
import pytest

import rulemeld
from rulemeld.errors import RunError
from rulemeld.simulations.sweeps import code
from tests.builders import noisy_task, write_csv
from tests.command_line import command
from tests.deployment.sites import IN_THE_OPEN, Link, make_sites

EXAMPLES = Path(__file__).parents[2] / "examples"
IDEAS = """
from flwr.serverapp.strategy import FedTrimmedAvg
from .sizes import POWER
from tests.strategies.test_equations import OneConcept

trimmed = FedTrimmedAvg(beta=0.4)

def by_rows(updates):
    return {update.site: update.rows**POWER for update in updates}

def icu(sites):
    return [(["ward = icu"], "sick")]

class Flat(OneConcept):
    def train(self, weights, inputs, labels, rng):
        return weights

    def classify(self, weights, inputs):
        return inputs[:, 0] > 0

    def relevant_concepts(self, weights):
        return [[0], [0]]
"""


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("lab").mkdir()
    Path("lab/ideas.py").write_text(IDEAS)
    Path("lab/sizes.py").write_text("POWER = 1")
    Path("lab/unused.py").touch()
    write_csv(Path("rows.csv"), noisy_task(300))
    yield
    forget()


def test_flags_and_settings_name_each_kind_and_a_stored_run_imports_none():
    Path("s.toml").write_text('aggregator = "lab.ideas:trimmed"\nstrategy = "lab.ideas:icu"')
    flags = "--weighting", "lab.ideas:by_rows", "--learner", "lab.ideas:Flat", "--rounds", 1
    command("simulate", "rows.csv", "--config", "s.toml", *flags, "--sites", 3, "--out", "run")
    forget()
    run = rulemeld.load("run")
    assert run.rules[0] == "if ward = icu then sick"
    assert run.history["rounds"][0]["aggregator"] == "lab.ideas:trimmed"
    assert list(run._record.weights) == ["w"]
    for verb in ("predict", "evaluate"):
        command(verb, "run", "rows.csv")
    command("show", "run")
    assert len(run.review(["ban rule 1"]).rules) == 1
    assert "lab" not in sys.modules


def test_each_run_starts_with_a_named_weighting_as_it_was_imported():
    Path("lab/memory.py").write_text(
        "class Growing:\n"
        "    calls = 0\n"
        "    def __call__(self, updates):\n"
        "        self.calls += 1\n"
        "        return {'site-1': self.calls, 'site-2': 1}\n"
        "growing = Growing()"
    )
    for _ in range(2):
        run = rulemeld.simulate("rows.csv", weighting="lab.memory:growing", sites=2, rounds=2)
        weights = [played["weights"]["site-1"] for played in run.history["rounds"]]
        assert weights == pytest.approx([1 / 2, 2 / 3])


def test_a_comparison_takes_ones_own_strategy_along():
    quick = "--sites", 2, "--rounds", 1, "--set", "meld.steps=2"
    assert (
        "lab.ideas:icu" in command("compare", "rows.csv", "--strategy", "lab.ideas:icu", *quick).out
    )


def test_a_real_site_imports_only_the_learner_that_it_names_itself(tmp_path):
    configs = make_sites(tmp_path, ["ash", "elm"])
    given = {"strategy": "lr-xfl", "rounds": 1, "sites": 2, "network": IN_THE_OPEN}
    strategy = rulemeld.FlowerStrategy(learner="lab.ideas:Flat", label="ill", **given)
    forget()
    with pytest.raises(RunError, match="imports only the `learner` of its own"):
        strategy.start(Link(configs))
    assert "lab" not in sys.modules
    willing = {site: own | {"learner": "lab.ideas:Flat"} for site, own in configs.items()}
    assert list(strategy.start(Link(willing)).arrays) == ["w"]


def test_only_the_imported_files_count_as_ones_own_code():
    assert list(code.own_files("lab.ideas:icu")) == ["lab/ideas.py", "lab/sizes.py"]
    assert code.own_files("flwr.serverapp.strategy:FedMedian") == {}


def test_a_change_of_code_makes_its_cells_run_again_and_keeps_the_old_ones(monkeypatch):
    Path("s.toml").write_text(
        '[settings]\ndata = "rows.csv"\nsites = 3\nrounds = 1\n[grid]\n'
        'strategy = ["ddt", { name = "mine", weighting = "lab.ideas:by_rows" }]'
    )
    monkeypatch.setattr("rulemeld.simulations.sweeps.page._write_pictures", lambda *_: {})

    def sweep(*options):
        forget()
        return command("sweep", "s.toml", "--serial", "--out", "out", *options).err

    assert "Running 2 cell" in sweep()
    Path("lab/unused.py").write_text("x = 1")
    assert "2 of 2 cells were finished" in sweep()
    Path("lab/sizes.py").write_text("POWER = 20")
    sweep("--only", "strategy=ddt")
    assert list(pd.read_csv("out/results.csv")["strategy"]) == ["ddt"]
    assert "Running 1 cell" in sweep()
    assert len(list(Path("out/cells/earlier").iterdir())) == 1
    monkeypatch.setattr(code, "PACKAGE", EXAMPLES)  # as if rulemeld itself had changed
    assert "Running 2 cell" in sweep()
