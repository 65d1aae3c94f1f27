import pytest

from rulemeld.clients.audit_log import AuditLog
from rulemeld.errors import RunError
from rulemeld.learners.backbone import HashBackbone
from rulemeld.protocol.columns import NameCategories
from rulemeld.server.federation import GridFederation
from rulemeld.settings.loading import load_settings
from tests.deployment.sites import NAMES, Link, learn, same_result, write_policy
from tests.vision.conftest import paint, untrained  # noqa: F401


@pytest.fixture
def image_sites(tmp_path, paint):  # noqa: F811
    configs = {}
    for seed, name in enumerate(NAMES[:3]):
        images = paint(tmp_path / name / "images", 12, seed)
        write_policy(tmp_path / name, 'columns = ["class"]')
        configs[name] = {"name": name, "data": str(images), "folder": str(tmp_path / name)}
    return configs


def test_image_sites_give_the_same_rules_under_secure_sums(image_sites, untrained, tmp_path):  # noqa: F811
    settings = {
        "label": None,
        "learner": "visionlogic",
        "backbone": untrained("test_resnet"),
        "strategy": "lr-xfl",
        "vision": {"epochs": 1, "head_steps": 4},
    }
    link = Link(image_sites)
    secure = learn(link, network={"secure_sums": True}, **settings)
    entries = list(AuditLog(tmp_path / "ash").entries())
    assert same_result(secure, learn(Link(image_sites), **settings))
    assert secure.metrics.test.accuracy > 0.8
    assert {entry.masks(item) for entry in entries for item in entry.items if item.arrays} == {True}
    assert ".png" not in "".join(str(reply.content) for reply in link.replies)


def test_neither_file_names_nor_other_backbones_can_be_asked_for(image_sites, tmp_path):
    for name in image_sites:
        write_policy(tmp_path / name, "min-rows = 1")
    federation = GridFederation(Link(image_sites), load_settings(learner="visionlogic"), 3)
    with pytest.raises(RunError, match="names of its image files"):
        federation.ask(NameCategories(buckets={"Image": tuple(range(8192))}))
    with pytest.raises(RunError, match="no backbone but the study's"):
        federation.ask(HashBackbone(name=f"resnet18@{tmp_path}/other.safetensors"))
