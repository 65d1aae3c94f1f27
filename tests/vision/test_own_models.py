"""Runs that explain the user's own classifier, and who may have its code imported."""

import json
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="the vision extra is not installed")

import timm  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from torch import nn  # noqa: E402

import rulemeld  # noqa: E402
from rulemeld.errors import InputError, RunError  # noqa: E402
from rulemeld.importing import import_reference  # noqa: E402
from rulemeld.learners.visionlogic.given_head import given_head  # noqa: E402
from rulemeld.settings.run import Settings, VisionSettings  # noqa: E402
from rulemeld.simulations.sweeps.jobs import Input, Job  # noqa: E402
from rulemeld.vision.features import BackboneCard, backbone_card  # noqa: E402
from rulemeld.vision.fingerprints import difference, fingerprint  # noqa: E402
from rulemeld.vision.own_models import give  # noqa: E402
from tests.command_line import command  # noqa: E402
from tests.deployment.sites import Link, learn  # noqa: E402

# Its outputs are the mean blue, green and red: the order of the sorted folders.
CODE = """
import torch
from torch import nn
from torchvision import transforms as T

def build(rows=(2, 1, 0), side=32):
    conv, head = nn.Conv2d(3, 3, 1, bias=False), nn.Linear(3, len(rows), bias=False)
    conv.weight.data, head.weight.data = torch.eye(3).view(3, 3, 1, 1), torch.eye(3)[list(rows)]
    pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = nn.Sequential(conv, nn.ReLU(), pool, nn.Sequential(nn.Dropout(), head))
    return model, T.Compose([T.Resize((side, side)), T.ToTensor()])

def resized():
    return build(side=40)
"""
QUICK = {"learner": "visionlogic", "strategy": "lr-xfl", "sites": 2, "report": False}
SHORT = {"epochs": 0, "head_steps": 4}


@pytest.fixture(scope="module")
def images(tmp_path_factory, paint):
    folder = tmp_path_factory.mktemp("own")
    paint(folder / "test", 5, seed=1)
    return paint(folder / "images", 15)


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine.py").write_text(CODE)
    yield
    sys.modules.pop("mine", None)


def build(*given):
    exec(CODE, found := {})
    return found["build"](*given)


def simulate(images, backbone, **vision):
    return rulemeld.simulate(
        images, test_data=images.parent / "test", backbone=backbone, vision=SHORT | vision, **QUICK
    )


def test_a_model_with_two_classes_swapped_is_reported_at_its_own_accuracy(images):
    model, transform = build((1, 2, 0))
    run = simulate(images, (model, transform))
    assert run.metrics["test"]["model_accuracy"] == pytest.approx(1 / 3)
    assert "the sorted folder names: blue, green, red" in str(run)
    assert model.training and model[0].weight.requires_grad and not model[3][1]._forward_hooks
    for vision in ({"class_order": "green,blue,red"}, {"head": "trained"}):
        assert simulate(images, (model, transform), **vision).metrics["test"]["model_accuracy"] == 1
    model.classes = ["Green", "blue", "red"]
    assert simulate(images, (model, transform)).metrics["test"]["model_accuracy"] == 1


def test_the_head_in_a_file_is_used(images):
    model = timm.create_model("test_resnet", num_classes=3)
    model.fc.bias.data[1] = 100
    save_file(model.state_dict(), "mine.safetensors")
    run = simulate(images, "test_resnet@mine.safetensors")
    assert run.metrics["learner"]["head"] == "own"
    assert run.metrics["test"]["model_accuracy"] == pytest.approx(1 / 3)


def test_the_sites_train_a_head_for_a_model_without_one(images):
    model, transform = build()
    torch.manual_seed(0)
    model[3] = nn.Sequential(nn.Linear(3, 12), nn.Tanh())
    run = simulate(images, (model, transform))
    assert (run.metrics["learner"]["head"], run.metrics["test"]["model_accuracy"]) == ("trained", 1)


def rows_for(classes, outputs, origin="file", names=(), **vision):
    bias = torch.arange(1.0, outputs + 1).numpy()
    card = BackboneCard("net", "", bias[:, None], bias, origin, names)
    given = given_head(card, classes, VisionSettings(**vision))
    return given and given.head.bias.tolist()


def test_rows_are_matched_to_classes_or_refused(caplog):
    assert rows_for(("2", "10", "a", "B"), 4) == [2, 1, 4, 3]
    assert rows_for(("ill", "well"), 1) == [-0.5, 0.5]
    assert rows_for(("a", "b"), 2, names=("b", "a"), class_order=("a", "b")) == [1, 2]
    assert rows_for(("a", "b"), 2, "library") is None
    assert rows_for(("a", "b"), 1000, "code") is None
    assert rows_for(("church", "tench"), 1000) == [498, 1]
    assert "WARNING" not in caplog.text
    assert rows_for(("a", "c"), 3, names=("c", "b", "a")) == [3, 1]
    assert "2 of the model's 3 classes" in caplog.text
    assert rows_for(("a", "b"), 5) is None
    assert "Your head is set aside" in caplog.text
    for outputs, given, reason in [
        (5, {"origin": "code"}, "5 outputs, for 2 classes"),
        (2, {"names": ("x", "y")}, "the folder 'a' is not one class"),
        (3, {"names": ("a", "x", "y")}, "the folder 'b' is not one class"),
        (3, {"class_order": "a,b"}, "head for 3 classes, but vision.class-order names 2"),
        (0, {"origin": "code"}, "do not come from a linear layer"),
    ]:
        with pytest.raises(InputError, match=reason):
            rows_for(("a", "b"), outputs, **given)


def test_a_stored_run_imports_its_model_only_when_given_it(images):
    rulemeld.simulate(images, backbone="mine:build", out="run", vision=SHORT, **QUICK)
    del sys.modules["mine"]
    Path("edits.txt").write_text("otherwise red\n")
    uses = [
        ("predict", "run", images),
        ("evaluate", "run", images),
        ("ground", "run", images, "--per-predicate", "1"),
        ("explain", "run", images / "red/0.png"),
        ("probe", "run", images, "--limit", "1"),
        ("review", "run", "--edits", "edits.txt", "--no-report"),
    ]
    command("show", "run")
    for use in uses:
        assert "add --backbone mine:build" in command(*use, code=2).err
    assert "mine" not in sys.modules
    for use in uses:
        command(*use, "--backbone", "mine:build")
    assert all(
        "image_box" in f
        for f in json.loads(Path("run/gallery/regions.json").read_text())["findings"]
    )
    refusal = command(*uses[0], "--backbone", "mine:resized", code=2).err
    assert "the same weights, but other code or another transform" in refusal
    predicted = rulemeld.load("run", backbone=build()).predict(images / "green")
    assert set(predicted["prediction"]) == {"green"}


def test_each_run_keeps_its_own_copy_of_a_module(images):
    model, transform = build()
    first = simulate(images, (model, transform))
    model[0].weight.data *= -1
    give((model, transform))
    assert set(first.predict(images / "red")["prediction"]) == {"red"}
    first.save("run", report=False)
    assert json.loads(Path("run/settings.json").read_text())["backbone"] == "<Sequential>"
    with pytest.raises(InputError, match=r"backbone=\(model, transform\)"):
        rulemeld.load("run").predict(images)
    with pytest.raises(InputError, match="needs your model by name"):
        rulemeld.simulate(images, backbone=build(), engine="flower", **QUICK)


def test_the_hash_follows_weights_code_and_transform_but_not_rounding():
    def hash_of(change):
        model, transform = build()
        return backbone_card(give((model, change(model, transform) or transform))).hash

    same = hash_of(lambda *_: None)
    assert difference(hash_of(lambda *_: None), same) is None
    assert "other weights" in difference(hash_of(lambda m, _: m[0].reset_parameters()), same)
    for change in (
        lambda model, _: model.add_module("1", nn.Tanh()),
        lambda _, transform: lambda image: transform(image).flip(2),
    ):
        assert "other code" in difference(hash_of(change), same)

    results = torch.randn(200, 50, generator=torch.manual_seed(0)).numpy()
    pairs = [(fingerprint("0", each), fingerprint("0", each * 1.00002)) for each in results]
    assert any(a != b for a, b in pairs) and not any(difference(*pair) for pair in pairs)


def test_a_sweeps_cell_is_run_again_for_a_changed_model(images):
    settings = Settings(data=(str(images),), backbone="mine:build", **QUICK)
    before = Job.of(settings, Input.at).code
    assert Job.of(settings, Input.at).code == before
    sys.modules["mine"].build = lambda: build((0, 1, 2))
    assert Job.of(settings, Input.at).code != before


def test_a_real_site_imports_only_what_its_own_config_names(images):
    def run(study="mine:build", **own):
        link = Link(
            {name: {"name": name, "allow-exact": True, "data": str(images), **own} for name in "ab"}
        )
        return learn(link, label=None, backbone=study, vision=SHORT, **QUICK)

    with pytest.raises((InputError, RunError), match="only the `backbone` of its own"):
        run()
    assert "mine" not in sys.modules
    give(build())  # the server's, under a name that could not be imported
    assert run("<Sequential>", backbone="mine:build").metrics.test.model_accuracy == 1
    give(build())
    with pytest.raises(InputError, match="at a is not the server's: it has the same weights"):
        run("<Sequential>", backbone="mine:resized")


def test_a_site_is_told_to_name_its_model(images):
    study = "--learner", "visionlogic", "--backbone", "mine:build"
    command("study", "create", "study", "--address", "localhost:9443", *study)
    joining = "--invitation", "study/invitation.toml", "--data", images
    command("site", "create", "ash", *joining)
    assert "never imports unasked" in command("site", "check", "ash", code=2).err
    assert "mine" not in sys.modules
    command("site", "create", "elm", *joining, "--backbone", "mine:build")
    assert "fits the study" in command("site", "check", "elm").out


@pytest.mark.parametrize("name", ["mine.py", "./mine.py:build"])
def test_a_python_file_is_not_taken_for_a_timm_name(name):
    with pytest.raises(InputError, match=r"package\.module:function"):
        backbone_card(name)


def test_bad_references_name_the_cause():
    Path("needy.py").write_text("import not_installed")
    for reference, reason in {
        "absent.models:build": "no module 'absent'",
        "mine:biuld": "Did you mean 'build'",
        "needy:build": "Importing needy failed with ModuleNotFoundError",
    }.items():
        with pytest.raises(InputError, match=reason):
            import_reference(reference)
