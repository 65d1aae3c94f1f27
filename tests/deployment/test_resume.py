import shutil
import subprocess
import sys
import time
from functools import partial

import pytest
from flwr.serverapp.strategy import FedAvg

import rulemeld
from rulemeld.errors import InputError, RunError
from rulemeld.learners.concepts import ConceptLearner
from rulemeld.runs.folder import check_free
from rulemeld.server.federation import GridFederation
from rulemeld.settings.loading import load_settings
from tests.deployment.sites import (
    IN_THE_OPEN,
    Killed,
    Link,
    kill,
    learn,
    same_result,
    write_policy,
    write_table,
)
from tests.vision.conftest import paint  # noqa: F401


def killed_run(sites, out, trip, **settings):
    with pytest.raises(Killed):
        learn(Link(sites, {trip: kill}), out=out, **settings)
    return sorted((out / "checkpoint").iterdir())


@pytest.mark.parametrize(
    ("settings", "trip"),
    [
        ({}, 7),
        ({"network": {"secure_sums": True}}, 7),
        ({"strategy": "lr-xfl", "rounds": 3}, 9),
        ({"strategy": "fedavg-logic", "rounds": 2, "network": {"secure_sums": True}}, 6),
        ({"strategy": "ddt"}, 5),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(sites, tmp_path, settings, trip):
    unbroken, out, link = learn(Link(sites), **settings), tmp_path / "run", Link(sites)
    killed_run(sites, out, trip, **settings)
    resumed = learn(link, out=out, resume=True, **settings)
    assert same_result(resumed, unbroken)
    assert (resumed.metrics, resumed.history) == (unbroken.metrics, unbroken.history)
    # Only the first exchange is asked twice.
    assert link.trips - (unbroken.metrics.exchanges - (trip - 1)) == 1
    assert not (out / "checkpoint").exists()


def test_a_subclass_that_averages_by_itself_resumes_after_weights_that_did_not_fit(sites, tmp_path):
    class ByRows(rulemeld.FlowerStrategy):
        spoiled_round = None

        def aggregate_train(self, server_round, replies):
            super().aggregate_train(server_round, replies)
            arrays, metrics = FedAvg().aggregate_train(server_round, replies)
            if server_round == self.spoiled_round:
                del arrays["unit"]
            return arrays, metrics

    given = {
        "label": "ill",
        "strategy": "lr-xfl",
        "sites": 4,
        "rounds": 3,
        "network": IN_THE_OPEN,
        "report": False,
    }
    faulty = ByRows(**given, out=tmp_path / "run")
    faulty.spoiled_round = 3
    with pytest.raises(RunError, match=r"named \['bias', 'unit', 'weight'\]"):
        faulty.start(Link(sites))
    resumed = ByRows(**given, out=tmp_path / "run", resume=True).start(link := Link(sites))
    unbroken = ByRows(**given).start(Link(sites))
    assert same_result(resumed.run._record, unbroken.run._record)
    assert "train" not in {reply.metadata.message_type for reply in link.replies}


def test_a_run_that_lost_its_quorum_resumes_with_another(sites, tmp_path):
    out = tmp_path / "run"
    link = Link(sites, {6: lambda link: link.away.add("elm")})
    with pytest.raises(RunError):
        learn(link, out=out, network={"wait": 0})
    link = Link({name: config for name, config in sites.items() if name != "elm"})
    record = learn(link, out=out, resume=True, sites=4, network={"quorum": 3, "wait": 0})
    assert record.metrics.test.rows + sum(record.history.site_rows[n] for n in link.nodes) == 360
    assert "Going on without elm: it is not connected." in record.history.warnings


def test_a_damaged_checkpoint_is_used_as_far_as_it_is_sound(sites, tmp_path, caplog):
    out = tmp_path / "run"
    files = killed_run(sites, out, 8)
    files[4].write_bytes(files[4].read_bytes()[:-9])
    assert same_result(learn(Link(sites), out=out, resume=True), learn(Link(sites)))
    assert "00005.exchange is damaged" in caplog.text


def test_other_settings_or_data_cannot_resume_and_lose_nothing(sites, tmp_path):
    out = tmp_path / "run"
    files = killed_run(sites, out, 6)
    with pytest.raises(InputError, match="other settings"):
        learn(Link(sites), out=out, resume=True, seed=1)
    write_table(tmp_path / "ash.csv", 0, rows=130)
    with pytest.raises(InputError, match="other data at ash"):
        learn(Link(sites), out=out, resume=True)
    assert sorted((out / "checkpoint").iterdir()) == files
    with pytest.raises(InputError, match=r"unfinished run\. Add --resume"):
        check_free(out, overwrite=False)


@pytest.mark.parametrize("has_folder", [True, False])
def test_one_changed_cell_at_a_real_site_is_noticed(sites, tmp_path, monkeypatch, has_folder):
    monkeypatch.setenv("RULEMELD_CACHE", str(tmp_path / "cache"))
    if not has_folder:
        del sites["birch"]["folder"]
        sites["birch"]["allow-exact"] = True
    out, file = tmp_path / "run", tmp_path / "birch.csv"
    killed_run(sites, out, 3, strategy="ddt")
    before = file.read_text()
    file.write_text(before.replace("north", "south", 1))
    with pytest.raises(InputError, match="other data at birch"):
        learn(Link(sites), out=out, resume=True, strategy="ddt")
    file.write_text(before)
    learn(Link(sites), out=out, resume=True, strategy="ddt")


def test_a_fingerprint_cannot_be_worked_out_from_the_data_or_compared_across_settings(sites):
    def fingerprint(config, **given):
        settings = load_settings(label="ill", test_fraction=0, **given)
        return GridFederation(Link({"ash": config}), settings, 1).describe()["ash"].fingerprint

    own, same_data = sites["ash"], sites["ash"] | {"folder": sites["birch"]["folder"]}
    assert fingerprint(own) == fingerprint(own)
    assert fingerprint(own) not in (fingerprint(same_data), fingerprint(own, seed=1))


def swap_classes(folder):
    for old, new in (("red", "was-red"), ("blue", "red"), ("was-red", "blue")):
        (folder / old).rename(folder / new)


CHANGES = {
    "classes": swap_classes,
    "image": lambda folder: shutil.copy(folder / "blue/0.png", folder / "red/0.png"),
    "concepts": lambda folder: (folder / "concepts.csv").write_text("image,warm\nred/0.png,0"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_images_cannot_resume(tmp_path, paint, monkeypatch, change):  # noqa: F811
    def agree(*_):
        raise Killed

    monkeypatch.setattr(ConceptLearner, "agree", agree)
    folder = paint(tmp_path / "photos", 8)
    (folder / "concepts.csv").write_text("image,warm\nred/0.png,1")
    write_policy(tmp_path)
    site = {"ash": {"name": "ash", "data": str(folder), "folder": str(tmp_path)}}
    runs = (
        partial(rulemeld.simulate, folder, sites=2, out=tmp_path / "simulated"),
        lambda **given: learn(Link(site), label=None, out=tmp_path / "real", **given),
    )
    for run in runs:
        for resume in (False, True):
            (folder / "notes.txt").write_text(f"{resume} is no image")
            with pytest.raises(Killed):
                run(resume=resume)
    CHANGES[change](folder)
    for run, cause in zip(runs, ("other settings, data", "other data at ash"), strict=True):
        with pytest.raises(InputError, match=cause):
            run(resume=True)


def test_the_command_resumes_after_sigkill_in_a_new_process(tmp_path):
    data = write_table(tmp_path / "all.csv", 0, rows=600)
    command = [sys.executable, "-c", "from rulemeld.cli.main import main; main()"]
    command += ["simulate", data, "--no-report", "--out"]
    with subprocess.Popen([*command, tmp_path / "broken"]) as process:
        while not (tmp_path / "broken/checkpoint/00008.exchange").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "broken/model.json").exists()
    subprocess.run([*command, tmp_path / "broken", "--resume"], check=True)
    rulemeld.simulate(data, out=tmp_path / "whole", report=False)
    for name in ("model.json", "metrics.json", "history.json"):
        assert (tmp_path / "broken" / name).read_text() == (tmp_path / "whole" / name).read_text()
