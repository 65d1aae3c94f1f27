import numpy as np
import pytest

pytest.importorskip("timm", reason="the vision extra is not installed")

import rulemeld
from rulemeld.data.image_folders import digits_parity, image_paths
from rulemeld.errors import InputError
from rulemeld.vision import concept_net


def test_digits_become_concepts_and_then_parity(tmp_path):
    vision = {"concept_rounds": 3, "concept_epochs": 2, "concept_width": 8}
    run = rulemeld.simulate("digits-parity", sites=2, vision=vision, out=tmp_path / "run")
    assert run.metrics["test"]["accuracy"] > 0.93
    assert run.metrics["learner"]["concept_extractor"]["test_accuracy"] > 0.98
    odd = rulemeld.load(tmp_path / "run").predict(digits_parity().take(np.arange(-50, 0)))
    assert (odd["prediction"] == "odd").mean() > 0.9


def test_lr_xfl_on_a_users_folder_with_gaps_in_its_labels(tmp_path, paint, monkeypatch):
    train, test = paint(tmp_path / "train", 12), paint(tmp_path / "test", 3, seed=1)
    flags = {"red": "yes,no", "green": "no,yes", "blue": "no,no"}
    lines = [f"{c}/{n}.png,{flags[c] if n else ','}" for c in flags for n in range(12)]
    (train / "concepts.csv").write_text("\n".join(["image,warm,leafy", *lines]))
    vision = {"concept_rounds": 2, "concept_width": 4, "concept_rate": 0.01}
    run = rulemeld.simulate(train, test_data=test, sites=2, strategy="lr-xfl", vision=vision)
    assert run.metrics["test"]["accuracy"] == run.metrics["test"]["model_accuracy"] == 1
    assert run.metrics["learner"]["concept_extractor"]["test_accuracy"] is None
    assert run.predict(test / "green")["prediction"].tolist() == ["green"] * 3
    with pytest.raises(InputError, match="learned from a table"):
        rulemeld.simulate("iris", strategy="ddt").predict(test)

    monkeypatch.delattr(concept_net, "train")  # from here on, only the cache can answer
    again = rulemeld.simulate(train, test_data=test, sites=2, strategy="lr-xfl", vision=vision)
    assert again.metrics == run.metrics
    (train / "concepts.csv").write_text("\n".join(["image,warm,leafy", *lines[:-1]]))
    with pytest.raises(rulemeld.RunError, match="no attribute 'train'"):
        rulemeld.simulate(train, test_data=test, sites=2, strategy="lr-xfl", vision=vision)


@pytest.mark.parametrize("side", [8, 28, 128])
def test_the_extractor_has_ten_layers_at_every_picture_size(side):
    weights = concept_net.initial_weights(3, 4, side, seed=0)
    layers = [n for n, array in weights.items() if array.ndim > 1 and "downsample" not in n]
    assert len(layers) == 10
    (found,) = concept_net.probabilities(weights, side, image_paths(digits_parity())[:1])
    assert found.shape == (3,)
    assert ((found > 0) & (found < 1)).all()
