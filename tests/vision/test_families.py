"""From an image file to logits, against each library's own model and transform."""

import json

import numpy as np
import pytest

timm = pytest.importorskip("timm", reason="the vision extra is not installed")

import torch  # noqa: E402
import torchvision  # noqa: E402
from PIL import Image  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from timm.models._hub import save_for_hf  # noqa: E402
from torch import nn  # noqa: E402
from torchvision import transforms as T  # noqa: E402

from rulemeld.errors import InputError  # noqa: E402
from rulemeld.learners.backbone import agreed_backbone  # noqa: E402
from rulemeld.settings.grounding import GroundingSettings  # noqa: E402
from rulemeld.vision.backbones import load_backbone  # noqa: E402
from rulemeld.vision.features import backbone_card, image_features  # noqa: E402
from rulemeld.vision.grounding.experiment import Experiment  # noqa: E402
from rulemeld.vision.own_models import give  # noqa: E402
from rulemeld.vision.predicates import Predicate  # noqa: E402

SMALL = T.Compose([T.Resize(72), T.CenterCrop(64), T.ToTensor(), T.Normalize(0.4, 0.2)])


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """Not square, and large enough that decoding at a reduced scale would show."""
    file = tmp_path_factory.mktemp("photo") / "photo.jpg"
    pixels = np.random.default_rng(0).integers(0, 256, (30, 45, 3), np.uint8)
    Image.fromarray(pixels).resize((1350, 900), Image.NEAREST).save(file)
    return str(file)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def lively(model, side=64):
    """Untrained nets barely heed their input, until their batch norms have seen some."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data.uniform_(0.5, 1.5)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, side, side) * torch.arange(1, 5).view(4, 1, 1, 1))
    return model.eval()


def check(name, model, transform, photo):
    with torch.no_grad():
        expected = model.eval()(transform(Image.open(photo))[None]).numpy().ravel()
    card = backbone_card(name)
    (found,) = image_features(card, [photo])
    logits = card.head_weight @ found + card.head_bias if len(card.head_bias) else found
    np.testing.assert_allclose(logits, expected, atol=1e-4 * np.abs(expected).max())
    backbone, channel = load_backbone(name), int(found.argmax())
    picture, predicate = backbone.read(photo), Predicate(channel, 1, 0)
    assert picture.min() >= -1e-5 and picture.max() <= 1 + 1e-5
    assert Experiment(backbone, picture, predicate, 1, GroundingSettings()).heat.any()
    return card


VIT = {"img_size": 64, "depth": 1, "embed_dim": 24, "num_heads": 2}
LEVIT = {"img_size": 64, "embed_dim": (32, 48), "depth": (1, 1), "num_heads": (2, 2)}
CROSSVIT = {"img_size": 64, "img_scale": (1, 1), "patch_size": (8, 16), "embed_dim": (12, 24)}


@pytest.mark.parametrize(
    ("architecture", "options", "shape"),
    [
        ("deit_tiny_distilled_patch16_224", VIT, (3, 48)),
        ("levit_128s", LEVIT, (3, 96)),
        ("repvit_m0_9", {"embed_dim": (8, 16), "depth": (1, 1)}, (3, 32)),
        ("crossvit_tiny_240", CROSSVIT | {"depth": [[1, 1, 0]]}, (3, 36)),
        ("vit_small_patch16_224.dino", VIT | {"num_classes": 0}, (0, 24)),
        ("vit_base_patch16_siglip_224", VIT | {"num_classes": 0}, (0, 24)),
        ("mobilenetv3_small_050", {}, (3, 1024)),
        ("ghostnet_050", {}, (3, 1280)),
        ("test_convnext", {}, (3, 64)),
    ],
)
def test_timm_families(photo, architecture, options, shape):
    model = lively(timm.create_model(architecture, **{"num_classes": 3} | options))
    assert check(give((model, SMALL)), model, SMALL, photo).head_weight.shape == shape


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_timms_config_gives_the_model_its_transform_and_its_classes(photo, tmp_path, crop_mode):
    model = timm.create_model("deit_tiny_distilled_patch16_224", num_classes=2, **VIT)
    steps = {"input_size": (3, 64, 64), "crop_pct": 0.8, "crop_mode": crop_mode, "mean": (0.1,) * 3}
    model.pretrained_cfg |= steps
    save_for_hf(model, tmp_path, {"label_names": ["b", "a"]}, VIT, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    name = str(tmp_path / "model.safetensors")
    assert check(name, model, transform, photo).class_names == ("b", "a")

    config = json.loads((tmp_path / "config.json").read_text()) | {"label_names": ["a", "b"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert backbone_card(name).class_names == ("a", "b")


@pytest.mark.parametrize("classes", [0, 2])
def test_a_timm_file_without_a_head_or_with_dropout_before_it(photo, tmp_path, classes):
    model = timm.create_model("test_resnet", num_classes=0)
    if classes:
        model.fc = nn.Sequential(nn.Dropout(), nn.Linear(96, classes))
    save_file(lively(model).state_dict(), file := tmp_path / "mine.safetensors")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert check(f"test_resnet@{file}", model, transform, photo).head_weight.shape == (classes, 96)


@pytest.mark.parametrize("architecture", ["googlenet", "densenet121"])
def test_torchvision_files(photo, tmp_path, architecture):
    options = {"transform_input": True, "init_weights": False} if architecture[0] == "g" else {}
    model = lively(torchvision.models.get_model(architecture, num_classes=2, **options))
    # The library's DenseNet files spell norm1 as norm.1.
    state = {
        key.replace(".norm1.", ".norm.1.").replace(".conv2.", ".conv.2.")
        if "dense" in key
        else key: t
        for key, t in model.state_dict().items()
    }
    torch.save({"state_dict": state, "class_to_idx": {"a": 1, "b": 0}}, file := tmp_path / "w.pth")
    transform = torchvision.models.get_model_weights(architecture).DEFAULT.transforms()
    card = check(f"torchvision/{architecture}@{file}", model, transform, photo)
    assert card.class_names == ("b", "a")
    file.unlink()


class Plain(nn.Module):
    """As people write one: `view`, functions for layers, and anything after the head."""

    def __init__(self, after=lambda logits: logits, colours=3):
        super().__init__()
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(8, 3))  # not the last to be defined
        self.conv, self.hidden = nn.Conv2d(colours, 4, 8, 8), nn.Linear(64, 8)
        self.after = after

    def forward(self, x):
        x = nn.functional.adaptive_max_pool2d(self.conv(x).relu_(), 4)
        return self.after(self.head(self.hidden(x.view(len(x), -1)).relu()))


@pytest.mark.parametrize(
    ("after", "colours", "transform"),
    [
        (lambda y: y[:, [1, 0, 2]] / 2 + 1, 3, SMALL),
        (lambda y: y.squeeze(), 1, T.Compose([T.Grayscale(), T.Resize((40, 56)), T.ToTensor()])),
        (lambda y: y, 3, T.Compose([T.Resize(48), T.PILToTensor(), lambda x: x.float()])),
    ],
)
def test_hand_written_models(photo, after, colours, transform):
    model = Plain(after, colours)
    assert check(give((model, transform)), model, transform, photo).head_weight.shape == (3, 8)


def test_a_head_that_was_put_on_a_headless_timm_model_is_found(photo):
    model = timm.create_model("vit_small_patch16_224.dino", **VIT | {"num_classes": 0})
    model.head = nn.Linear(24, 3)
    assert check(give((model, SMALL)), model, SMALL, photo).head_weight.shape == (3, 24)


class Pooling(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.conv, self.pool, self.head = nn.Conv2d(3, 4, 8, 8), pool, nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.pool(self.conv(x).relu()))


def test_a_view_across_the_batch_works_for_several_images(photo):
    model = Pooling(lambda x: x.view(len(x) * 4, -1).mean(dim=1).view(-1, 4))
    first, second = load_backbone(give((model, SMALL))).activations_of([photo, photo])
    assert first == pytest.approx(second)


def test_a_model_that_stops_gradients_predicts_and_says_why_it_has_no_heat(photo):
    model = Pooling(torch.no_grad()(lambda x: x.mean(dim=(2, 3))))
    name = give((model, SMALL))
    assert image_features(backbone_card(name), [photo]).any()
    with pytest.raises(InputError, match="stops gradients"):
        check(name, model, SMALL, photo)


def test_a_softmax_leaves_the_logits_as_they_are():
    model = Plain(lambda y: y.softmax(1))
    assert (backbone_card(give((model, SMALL))).head_weight == model.head[1].weight.data).all()


def test_heat_is_where_the_channel_looks_though_layers_follow_the_map():
    """As in VGG: channel 0 of the map sees red, and activation 0 is made of channel 1, green."""
    conv, mix = nn.Conv2d(3, 2, 8, 8, bias=False), nn.Linear(2 * 4 * 6, 2, bias=False)
    conv.weight.data = torch.eye(2, 3)[:, :, None, None].repeat(1, 1, 8, 8)
    mix.weight.data = torch.tensor([[0.0, 1], [1, 0]]).repeat_interleave(24, dim=1)
    model = nn.Sequential(conv, nn.Flatten(), mix, nn.ReLU(), nn.Linear(2, 2))
    backbone = load_backbone(give((model, T.Compose([T.Resize((32, 48)), T.ToTensor()]))))
    picture = torch.zeros(3, 32, 48)
    picture[0, :8, :8] = picture[1, 24:, 32:40] = 1
    assert backbone.channel_map(picture, 0).nonzero().tolist() == [[3, 4]]
    assert backbone.channel_map(picture, 1).nonzero().tolist() == [[0, 0]]


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_box_in_the_picture_is_found_again_in_the_image(tmp_path, crop_mode):
    pixels = np.zeros((300, 500, 3), np.uint8)
    pixels[60:150, 270:360, 0] = 255
    Image.fromarray(pixels).save(file := tmp_path / "patch.png")
    transform = timm.data.create_transform(200, crop_pct=0.9, crop_mode=crop_mode)
    backbone = load_backbone(give((Plain(), transform)))
    red, green, _ = backbone.read(file)
    rows, columns = np.nonzero((red - green > 0.5).numpy())
    box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert backbone.in_image(file, box) == pytest.approx([270, 60, 360, 150], abs=2)
    turned = T.Compose([lambda image: image.rotate(90), transform])
    assert load_backbone(give((Plain(), turned))).in_image(file, box) is None


def test_what_cannot_work_is_refused_at_loading():
    noisy = Plain(lambda y: y + torch.rand(y.shape))
    for given, reason in [
        (Plain(), "not the pair"),
        ((Plain(), T.Compose([T.RandomHorizontalFlip(), SMALL])), "is random"),
        ((Plain(), T.Resize(64)), "must give a tensor"),
        ((Plain(), T.Normalize(0, 1)), "transform of <Plain> failed with TypeError"),
        ((Plain(colours=1), SMALL), r"input of shape \(2, 3, 64, 64\) failed"),
        ((noisy, SMALL), "output is random"),
        ((nn.Conv2d(3, 4, 3), SMALL), "one vector for each image"),
        ((torchvision.models.squeezenet1_1(num_classes=2), SMALL), "not come from a linear layer"),
    ]:
        with pytest.raises(InputError, match=reason):
            give(given)


def test_a_first_release_hash_brings_back_that_releases_activations(photo, tmp_path, empty_cache):
    """The hash and the numbers are those that release 0.1.0 gave."""
    model = timm.create_model("test_resnet", num_classes=2)
    for tensor in [model.fc.bias, *(each for each in model.parameters() if each.ndim > 1)]:
        tensor.data = (torch.arange(tensor.numel()) * 37 % 101 / 256 - 0.1875).view(tensor.shape)
    save_file(model.state_dict(), file := tmp_path / "test_resnet.safetensors")
    stored, expected = (
        "21e7c966fe3d7043f2b2145705b727bbfb008dc3f39f9c289b81c95e9e6c8b9e",
        [0.0, 0.163218, 0.0340653],
    )
    (old,) = image_features(agreed_backbone(str(file), stored), [photo])
    (new,) = image_features(backbone_card(str(file)), [photo])
    assert old[:3] == pytest.approx(expected, rel=1e-4)
    assert new[:3] != pytest.approx(expected, rel=1e-3)
