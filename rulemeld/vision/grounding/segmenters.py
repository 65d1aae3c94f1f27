"""Trim a box to an object's outline, if what is left still passes both tests (section 3.3).

sam                       Segment Anything (Kirillov et al. 2023): facebook/sam-vit-base
facebook/sam-vit-large    or -base, -huge
mask-rcnn                 torchvision's Mask R-CNN (He et al. 2017), trained on COCO
NAME@FILE                 any of these, with weights from a local file

segment-anything is imported only where SAM is used, so that all else works without it.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torchvision.models import detection

from rulemeld.errors import InputError, suggest
from rulemeld.vision.backbones import best_device
from rulemeld.vision.grounding.experiment import Experiment, to_pixels
from rulemeld.vision.grounding.findings import Box, Mask, Region, Segment
from rulemeld.vision.weights import from_hub, from_url, read_checkpoint, weights_in

# Gives picture-sized masks of what may lie in a box of one picture, likeliest first.
Outliner = Callable[[Box], list[Mask]]

RIM_FRACTION = 0.03  # of the picture's side
_LARGEST_FRACTION = 0.97  # of the box: a mask that fills it adds nothing


def refine(experiment: Experiment, box: Box, outliner: Outliner) -> Region:
    """Return the first outline within the box that passes, or else the box."""
    segments = (Segment(box, mask[box.slices]) for mask in _with_rims(outliner(box)))
    useful = (segment for segment in segments if 0 < segment.area <= _LARGEST_FRACTION * box.area)
    return next(filter(experiment.passes_tests, useful), box)


def _with_rims(masks: list[Mask]) -> Iterator[Mask]:
    """Filling an exact outline leaves its silhouette to be seen, so also try each with a rim."""
    for mask in filter(np.any, masks):
        yield mask
        yield ndimage.distance_transform_edt(~mask) <= RIM_FRACTION * len(mask)


_FLAG = "--segmenter"
_SAM_REPOSITORIES = {
    "sam": "facebook/sam-vit-base",
    **{name: name for name in (f"facebook/sam-vit-{size}" for size in ("base", "large", "huge"))},
}


def load_segmenter(name: str) -> "MaskRcnn | Sam":
    """Build the named segmenter. Weights are downloaded once, and only if they are not here."""
    kind, file = name.partition("@")[0], segmenter_file(name)
    weights = weights_in(read_checkpoint(file))
    try:
        if kind == "mask-rcnn":
            return MaskRcnn.from_weights(weights)
        return Sam.from_weights(weights)
    except (KeyError, RuntimeError):
        raise InputError(
            f"{file} does not hold weights for {kind}. Give its official checkpoint."
        ) from None


def segmenter_file(name: str) -> Path:
    """Return the file that holds the named segmenter's weights."""
    kind, at, path = name.partition("@")
    if kind not in (known := [*_SAM_REPOSITORIES, "mask-rcnn"]):
        raise InputError(f"There is no segmenter {kind!r}. {suggest(kind, known)}")
    if kind != "mask-rcnn" and not find_spec("segment_anything"):
        raise InputError("SAM needs segment-anything: pip install 'rulemeld[vision]'")
    if at:
        if not (file := Path(path).expanduser()).is_file():
            raise InputError(f"The segmenter's weights file {file} does not exist. Check the path.")
        return file
    if kind == "mask-rcnn":
        return from_url(kind, COCO_WEIGHTS.url, _FLAG)
    return from_hub(kind, _SAM_REPOSITORIES[kind], "model.safetensors", _FLAG)


COCO_WEIGHTS = detection.MaskRCNN_ResNet50_FPN_V2_Weights.COCO_V1

_OBJECTS_TRIED = 3  # as many as SAM offers


class MaskRcnn:
    """Detects a picture's objects once, and offers each box those that overlap it most."""

    def __init__(self, net: nn.Module) -> None:
        self._device = best_device()
        self.net = net.eval().to(self._device)

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> Self:
        """Accept either of torchvision's two ResNet-50 versions, with any number of classes."""
        first_version = "roi_heads.box_head.fc6.weight" in weights
        name = "maskrcnn_resnet50_fpn" if first_version else "maskrcnn_resnet50_fpn_v2"
        classes = len(weights["roi_heads.box_predictor.cls_score.weight"])
        net = getattr(detection, name)(weights=None, weights_backbone=None, num_classes=classes)
        net.load_state_dict(weights)
        return cls(net)

    def outliner(self, picture: Tensor) -> Outliner:
        """Return at once: the objects are detected when the first box is asked about."""

        @cache
        def objects() -> list[Mask]:
            with torch.no_grad():
                (found,) = self.net([picture.to(self._device)])
            return list((found["masks"][:, 0] > 0.5).cpu().numpy())

        def outlines(box: Box) -> list[Mask]:
            touching = [mask for mask in objects() if mask[box.slices].any()]
            return sorted(touching, key=lambda mask: -_overlap(mask, box))[:_OBJECTS_TRIED]

        return outlines


def _overlap(mask: Mask, box: Box) -> float:
    shared = mask[box.slices].sum()
    return float(shared / (mask.sum() + box.area - shared))


_SAM_SIZES = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}

# Hugging Face's names for the weights, and segment-anything's. The order matters.
_RENAMES = [
    (r"^vision_encoder\.layers", "image_encoder.blocks"),
    (r"^vision_encoder", "image_encoder"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"neck\.conv1", "neck.0"),
    (r"neck\.layer_norm1", "neck.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"mask_embed\.conv1", "mask_downscaling.0"),
    (r"mask_embed\.layer_norm1", "mask_downscaling.1"),
    (r"mask_embed\.conv2", "mask_downscaling.3"),
    (r"mask_embed\.layer_norm2", "mask_downscaling.4"),
    (r"mask_embed\.conv3", "mask_downscaling.6"),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"point_embed\.(\d)", r"point_embeddings.\1"),
    (r"(prediction_head|mlps\.\d)\.layers\.0", r"\1.layers.1"),
    (r"proj_in", "layers.0"),
    (r"(prediction_head|mlps\.\d)\.proj_out", r"\1.layers.2"),
    (r"layer_norm", "norm"),
    (
        r"^(shared_image_embedding|prompt_encoder\.shared_embedding)\.positional_embedding",
        "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
    ),
]


class Sam:
    """Embeds a picture once, which is the slow part, and then answers any number of boxes."""

    def __init__(self, net: Any) -> None:
        self.net = net.eval().to(best_device())
        for block in net.image_encoder.blocks:
            block.attn.forward = partial(lean_attention, block.attn)

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> Self:
        """Accept an official checkpoint or Hugging Face's, of any of the three sizes."""
        from segment_anything import sam_model_registry

        if "vision_encoder.pos_embed" in weights:
            weights = {_official_name(key): tensor for key, tensor in weights.items()}
        net = sam_model_registry[_SAM_SIZES[weights["image_encoder.pos_embed"].shape[-1]]]()
        net.load_state_dict(weights)
        return cls(net)

    def outliner(self, picture: Tensor) -> Outliner:
        """Return at once: the picture is embedded when the first box is asked about."""
        from segment_anything import SamPredictor

        @cache
        def embedded() -> SamPredictor:
            predictor = SamPredictor(self.net)
            predictor.set_image(to_pixels(picture))
            return predictor

        def outlines(box: Box) -> list[Mask]:
            masks, quality, _ = embedded().predict(box=np.array(box))
            return list(masks[np.argsort(-quality)])

        return outlines


def _official_name(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def lean_attention(layer: Any, tokens: Tensor) -> Tensor:
    """Compute the encoder's attention head by head.

    segment-anything holds the 4096 x 4096 scores of all heads several times over, in gigabytes.
    """
    from segment_anything.modeling.image_encoder import get_rel_pos

    batch, height, width, _ = tokens.shape
    qkv = layer.qkv(tokens).view(batch, 1, height * width, 3, layer.num_heads, -1)
    down = get_rel_pos(height, height, layer.rel_pos_h)
    across = get_rel_pos(width, width, layer.rel_pos_w)
    heads = []
    for query, key, value in qkv.permute(4, 3, 0, 1, 2, 5):
        placed = query.reshape(batch, height, width, -1)
        by_row = torch.einsum("byxc,ykc->byxk", placed, down).contiguous()
        by_column = torch.einsum("byxc,xkc->byxk", placed, across).contiguous()
        bias = (by_row[..., None] + by_column[..., None, :]).view(batch, 1, height * width, -1)
        heads.append(scaled_dot_product_attention(query, key, value, bias))
    return layer.proj(torch.cat(heads, dim=-1).view(batch, height, width, -1))
