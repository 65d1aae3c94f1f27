import numpy as np
import pytest
import torch
from segment_anything.modeling.image_encoder import Attention
from torchvision.models import detection

from rulemeld.errors import InputError
from rulemeld.settings.grounding import GroundingSettings
from rulemeld.vision.grounding.findings import Box, Segment
from rulemeld.vision.grounding.locating import ground_predicate
from rulemeld.vision.grounding.segmenters import MaskRcnn, lean_attention, load_segmenter
from rulemeld.vision.predicates import Predicate
from tests.vision.grounding.planted import SIDE, RedSpotter, picture_with
from tests.vision.grounding.retest import retest

SIZE = (SIDE, SIDE)
ROWS, COLUMNS = np.indices(SIZE)
DISC = (ROWS - 44) ** 2 + (COLUMNS - 68) ** 2 <= 24**2
SOME_RED = Predicate(0, 1, 0.02 * DISC.mean())


def red_disc():
    picture = torch.full((3, *SIZE), 0.5)
    picture[:, DISC] = torch.tensor([[1.0], [0.0], [0.0]])
    return picture


def refined(outliner):
    settings = GroundingSettings(fill="white")
    return ground_predicate(
        RedSpotter(), red_disc(), SOME_RED, DISC.mean(), settings, outliner
    ).evidence


def assert_is_the_disc(evidence):
    assert isinstance(evidence.region, Segment)
    inside, frame = evidence.region.mask(SIZE), evidence.region.frame
    assert (inside & DISC).sum() / (inside | DISC).sum() > 0.9
    assert evidence.area == inside.mean()
    hidden, alone = retest(RedSpotter(), red_disc(), 0, inside, frame, "white")
    assert hidden < SOME_RED.threshold <= alone


def test_the_first_outline_that_passes_replaces_the_box():
    assert_is_the_disc(refined(lambda box: [DISC & (ROWS < 44), DISC]))


def test_an_outline_that_falls_just_short_is_given_a_rim():
    core = (ROWS - 44) ** 2 + (COLUMNS - 68) ** 2 <= 21**2
    assert_is_the_disc(refined(lambda box: [core]))


@pytest.mark.parametrize("outlines", [[], [~DISC], [ROWS < 0], [ROWS < 5], [ROWS >= 0]])
def test_the_box_is_kept_if_no_outline_helps(outlines):
    assert refined(lambda box: outlines) == refined(None)


def test_real_sam_outlines_the_disc_from_either_checkpoint_with_one_embedding(tmp_path):
    try:
        sam = load_segmenter("sam")
    except InputError as error:
        pytest.skip(str(error))
    # segment-anything's own state is what an official checkpoint holds.
    torch.save(sam.net.state_dict(), official := tmp_path / "sam_vit_b.pth")
    sam = load_segmenter(f"sam@{official}")
    official.unlink()
    embeddings = []
    sam.net.image_encoder.register_forward_hook(lambda *_: embeddings.append(1))
    outliner = sam.outliner(red_disc())
    assert not embeddings
    assert_is_the_disc(refined(outliner))
    assert len(outliner(Box(0, 0, 40, 40))) == 3
    assert len(embeddings) == 1


def test_lean_attention_equals_segment_anythings():
    torch.manual_seed(0)
    layer = Attention(24, num_heads=3, use_rel_pos=True, input_size=(5, 7))
    for table in (layer.rel_pos_h, layer.rel_pos_w):
        torch.nn.init.normal_(table)
    grid = torch.randn(2, 5, 7, 24)
    with torch.no_grad():
        torch.testing.assert_close(lean_attention(layer, grid), layer(grid))


@pytest.mark.parametrize("version", ["maskrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn_v2"])
def test_mask_rcnn_loads_and_offers_the_objects_that_overlap_a_box(version):
    torch.manual_seed(0)
    untrained = getattr(detection, version)(weights_backbone=None, num_classes=2)
    segmenter = MaskRcnn.from_weights(untrained.state_dict())
    model, runs = segmenter.net, []
    assert model.backbone.body.conv1.weight.equal(untrained.backbone.body.conv1.weight)

    model.transform.min_size, model.rpn._post_nms_top_n["testing"] = (SIDE,), 8  # For speed.
    torch.nn.init.constant_(model.roi_heads.mask_predictor.mask_fcn_logits.bias, 1e4)
    model.register_forward_hook(lambda *_: runs.append(1))
    outliner = segmenter.outliner(picture_with())
    for box in (Box(0, 0, SIDE, SIDE), Box(10, 10, 100, 90)):
        masks = outliner(box)
        overlaps = [(m & box.mask(SIZE)).sum() / (m | box.mask(SIZE)).sum() for m in masks]
        assert 1 <= len(masks) <= 3
        assert overlaps == sorted(overlaps, reverse=True) and overlaps[-1] > 0
    assert len(runs) == 1


def test_bad_segmenters_are_named(tmp_path):
    torch.save({"weight": torch.zeros(1)}, other := tmp_path / "other.pth")
    for name, message in [
        ("mask_rcnn", "Did you mean 'mask-rcnn'"),
        (f"sam@{tmp_path}/gone.pth", "gone.pth does not exist"),
        (f"sam@{other}", "other.pth does not hold weights for sam"),
        (f"mask-rcnn@{other}", "other.pth does not hold weights for mask-rcnn"),
    ]:
        with pytest.raises(InputError, match=message):
            load_segmenter(name)
