"""Backbones as release 0.1.0 ran them. The thresholds of its runs hold for no other input.

It cropped and resized in one step of its own, decoded large JPEGs at a reduced scale, and knew
neither timm's `config.json` and `crop_mode` nor torchvision's `transform_input`.
"""

from dataclasses import dataclass, replace

import timm
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import normalize, to_tensor

from rulemeld.vision import pretrained
from rulemeld.vision.weights import from_url


@dataclass(frozen=True)
class Preparation:
    """A central crop, resized and normalised. Its repr is part of the hash that those runs hold."""

    size: int
    crop: float
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, image: Image.Image) -> Tensor:
        resample = Image.Resampling[self.interpolation.upper()]
        side = min(image.size) * min(self.crop, 1)
        left, top = (image.width - side) / 2, (image.height - side) / 2
        box = left, top, left + side, top + side
        resized = image.resize((self.size, self.size), resample, box)
        return normalize(to_tensor(resized), self.mean, self.std)


def load_as_first_released(name: str) -> pretrained.Pretrained:
    """Build the named net, with a `Preparation` for its transform."""
    architecture, file = pretrained.split_name(name)
    if match := pretrained.GOOGLE_VIT.fullmatch(architecture):
        loaded = pretrained.google_vit(match, file)
        old = Preparation(int(match[3]), 1, "bilinear", (0.5,) * 3, (0.5,) * 3)
    elif architecture.startswith(pretrained.TORCHVISION):
        _, weights = pretrained.torchvision_weights(architecture)
        loaded = pretrained.torchvision_net(architecture, file or from_url(name, weights.url))
        vars(loaded.net)["transform_input"] = False
        steps = weights.transforms()
        size, crop = steps.crop_size[0], steps.crop_size[0] / steps.resize_size[0]
        old = Preparation(size, crop, steps.interpolation.value, (*steps.mean,), (*steps.std,))
    else:
        loaded = pretrained.timm_net(architecture, file, {})
        data = timm.data.resolve_model_data_config(loaded.net)
        size, crop = data["input_size"][-1], data["crop_pct"]
        old = Preparation(size, crop, data["interpolation"], data["mean"], data["std"])
    return replace(loaded, transform=old, decode_at=2 * old.size)
