"""Outlines from Segment Anything (Kirillov et al. 2023), prompted with the box."""

import re
from functools import cache, partial
from typing import Any, Self

import numpy as np
import torch
from segment_anything import SamPredictor, sam_model_registry
from segment_anything.modeling.image_encoder import get_rel_pos
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rulemeld.vision.backbones import best_device
from rulemeld.vision.grounding.boxes import Box, Mask
from rulemeld.vision.grounding.fills import to_pixels
from rulemeld.vision.grounding.refinement import Outliner

_SIZES = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}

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

    def __init__(self, model: Any) -> None:
        self.model = model.eval().to(best_device())
        for block in model.image_encoder.blocks:
            block.attn.forward = partial(lean_attention, block.attn)

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> Self:
        """Accept an official checkpoint or Hugging Face's, of any of the three sizes."""
        if "vision_encoder.pos_embed" in weights:
            weights = {_official_name(key): tensor for key, tensor in weights.items()}
        model = sam_model_registry[_SIZES[weights["image_encoder.pos_embed"].shape[-1]]]()
        model.load_state_dict(weights)
        return cls(model)

    def outliner(self, picture: Tensor) -> Outliner:
        @cache
        def embedded() -> SamPredictor:
            predictor = SamPredictor(self.model)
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


def lean_attention(layer: Any, grid: Tensor) -> Tensor:
    """Compute the encoder's attention head by head.

    segment-anything holds the 4096 x 4096 scores of all heads several times over, in gigabytes.
    """
    batch, height, width, _ = grid.shape
    qkv = layer.qkv(grid).view(batch, 1, height * width, 3, layer.num_heads, -1)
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
