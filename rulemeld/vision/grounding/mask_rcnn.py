"""Outlines from torchvision's Mask R-CNN (He et al. 2017)."""

from functools import cache
from typing import Self

import torch
from torch import Tensor, nn
from torchvision.models import detection

from rulemeld.vision.backbones import best_device
from rulemeld.vision.grounding.boxes import Box, Mask
from rulemeld.vision.grounding.refinement import Outliner

COCO_WEIGHTS = detection.MaskRCNN_ResNet50_FPN_V2_Weights.COCO_V1

_OBJECTS_TRIED = 3


class MaskRcnn:
    """Detects a picture's objects once, and offers each box those that overlap it most."""

    def __init__(self, model: nn.Module) -> None:
        self._device = best_device()
        self.model = model.eval().to(self._device)

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> Self:
        """Accept either of torchvision's two ResNet-50 versions, with any number of classes."""
        first_version = "roi_heads.box_head.fc6.weight" in weights
        name = "maskrcnn_resnet50_fpn" if first_version else "maskrcnn_resnet50_fpn_v2"
        classes = len(weights["roi_heads.box_predictor.cls_score.weight"])
        model = getattr(detection, name)(weights=None, weights_backbone=None, num_classes=classes)
        model.load_state_dict(weights)
        return cls(model)

    def outliner(self, picture: Tensor) -> Outliner:
        @cache
        def objects() -> list[Mask]:
            with torch.no_grad():
                (found,) = self.model([picture.to(self._device)])
            return list((found["masks"][:, 0] > 0.5).cpu().numpy())

        def outlines(box: Box) -> list[Mask]:
            touching = [mask for mask in objects() if mask[box.slices].any()]
            return sorted(touching, key=lambda mask: -_overlap(mask, box))[:_OBJECTS_TRIED]

        return outlines


def _overlap(mask: Mask, box: Box) -> float:
    shared = mask[box.slices].sum()
    return float(shared / (mask.sum() + box.area - shared))
