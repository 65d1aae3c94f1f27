import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

timm = pytest.importorskip("timm", reason="the vision extra is not installed")

import torch  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

from rulemeld.errors import InputError  # noqa: E402
from rulemeld.vision.backbones import Backbone, load_backbone  # noqa: E402
from rulemeld.vision.features import backbone_card, image_features, imagenet_rows  # noqa: E402
from rulemeld.vision.pretrained import _rename_vit  # noqa: E402


def test_gradients_reach_the_picture_after_inference(untrained):
    backbone = load_backbone(untrained("test_resnet", seed=2))
    pictures = torch.rand(1, 3, 160, 160)
    with torch.inference_mode():
        backbone.activations(pictures)
    backbone.activations(pictures.requires_grad_()).sum().backward()
    assert pictures.grad.abs().sum() > 0


def test_batch_norms_are_folded_away(untrained):
    network = load_backbone(untrained("test_resnet"))._network
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())


def test_googles_vit_names_become_timms():
    layer = "vit.encoder.layer.3."
    state = {
        f"{layer}attention.attention.{part}.bias": torch.tensor([float(number)])
        for number, part in enumerate(["key", "query", "value"])
    } | {f"{layer}{part}.dense.bias": torch.zeros(1) for part in ("attention.output", "output")}
    renamed = _rename_vit(state)
    assert renamed.pop("blocks.3.attn.qkv.bias").tolist() == [1, 0, 2]
    assert set(renamed) == {"blocks.3.attn.proj.bias", "blocks.3.mlp.fc2.bias"}


def test_the_hash_follows_the_weights_and_not_the_file(untrained, tmp_path):
    first = load_backbone(untrained("test_resnet"))
    torch.save(load_file(first.file), tmp_path / "test_resnet.pth")
    assert load_backbone(str(tmp_path / "test_resnet.pth")).hash == first.hash
    assert load_backbone(untrained("test_resnet", seed=1)).hash != first.hash


def test_bad_backbones_name_the_fix(untrained, tmp_path):
    (tmp_path / "junk.pth").write_text("junk")
    resnet = untrained("test_resnet").partition("@")[2]
    for name, message in {
        "resnet_18": "Did you mean 'resnet18'",
        "resnet18.nonsense": "There are no weights",
        "hf-hub:someone/model": "There is no backbone",
        "torchvision/resnet18.V9": "There are no weights",
        "resnet18@absent.pth": "does not exist",
        f"resnet18@{tmp_path}/junk.pth": "not a file of weights",
        f"{tmp_path}/junk.pth": "Name both",
        f"test_vit@{resnet}": "does not hold weights for test_vit",
    }.items():
        with pytest.raises(InputError, match=message):
            load_backbone(name)


def test_missing_weights_say_where_to_get_them(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"timm/resnet34.*--backbone resnet34@FILE"):
        load_backbone("resnet34")


@pytest.fixture
def passes(monkeypatch):
    """The number of pictures in each forward pass."""
    sizes, forward = [], Backbone.activations

    def counted(self, pictures):
        sizes.append(len(pictures))
        return forward(self, pictures)

    monkeypatch.setattr(Backbone, "activations", counted)
    return sizes


def test_the_cache_is_keyed_by_content_and_backbone(
    untrained, paint, tmp_path, empty_cache, passes
):
    paths = sorted(map(str, paint(tmp_path / "a", 7).rglob("*.png")))
    file = Path(shutil.copy(untrained("test_resnet").partition("@")[2], tmp_path))
    card = backbone_card(f"test_resnet@{file}")
    first = image_features(card, paths)
    assert sum(passes) == 21

    shutil.copy(paths[5], tmp_path / "renamed.jpg")
    assert (image_features(card, [str(tmp_path / "renamed.jpg")]) == first[5]).all()
    assert sum(passes) == 21

    Path(paths[0]).write_bytes(Path(paths[20]).read_bytes() + b"\0")
    np.testing.assert_allclose(image_features(card, paths)[0], first[20], atol=1e-5)
    assert sum(passes) == 22

    save_file({k: v * 2 for k, v in load_file(file).items()}, tmp_path / "other")
    (tmp_path / "other").replace(file)
    image_features(backbone_card(f"test_resnet@{file}"), paths[:2])
    assert sum(passes) == 24


def test_a_second_process_does_not_even_import_torch(untrained, paint, tmp_path, empty_cache):
    name, path = untrained("test_resnet"), str(paint(tmp_path / "a", 1) / "red/0.png")
    expected = image_features(backbone_card(name), [path]).sum()
    script = (
        "import sys; from rulemeld.vision.features import *;"
        f"print(image_features(backbone_card({name!r}), [{path!r}]).sum(), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ, text=True)
    assert printed.split() == [str(expected), "False"]


def test_a_damaged_or_unusable_cache_costs_only_time(
    untrained, paint, tmp_path, empty_cache, monkeypatch, caplog
):
    name, paths = untrained("test_resnet"), [str(paint(tmp_path / "a", 1) / "red/0.png")]
    expected = image_features(backbone_card(name), paths)
    for file in empty_cache.rglob("*.sqlite"):
        file.write_bytes(b"junk" * 1000)
    assert (image_features(backbone_card(name), paths) == expected).all()
    assert "being rebuilt" in caplog.text
    monkeypatch.setenv("RULEMELD_CACHE", paths[0])
    assert (image_features(backbone_card(name), paths) == expected).all()
    assert "Set RULEMELD_CACHE" in caplog.text


def test_imagenet_classes_are_found_by_word_or_id_but_never_guessed():
    names = ["tench", "English_springer", "n03888257", "chainsaw", "crane", "abyssinian"]
    assert imagenet_rows(names) == {
        "tench": 0,
        "English_springer": 217,
        "n03888257": 701,
        "chainsaw": 491,
    }
