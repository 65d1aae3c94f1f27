"""Turn a segmenter's name into a model with its weights.

sam                       Hugging Face's facebook/sam-vit-base
facebook/sam-vit-large    or -base, -huge
mask-rcnn                 torchvision's Mask R-CNN, trained on COCO
NAME@FILE                 any of these, with weights from a local file
"""

from importlib.util import find_spec
from pathlib import Path

from rulemeld.errors import InputError, suggest
from rulemeld.vision.grounding.mask_rcnn import COCO_WEIGHTS, MaskRcnn
from rulemeld.vision.grounding.refinement import Segmenter
from rulemeld.vision.weights import from_hub, from_url, read_weights

_FLAG = "--segmenter"
_SAM_REPOSITORIES = {
    "sam": "facebook/sam-vit-base",
    **{name: name for name in (f"facebook/sam-vit-{size}" for size in ("base", "large", "huge"))},
}


def load_segmenter(name: str) -> Segmenter:
    """Build the named segmenter. Weights are downloaded once, and only if they are not here."""
    kind, file = name.partition("@")[0], segmenter_file(name)
    weights = read_weights(file)
    try:
        if kind == "mask-rcnn":
            return MaskRcnn.from_weights(weights)
        from rulemeld.vision.grounding.sam import Sam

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
